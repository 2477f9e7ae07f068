"""Changes MiniStack's functions in place."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

Json = dict[str, Any]
Function = Callable[..., Any]


def wrap(module: ModuleType, name: str, wrapper: Function) -> None:
    """Calls to the function go to `wrapper`, with the original as its first argument. A missing name is an error."""
    setattr(module, name, partial(wrapper, getattr(module, name)))


def checked(reply: tuple[int, Json, bytes]) -> bytes:
    """Returns the body of a reply from one of MiniStack's services. An error fails the resource that made the call."""
    status, _, body = reply
    if status >= 400:
        raise ValueError(body)
    return body
