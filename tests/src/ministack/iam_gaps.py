"""Where MiniStack's IAM asks for another permission than AWS's does."""

from ministack.core import iam_actions
from patching import Function, wrap

# IAM has no action of these names.
AUTHORIZED_AS = {"sqs:SendMessageBatch": "sqs:SendMessage"}


def action(original: Function, *request: object) -> str | None:
    name = original(*request)
    return AUTHORIZED_AS.get(name, name)


def bridge() -> None:
    wrap(iam_actions, "extract_iam_action", action)
