"""Which files a glob selects. The `glob` tool and `grep`'s `glob` argument share these rules."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from harness_tui.core.host.local.files.unicode_paths import resolve_spelling
from harness_tui.core.host.local.search import globs
from harness_tui.core.settings.paths import Paths, resolve_symlinks

_LIST_SEPARATOR = re.compile(r"\{[^{}]*\}|(,\s*|\s+(?=!|\*(?:[.*/])))")


class FileSelection(Struct, frozen=True):
    root: Path  # the file or directory to search; every selected file is in it
    includes: Callable[[str], bool]  # takes an absolute path
    name_patterns: list[str]  # every selected file's name matches one of them; empty if that is not certain


def split_literal_prefix(pattern: str, directory: Path, paths: Paths) -> tuple[str, str]:
    """Split `pattern` into its leading literal path, as spelled on disk, and the rest.

    A component with glob syntax, such as `[id]`, is literal if it exists under `directory`.
    """
    parts = pattern.strip().split("/")

    def resolve_prefix(length: int) -> str:
        return resolve_spelling("/".join(parts[:length]), directory, paths)

    def prefix_exists(length: int) -> bool:
        return os.path.lexists(paths.expand_path(resolve_prefix(length), directory))

    length = 0
    while length < len(parts) and (not globs.has_magic(parts[length]) or prefix_exists(length + 1)):
        length += 1
    if length == len(parts) == 1 and not prefix_exists(1):
        length = 0
    prefix = resolve_prefix(length) or ("/" if length else ".")
    return prefix.removeprefix("./") or ".", "/".join(parts[length:])


def select_files(glob: str, target: Path, working_directory: Path, paths: Paths) -> FileSelection:
    """Return the files under `target` that `glob`, a list of patterns with optional `!` exclusions, selects.

    A pattern with a slash is relative to `target` or to `working_directory`. Any other matches at every depth.
    """
    directories = [target if target.is_dir() else target.parent, resolve_symlinks(working_directory)]
    patterns = _split_list(glob.strip(), directories, paths)
    included = [_anchor_pattern(each, directories, paths) for each in patterns if each[0] != "!"]
    excluded = [_anchor_pattern(each[1:], directories, paths) for each in patterns if each[0] == "!" and each[1:]]
    is_included = _compile_anchored(included or [(directories[0], "**")])
    is_excluded = _compile_anchored([*excluded, *((root, f"{rest}/**") for root, rest in excluded if rest)])
    names = [each.rpartition("/")[2] for _, rest in included for each in globs.expand_braces(rest)]
    are_simple = all(re.fullmatch(r"[\w*.-]+", name, re.ASCII) and "**" not in name for name in names)
    # Starting at the literal prefix is faster, and searches an ignored directory that is named, as `glob` does.
    root = included[0][0] if len(included) == 1 else target
    can_narrow = root.is_relative_to(target) and resolve_symlinks(root) == root and (root.is_dir() or root.is_file())
    return FileSelection(
        root if can_narrow else target,
        lambda path: is_included(path) and not is_excluded(path),
        names if are_simple else [],
    )


def _split_list(glob: str, directories: list[Path], paths: Paths) -> list[str]:
    """Split at the commas and spaces that models put between patterns, except inside an existing path."""
    prefixes = ((each, split_literal_prefix(glob, each, paths)[0]) for each in directories)
    start = max(
        (len(prefix) for each, prefix in prefixes if os.path.lexists(paths.expand_path(prefix, each))), default=0
    )
    separators = [
        match
        for match in _LIST_SEPARATOR.finditer(glob, start if start > 1 else 0)
        if match[1] and ("," in match[1] or glob[match.end()] == "!" or "*" in glob[: match.start()])
    ]
    bounds = [0, *(index for match in separators for index in match.span()), len(glob)]
    parts = [glob[begin:end] for begin, end in zip(bounds[::2], bounds[1::2], strict=True) if begin < end]
    return [*parts, glob] if separators and "!" not in glob else parts  # the comma may be part of a file name


def _anchor_pattern(pattern: str, directories: list[Path], paths: Paths) -> tuple[Path, str]:
    """Return the path where `pattern` starts, and the rest. An empty rest selects that path and all that is in it."""
    suffix = "/**" if pattern.endswith("/") else ""
    if "/" not in pattern.rstrip("/"):
        return directories[0], f"**/{pattern.rstrip('/')}{suffix}"
    for directory in directories:
        prefix, rest = split_literal_prefix(pattern.rstrip("/"), directory, paths)
        root = Path(os.path.normpath(paths.expand_path(prefix, directory)))
        if prefix == "." and directory != directories[-1] and directory.is_relative_to(directories[-1]):
            return directories[-1], f"**/{rest}{suffix}"  # either directory may be meant
        if os.path.lexists(root):
            return root, rest and f"{rest}{suffix}"
    return directories[0], f"**/{pattern.removeprefix('./').strip('/')}{suffix}"


def _compile_anchored(patterns: list[tuple[Path, str]]) -> Callable[[str], bool]:
    compiled = [
        (f"{str(root).rstrip('/')}/", globs.compile_globs(globs.expand_braces(rest)) if rest else None)
        for root, rest in patterns
    ]
    return lambda path: any(
        f"{path}/".startswith(prefix) and (expression is None or expression.fullmatch(path, len(prefix)))
        for prefix, expression in compiled
    )
