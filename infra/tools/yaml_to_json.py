"""Print a CloudFormation template as JSON: yaml_to_json.py TEMPLATE"""

import json
import sys
from pathlib import Path

import yaml


class Loader(yaml.SafeLoader):
    pass


def long_form(loader: Loader, name: str, node: yaml.Node) -> dict[str, object]:
    """Turn a short form, such as `!Sub TEXT`, into the map that JSON needs."""
    key = name if name in ("Ref", "Condition") else f"Fn::{name}"
    if isinstance(node, yaml.SequenceNode):
        return {key: loader.construct_sequence(node, deep=True)}
    if isinstance(node, yaml.MappingNode):
        return {key: loader.construct_mapping(node, deep=True)}
    return {key: node.value.split(".", 1) if name == "GetAtt" else node.value}


Loader.add_multi_constructor("!", long_form)
# CloudFormation reads a policy's `Version: 2012-10-17` as text.
Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)

if __name__ == "__main__":
    try:
        json.dump(yaml.load(Path(sys.argv[1]).read_bytes(), Loader), sys.stdout)
    except (OSError, yaml.YAMLError) as error:
        sys.exit(str(error))
