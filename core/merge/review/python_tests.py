"""Recognises a Python test file that only gains tests."""

import ast
import re
import warnings
from collections.abc import Iterator

from harness_tui.core.merge.review.module_patches import has_persistent_patch

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def adds_selected_tests(old: str, new: str, command: str) -> bool:
    """Return whether `new` is `old` plus tests and imports with new names, and `command` selects such a test."""
    try:
        with warnings.catch_warnings(action="ignore"):
            old_module, new_module = ast.parse(old), ast.parse(new)
    except (SyntaxError, ValueError, RecursionError):
        return False
    additions = _list_additions(old_module.body, new_module.body)
    if additions is None:
        return False
    old_words, test_names = set(re.findall(r"\w+", old)), []
    for node in additions:
        if isinstance(node, ast.Import | ast.ImportFrom):
            name = (node.names[0].asname or node.names[0].name).partition(".")[0]
        elif isinstance(node, _Definition) and node.name.lower().startswith("test") and "fixture" not in ast.dump(node):
            test_names.append(name := node.name)
        else:
            return False
        if name in old_words or name == "*" or name.startswith("pytest_") or name == "pytestmark":
            return False
    old_test_names = " ".join(word for word in old_words if word.lower().startswith("test"))
    names_old_test = not set(old_test_names.split()).isdisjoint(re.findall(r"\w+(?![\w./])", command))
    if (names_old_test or not re.search(r"::| -k\b", command)) and has_persistent_patch(new_module, additions):
        return False
    selectors = [word for word in re.findall(r"\w{3,}", command) if word not in old_test_names]
    return any(selector in name for selector in selectors for name in test_names)


def _list_additions(old_body: list[ast.stmt], new_body: list[ast.stmt]) -> list[ast.stmt] | None:
    """Return the statements that `new_body` adds, also inside classes, or None if it changes or lacks one."""
    remaining, additions = list(_split_imports(old_body))[::-1], list[ast.stmt]()
    for node in _split_imports(new_body):
        old = remaining[-1] if remaining else None
        if isinstance(old, ast.ClassDef) and isinstance(node, ast.ClassDef) and _dump_header(old) == _dump_header(node):
            if (members := _list_additions(old.body, node.body)) is None:
                return None
            additions += members
            remaining.pop()
        elif old and ast.dump(old) == ast.dump(node):
            remaining.pop()
        else:
            additions.append(node)
    return None if remaining else additions


def _split_imports(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.ImportFrom):
            yield from (ast.ImportFrom(node.module, [alias], node.level) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (ast.Import([alias]) for alias in node.names)
        else:
            yield node


def _dump_header(node: ast.ClassDef) -> list[str]:
    return [node.name, *map(ast.dump, [*node.bases, *node.keywords, *node.decorator_list])]
