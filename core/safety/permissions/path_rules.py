"""The gitignore patterns of `Read(...)` and `Edit(...)` rules."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from harness_tui.core.errors import SettingsError
from harness_tui.core.safety.permissions.rules import PermissionRule
from harness_tui.core.settings.paths import Paths

_WILDCARD_PATTERN = re.compile(r"(?<!\\)[*?\[]")


class PathPattern(Struct, frozen=True):
    regex: re.Pattern[str]  # for absolute paths
    literal_prefix: str  # the path up to the first wildcard
    base_directories: tuple[str, ...]  # every match is one of these or inside one
    matches_subtree: bool  # it matches everything inside them
    exceptions: tuple[str, ...] = ()  # paths inside `base_directories` that it does not match
    is_sandbox_rule: bool = False

    def matches(self, path: str) -> bool:
        return bool(self.regex.match(path))

    def list_roots(self) -> list[str]:
        """Return the outermost paths that are entirely covered, for a pattern with `matches_subtree`."""
        return [path for directory in self.base_directories for path in self._list_covered_paths(directory)]

    def _list_covered_paths(self, path: str) -> Iterator[str]:
        if not any(f"{exception}/".startswith(f"{path.rstrip('/')}/") for exception in self.exceptions):
            yield path
        elif path not in self.exceptions:
            with suppress(OSError), os.scandir(path) as entries:
                # The target of a link is covered, or not, under its own name.
                for child in [entry.path for entry in entries if not entry.is_symlink()]:
                    yield from self._list_covered_paths(child)


def escape_path_pattern(path: str) -> str:
    return re.sub(r"[*?\[\]\\]", r"\\\g<0>", path)


@lru_cache(4096)
def compile_pattern(rule: PermissionRule, paths: Paths) -> PathPattern:
    text, is_restriction = rule.pattern, rule.verdict != "allow"
    bases = list(rule.base_directories or [paths.workspace])
    if text.startswith("//"):
        bases = [Path("/")]
    elif text == "~" or text.startswith("~/"):
        bases, text = [paths.home], text[1:]
    elif text.startswith("/"):
        bases = (
            [rule.root, Path("/")]
            if is_restriction and text.count("/") > 1 and "*" not in text.split("/")[1]
            else [rule.root]
        )
    elif not text.startswith(("./", "../")):
        name = text.removesuffix("/**") if is_restriction else text
        if "/" not in name.rstrip("/") and name not in (".", ".."):
            text = f"**/{text}"
    segments = [segment for segment in text.split("/") if segment]
    literal_count = next(
        (index for index, segment in enumerate(segments) if _WILDCARD_PATTERN.search(segment)), len(segments)
    )
    head, tail = _unescape_pattern("/".join(segments[:literal_count])), "/".join(segments[literal_count:])
    directories = [os.path.normpath(base / head) for base in bases]
    directories += [
        real_path for directory in directories if (real_path := os.path.realpath(directory)) not in directories
    ]
    if is_restriction and paths.origin:  # whichever checkout it names, it covers the same files in the other
        counterparts = (str(each) for directory in directories for each in paths.list_counterparts(Path(directory)))
        directories = list(dict.fromkeys((*directories, *counterparts)))
    matches_subtree = tail in ("", "**") or (is_restriction and tail in ("*", "**/*"))
    start = "|".join(re.escape(directory.rstrip("/")) for directory in directories)
    expression = f"(?:{start})(?:/|$)" if matches_subtree else f"(?:{start})/{_translate_to_regex(tail, rule)}"
    if is_restriction:
        # `parse_rule` turns every Unicode space into U+0020, and macOS may store a name in either normal form.
        forms = dict.fromkeys((expression, *(unicodedata.normalize(form, expression) for form in ("NFC", "NFD"))))
        expression = "|".join(f"(?:{form})" for form in forms).replace("\\ ", r"\s")
    if rule.exceptions:
        # `DIRECTORY/` stands for all that is in a directory, which is not covered if it contains an exception.
        open_paths = [f"{re.escape(path)}(?:/|$)" for path in rule.exceptions]
        open_paths += [f"{re.escape(str(parent))}/$" for path in rule.exceptions for parent in Path(path).parents]
        expression = f"(?!(?-i:{'|'.join(open_paths)}))(?:{expression})"
    literal_prefix = os.path.normpath(f"{directories[0]}/{_WILDCARD_PATTERN.split(tail.removeprefix('**/'))[0]}")
    compiled = re.compile(expression, re.DOTALL | (re.IGNORECASE if is_restriction else 0))
    return PathPattern(
        compiled, literal_prefix, tuple(directories), matches_subtree, rule.exceptions, rule.is_sandbox_rule
    )


def _unescape_pattern(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)


def _translate_to_regex(tail: str, rule: PermissionRule) -> str:
    from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

    try:
        expression = GitIgnoreBasicPattern.pattern_to_regex(f"/{tail}")[0]
        re.compile(expression or "")
    except (ValueError, re.error):
        raise SettingsError(f"{rule.source}: the path in {rule.text} is not a gitignore pattern; fix it.") from None
    return str(expression or "(?!)").removeprefix("^")
