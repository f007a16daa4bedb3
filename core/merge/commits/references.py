"""Finds a change that uses a name which another change defines, although their lines are apart."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from harness_tui.core.host.local.git.client import Git

_MAX_PATCH_BYTES = 5_000_000
_NAME = r"[A-Za-z_]\w*"
_KEYWORDS = "def|class|function|fn|func|type|struct|enum|interface|trait"
_DEFINITION = re.compile(
    rf"^[ \t]*(?:[\w()]+ ){{0,3}}?(?:{_KEYWORDS}) (?:\([^()\n]*\) )?({_NAME}) ?[(<:={{\[]"
    rf"|^(?:export |pub )?(?:const |let |var |static )?({_NAME})(?:: [^=\n]{{1,80}})? = ",
    re.MULTILINE,
)
_IMPORT_LINE = re.compile(r"^[ \t]*(?:#[ ]?include|from|import|use|mod|source)\b.*|\brequire\(.*", re.MULTILINE)
_FILE_NAME = re.compile(r"(?<![\w-])[\w-]+\.\w+")
_PROSE_SUFFIXES = (".md", ".rst", ".txt", ".adoc")
_PACKAGE_STEMS = ("__init__", "index", "mod")


class ChangeSymbols(NamedTuple):
    """A module appears as `import NAME`, and a file as its name with the suffix."""

    defined: frozenset[str]  # new definitions, modules and files
    modified: frozenset[str]  # existing modules and files that the change edits
    used: frozenset[str]  # in its added lines, and not defined by itself


async def read_symbols(git: Git, old_tree: str, new_tree: str) -> ChangeSymbols:
    """Return the symbols of the change from `old_tree` to `new_tree`, from its first `_MAX_PATCH_BYTES`."""
    options = ("-r", "-p", "-U0", "--no-renames", "--no-ext-diff", "--no-textconv")
    result = await git.run("diff-tree", *options, old_tree, new_tree, max_output_bytes=_MAX_PATCH_BYTES)
    return parse_symbols(result.stdout.decode(errors="replace"))


def parse_symbols(patch: str) -> ChangeSymbols:
    defined, removed, modified, used = set[str](), set[str](), set[str](), set[str]()
    for section in f"\n{patch}".split("\ndiff --git ")[1:]:
        header, _, body = section.partition("\n@@ ")
        if not (match := re.search(r'^\+\+\+ "?b/([^\t"\n]+)', header, re.MULTILINE)):
            continue
        path = PurePosixPath(match[1])
        module = path.parent.name if path.stem in _PACKAGE_STEMS else path.stem
        (defined if "\nnew file mode" in header else modified).update((path.name, f"import {module}"))
        if path.suffix in _PROSE_SUFFIXES:
            continue
        lines = body.split("\n")
        added_text = "\n".join(line[1:] for line in lines if line.startswith("+"))
        defined |= _find_definitions(added_text)
        removed |= _find_definitions("\n".join(line[1:] for line in lines if line.startswith("-")))
        imported_names = re.findall(r"[\w-]+", " ".join(_IMPORT_LINE.findall(added_text)))
        used.update(re.findall(_NAME, added_text), _FILE_NAME.findall(added_text))
        used.update(f"import {name}" for name in imported_names)
    return ChangeSymbols(frozenset(defined - removed), frozenset(modified), frozenset(used - defined))


def _find_definitions(text: str) -> set[str]:
    return {match[1] or match[2] for match in _DEFINITION.finditer(text)}


async def find_missing_symbol(git: Git, tree: str, symbols: frozenset[str]) -> str:
    """Return one of `symbols` whose name no file of `tree` contains, or ""."""
    if not (names := {symbol.removeprefix("import ") for symbol in symbols}):
        return ""
    options = ("-I", "-h", "-o", "-w", "-F", "--no-line-number", "--no-column", "--no-color", "-f", "-")
    patterns = "\n".join(names).encode()
    found = await git.run("grep", *options, tree, stdin=patterns, ok_exit_codes=(0, 1), max_output_bytes=10**7)
    missing_names = names.difference(found.stdout.decode(errors="replace").split("\n"))
    return "" if found.is_truncated else min(missing_names, default="")
