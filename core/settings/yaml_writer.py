"""Changes a YAML file's values and keeps its comments and formatting. Import it only to write: it loads ruamel.yaml."""

import io
import re
from contextlib import suppress
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import CommentMark, YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.tokens import CommentToken

from harness_tui.core.settings.yaml_text import load_yaml

_MAPPING_COMMENT_INDEX = 2  # in the list of comments that ruamel.yaml keeps for a key
_HEADER_PATTERN = re.compile(r"(?:[ \t]*(?:#.*)?\n|%.*\n|---[ \t]*(?:#.*)?\n)*")
_NESTED_KEY_PATTERN = re.compile(r"^\w.*:.*\n(?:\s*#.*\n|\n)*( +)[^\s#-]", re.MULTILINE)
_NESTED_ITEM_PATTERN = re.compile(r"^( *)[^\s#-].*:.*\n(?:\s*#.*\n|\n)*\1( *)- ", re.MULTILINE)


def rewrite_yaml(text: str, data: dict[str, Any]) -> str:
    """Return the YAML document `text`, changed only where its values differ from `data`.

    Raises `ValueError` if the result would not load as `data`.
    """
    text = text if not text or text.endswith("\n") else f"{text}\n"
    body = _HEADER_PATTERN.sub("", text, count=1)  # ruamel.yaml drops comments that precede `---` or no value
    round_trip = _create_round_trip(body)
    stream = io.StringIO()
    with suppress(YAMLError, KeyError):
        document = _update_node(round_trip.load(body) or CommentedMap(), load_yaml(text) or {}, data)
        round_trip.dump(document, stream)
        result = text.removesuffix(body) + stream.getvalue()
        if (load_yaml(result) or {}) == data:
            return result
    raise ValueError("its anchors or merge keys prevent the change")


def _create_round_trip(text: str) -> YAML:
    """Return a loader and dumper that use the indentation of `text`."""
    round_trip = YAML()
    round_trip.preserve_quotes = True
    round_trip.width = 2**20
    nested_key = _NESTED_KEY_PATTERN.search(text)
    nested_item = _NESTED_ITEM_PATTERN.search(text)
    offset = len(nested_item[2]) if nested_item else 0
    round_trip.indent(mapping=len(nested_key[1]) if nested_key else 2, sequence=offset + 2, offset=offset)
    return round_trip


def _update_node(node: Any, old: Any, new: Any) -> Any:
    """Return the round-trip `node`, whose value is `old`, with the value `new`."""
    if old == new:
        return node
    if not new or not any(isinstance(node, kind) and isinstance(new, kind) for kind in (dict, list)):
        return _create_node(new)
    trailing_lines = _detach_trailing_lines(node)
    if isinstance(new, dict):
        for key in old.keys() - new.keys():
            del node[key]
        for key, value in new.items():
            if key not in old or old[key] != value:
                _update_entry(node, key, old.get(key), value)
    elif len(old) == len(new):
        for index, value in enumerate(new):
            node[index] = _update_node(node[index], old[index], value)
    else:
        for index in reversed([index for index, value in enumerate(old) if value not in new]):
            del node[index]
        kept = [value for value in old if value in new]
        for index, value in enumerate(new):
            if kept[index : index + 1] != [value]:
                kept.insert(index, value)
                node.insert(index, _create_node(value))
        for index in reversed(range(len(new), len(kept))):
            del node[index]
    _attach_trailing_lines(node, trailing_lines)
    return node


def _update_entry(mapping: CommentedMap, key: Any, old: Any, new: Any) -> None:
    """Set `key` of `mapping` from `old` to `new`. The comments after a replaced collection move to the key."""
    node = mapping.get(key)
    mapping[key] = _update_node(node, old, new)
    if mapping[key] is not node and (lines := _detach_trailing_lines(node)):
        _append_comment(mapping.ca.items.setdefault(key, [None] * 4), _MAPPING_COMMENT_INDEX, lines)


def _create_node(value: Any) -> Any:
    if isinstance(value, dict):
        return CommentedMap((_create_node(key), _create_node(item)) for key, item in value.items())
    if isinstance(value, list):
        sequence = CommentedSeq(map(_create_node, value))
        if not value:
            sequence.fa.set_flow_style()
        return sequence
    # Settings are read as YAML 1.1, in which `no` and `1:30` are not strings; ruamel.yaml writes YAML 1.2.
    needs_quotes = isinstance(value, str) and yaml.safe_dump(value, allow_unicode=True).startswith(("'", '"'))
    return DoubleQuotedScalarString(value) if needs_quotes else value


def _find_last_comment_slot(node: Any) -> tuple[list[Any], int] | None:
    """Return the list and index at which ruamel.yaml stores the comment after the last scalar of `node`."""
    if not isinstance(node, CommentedMap | CommentedSeq) or not node or node.fa.flow_style():
        return None
    key, index = (list(node)[-1], _MAPPING_COMMENT_INDEX) if isinstance(node, dict) else (len(node) - 1, 0)
    return _find_last_comment_slot(node[key]) or (node.ca.items.setdefault(key, [None] * 4), index)


def _detach_trailing_lines(node: Any) -> str:
    """Remove and return the comment lines after `node`, which describe what follows it and so must stay last."""
    if not (slot := _find_last_comment_slot(node)) or not (token := slot[0][slot[1]]):
        return ""
    first_line, newline, trailing_lines = str(token.value).partition("\n")
    token.value = first_line + newline
    if not first_line:
        slot[0][slot[1]] = None
    return trailing_lines


def _attach_trailing_lines(node: Any, lines: str) -> None:
    if lines and (slot := _find_last_comment_slot(node)):
        _append_comment(*slot, lines)


def _append_comment(comments: list[Any], index: int, lines: str) -> None:
    comments[index] = comments[index] or CommentToken("\n", CommentMark(0), None)
    comments[index].value += lines
