"""Strict loading of user-written YAML. Importing this module loads PyYAML, so import it on use."""

from functools import cache
from typing import Any

import yaml

MAX_VALUES = 100_000


class _StrictLoader(yaml.SafeLoader):
    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        """YAML reads a leading `!` as a tag and drops it, which would invert a command such as `! grep TODO`."""
        tag = self.peek_event().tag  # type: ignore[no-untyped-call]
        node = super().compose_scalar_node(anchor)
        if tag == "!":
            raise _create_yaml_error("a value that starts with `!` needs quotes", node)
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        """A few lines of aliases can stand for billions of values. One that holds itself is a `RecursionError`."""

        @cache
        def count_values(node: yaml.Node) -> int:
            is_mapping = isinstance(node, yaml.MappingNode)
            children = [each for pair in node.value for each in pair] if is_mapping else node.value
            return 1 if isinstance(node, yaml.ScalarNode) else 1 + sum(map(count_values, children))

        if count_values(node) > MAX_VALUES:
            raise _create_yaml_error(f"this holds more than {MAX_VALUES:,} values", node)
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):
            raise _create_yaml_error(f"this is not a valid {node.tag.rpartition(':')[2]}", node) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """YAML would let a second `deny:` silently replace the first."""
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if str(key.value) in seen:
                raise _create_yaml_error(f"`{key.value}` is set twice", key)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load_yaml(text: str) -> Any:
    """Raises `yaml.YAMLError` or `RecursionError`."""
    return yaml.load(text, _StrictLoader)


def _create_yaml_error(message: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=node.start_mark)
