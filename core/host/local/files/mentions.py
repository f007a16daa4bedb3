"""Finds the paths that a user message mentions as `@path`."""

import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from harness_tui.core.host.files import FileTarget, Mention, MentionList
from harness_tui.core.host.local.files.unicode_paths import fold_name, resolve_spelling
from harness_tui.core.lazy_imports import compile_lazily
from harness_tui.core.settings.paths import Paths, resolve_symlinks

_MAX_MENTION_CANDIDATES = 200
_MENTION_PATTERN = compile_lazily(
    r"""(?<![A-Za-z0-9_.`/@-])@(?:["“]([^"”\n]{1,500})["”]|['‘]((?:'\\''|[^'’\n]){1,500})['’]|((?:\\\s|\S){1,500}))"""
)
_CODE_PATTERN = compile_lazily(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_FILE_NAME_PATTERN = compile_lazily(r"[^\s/]*[^\s/.]\.[A-Za-z]\w{0,7}\b|[\[(]")
_LINE_RANGE_PATTERN = compile_lazily(r"(?:#L?|:)(\d{1,9})(?:-L?(\d{1,9}))?")
_NAME_BOUNDARY_PATTERN = compile_lazily(r"[^A-Za-z0-9_./-]|\.(?![A-Za-z0-9_./])|$")


def resolve_mentions(text: str, directory: Path, paths: Paths, agent_names: Sequence[str]) -> MentionList:
    """Return the mentions in `text` that name a path, and the names outside code spans that do not."""
    mentions: dict[Mention, None] = {}
    missing_names: dict[str, None] = {}
    code_spans = [range(*span.span()) for span in _CODE_PATTERN.finditer(text)]
    for match in islice(_MENTION_PATTERN.finditer(text), _MAX_MENTION_CANDIDATES):
        token = match[1] or match[3] or match[2].replace("'\\''", "'")
        stripped_token = token.rstrip(".,;:!?)，。：")
        is_code = any(match.start() in span for span in code_spans)
        if token in agent_names:
            continue
        if mention := _resolve_mention(
            directory, paths, token, text[match.end() : match.end() + 300], is_quoted=not match[3]
        ):
            mentions[mention] = None
        elif re.search(r"\w", token) and stripped_token not in agent_names and not is_code:
            missing_names[stripped_token] = None
    return MentionList(tuple(mentions), tuple(missing_names))


def _resolve_mention(directory: Path, paths: Paths, token: str, following_text: str, is_quoted: bool) -> Mention | None:
    """Resolve the longest prefix that is an existing path, since punctuation, a line range or CJK text may follow."""
    line = token + following_text.partition("\n")[0]
    ends = [end.start() for end in _NAME_BOUNDARY_PATTERN.finditer(token, 1)]
    if not is_quoted and not os.path.isfile(paths.expand_path(token, directory)):  # noqa: PTH113
        ends += _find_name_ends_after_spaces(directory, paths, token, line)
    for end in reversed(ends):
        name = line[:end]
        rest = line[end:]
        if (name.strip("./~") == "" and name != "./") or (name[-1] == "/" and _FILE_NAME_PATTERN.match(token[end:])):
            continue
        name = resolve_spelling(name, directory, paths)
        path = paths.expand_path(name, directory)
        if os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a name that is too long)
            lines = _LINE_RANGE_PATTERN.match(rest)
            first_line = max(int(lines[1]), 1) if lines else 1
            line_limit = max(int(lines[2]) - first_line + 1, 1) if lines and lines[2] else None
            target = FileTarget(name, path, resolve_symlinks(path))
            return Mention(target, target.real_path.is_dir(), first_line, line_limit)
    return None


def _find_name_ends_after_spaces(directory: Path, paths: Paths, token: str, line: str) -> list[int]:
    """Return the indexes in `line` where a name may end, if `token` is the start of a name that contains a space."""
    parent_name, separator, stem = token.rpartition("/")
    try:
        parent = paths.expand_path(resolve_spelling(parent_name + separator, directory, paths), directory)
        names = os.listdir(parent)  # noqa: PTH208
    except (OSError, ValueError):
        return []
    prefix = f"{fold_name(stem)} "
    if not any(fold_name(name).startswith(prefix) for name in names):
        return []
    return [end.start() for end in _NAME_BOUNDARY_PATTERN.finditer(line, len(token) + 2)]
