"""Reads instruction files and their `@path` imports."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.host import path_lookup
from harness_tui.core.host.local.files.unicode_paths import resolve_spelling
from harness_tui.core.host.local.search.globs import expand_braces
from harness_tui.core.instructions.front_matter import FrontMatter, OptionalStringList, parse_document
from harness_tui.core.instructions.include_policy import IncludePolicy
from harness_tui.core.instructions.markdown_cache import find_markdown_files
from harness_tui.core.instructions.template import find_mentions
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.paths import Paths

if TYPE_CHECKING:
    from pathspec import PathSpec

MAX_IMPORT_DEPTH, MAX_FILES, MAX_FILE_BYTES, MAX_PATTERNS = 4, 500, 4 * 2**20, 1000
FILE_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.local.md", "CLAUDE.local.md")
_CODE_FENCE_PATTERN = r"^[ \t]*(?P<fence>`{3,}+|~{3,}+)[^`\n]*+\n(?s:.*?)(?:^[ \t]*(?P=fence)[`~]*[ \t]*$|\Z)"
_CODE_OR_COMMENT_PATTERN = re.compile(
    rf"{_CODE_FENCE_PATTERN}|^ {{0,3}}<!--(?s:.*?)(?:(?P<closed>-->)[ \t]*\n?|\Z)", re.MULTILINE
)
_CODE_PATTERN = re.compile(rf"{_CODE_FENCE_PATTERN}|``[^\n]{{1,500}}?``|`[^`\n]+`", re.MULTILINE)
_GLOB_ITEM_PATTERN = re.compile(r"(?:\{[^{}]*+\}|[^,])+")


class RuleFrontMatter(FrontMatter, frozen=True):
    paths: OptionalStringList = None


class InstructionFile(Struct, frozen=True):
    path: Path
    name: str
    text: str
    patterns: tuple[str, ...] = ()  # it applies only to files that match one
    root: Path = Path("/")  # what those are relative to

    def applies_to(self, path: Path) -> bool:
        try:
            return path.is_relative_to(self.root) and _compile_path_spec(self.patterns).match_file(
                path.relative_to(self.root)
            )
        except (ValueError, re.error) as error:
            raise SettingsError(f"{self.path}: `paths` has a pattern that cannot be read ({error}).") from None


class InstructionContent(Struct, frozen=True):
    text: str  # without front matter and comments
    patterns: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    unknown_keys: tuple[str, ...] = ()


def list_user_paths(config: Config) -> list[Path]:
    """Return the administrator's and the user's instruction files, which may not exist."""
    paths, directories = config.paths, config.directories
    files = [directories.managed / "CLAUDE.md", directories.claude / "CLAUDE.md"]
    files += [each / "AGENTS.md" for each in (paths.home / ".agents", paths.home / ".harness", paths.config)]
    return files + ([] if paths.workspace_contains_home else [paths.home / "AGENTS.md", paths.home / "CLAUDE.md"])


def list_instruction_paths(config: Config) -> Iterator[tuple[Path, Path | None]]:
    """Yield each standing file or rule that may exist, in order, with its directory, or None if it is the user's."""
    paths, directories = config.paths, config.directories
    for path in (*list_user_paths(config), *map(Path, find_markdown_files(directories.claude / "rules"))):
        yield path, None
    for directory in (*reversed(paths.workspace.parents), paths.workspace):
        for path in (
            *map(directory.joinpath, FILE_NAMES),
            *map(Path, find_markdown_files(directory / ".claude/rules")),
        ):
            if not path.is_relative_to(paths.home / ".claude") or paths.workspace.is_relative_to(
                paths.home / ".claude"
            ):
                yield path, directory
        yield from list_origin_instructions(paths, directory)


def is_excluded_by_flags(config: Config, path: Path, is_user_file: bool) -> bool:
    """Return whether `--bare` or `--setting-sources` excludes the file `path`. Neither excludes a managed file."""
    source = "user" if is_user_file else "local" if path.name.endswith(".local.md") else "project"
    is_excluded = config.flags.bare or source not in config.flags.setting_sources
    return is_excluded and not path.is_relative_to(config.directories.managed)


def list_origin_instructions(paths: Paths, directory: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the main checkout's instruction files that `directory` of a conversation's worktree lacks."""
    for source in paths.list_counterparts(directory):
        for path in (*map(source.joinpath, FILE_NAMES), *map(Path, find_markdown_files(source / ".claude/rules"))):
            if not os.path.lexists(directory / path.relative_to(source)):
                yield path, source


def read_instruction_file(path: Path, is_import: bool) -> InstructionContent:
    """Raises `SettingsError` if `path` is not UTF-8 text, or is a rule with invalid front matter."""
    text = path_lookup.read_text(path, MAX_FILE_BYTES) or ""
    if "\0" in text:
        raise SettingsError(f"{path} is not UTF-8 text; save it as UTF-8.")
    front_matter, warnings = RuleFrontMatter(), list[str]()
    if not is_import and "rules" in path.parts[:-1] and path.name not in FILE_NAMES:
        front_matter, text, warnings = parse_document(text, RuleFrontMatter, str(path))
    text = _CODE_OR_COMMENT_PATTERN.sub(lambda match: "" if match["closed"] else match[0], text).strip()
    return InstructionContent(
        text, _parse_path_patterns(front_matter.paths or (), path), tuple(warnings), front_matter.unknown_keys
    )


def list_imports(text: str) -> list[str]:
    return find_mentions(_CODE_PATTERN.sub(" ", text)) if "@" in text else []


class InstructionCollector:
    """Collects instruction files in order, skipping a repeated file or text."""

    def __init__(
        self,
        session: Session,
        include_policy: IncludePolicy,
        directory: Path | None = None,
        loaded_files: Sequence[InstructionFile] = (),
        is_startup: bool = False,
    ) -> None:
        """With `is_startup`, problems that the engine reports at start are not alerted."""
        self._is_startup = is_startup
        self._session = session
        self._include_policy = include_policy
        self._directory = directory or session.paths.workspace
        self._seen_texts = {section.text for section in loaded_files}
        self.sections: list[InstructionFile] = []
        self.loaded_paths: set[Path] = set()

    def add(self, path: Path, trusted_root: Path | None) -> None:
        """Add the file `path`. `trusted_root` is its project directory, or None for a user's file."""
        if not is_excluded_by_flags(self._session.config, path, is_user_file=trusted_root is None):
            self._add_file(path, trusted_root, path, 0, ())

    def _add_file(
        self, path: Path, trusted_root: Path | None, included_by: Path, import_depth: int, patterns: tuple[str, ...]
    ) -> None:
        if not path_lookup.is_file(path) or (real_path := Path(path_lookup.get_real_path(path))) in self.loaded_paths:
            return
        config = self._session.config
        if config.restrictions.excludes_instructions(path) and not path.is_relative_to(config.directories.managed):
            return
        if len(self.loaded_paths) == MAX_FILES:
            self._include_policy.warn_once(
                f"Only the first {MAX_FILES} instruction files and imports are read; merge some."
            )
            return
        is_in_repository = trusted_root is not None and trusted_root.is_relative_to(config.directories.root)
        if not self._include_policy.can_include(
            path, config.directories.root if is_in_repository else trusted_root, included_by
        ):
            return
        self.loaded_paths.add(real_path)
        report = (
            self._include_policy.mark_reported
            if self._is_startup and not import_depth
            else self._include_policy.warn_once
        )
        try:
            content = read_instruction_file(path, is_import=import_depth > 0)
        except SettingsError as error:
            report(str(error))
            return
        for warning in content.warnings:
            report(warning)
        text, patterns = content.text, content.patterns or patterns
        if text and (patterns or text not in self._seen_texts):
            self._seen_texts |= set() if patterns else {text}
            is_inside = path.is_relative_to(self._directory) and not real_path.is_relative_to(
                self._session.paths.config
            )
            name = os.path.relpath(path, self._directory) if is_inside else self._session.paths.format_path(path)
            root, origin = trusted_root or config.paths.workspace, config.paths.origin
            if origin and root.is_relative_to(origin.root):  # its patterns are for the worktree's files
                root = origin.find_counterpart(root) or root
            self.sections.append(InstructionFile(path, name, text, patterns, root))
        for name in list_imports(text):
            target = _resolve_import(name, real_path.parent, config.paths)
            if import_depth < MAX_IMPORT_DEPTH and config.paths.origin and not path_lookup.is_file(target):
                for counterpart in config.paths.list_counterparts(target):  # an untracked file of the main checkout
                    self._add_file(counterpart, config.paths.origin.root, path, import_depth + 1, patterns)
            elif import_depth < MAX_IMPORT_DEPTH:
                self._add_file(target, trusted_root, path, import_depth + 1, patterns)
            elif path_lookup.is_file(target) and Path(path_lookup.get_real_path(target)) not in self.loaded_paths:
                self._include_policy.warn_once(
                    f"{path} imports {name}, which is not read: imports go only {MAX_IMPORT_DEPTH} deep."
                )


def _resolve_import(name: str, directory: Path, paths: Paths) -> Path:
    spelling = path_lookup.run_query(
        ("spelling", name, directory),
        lambda: resolve_spelling(name, directory, paths),
        lambda files: files.resolve_spelling(name, directory),
    )
    return paths.expand_path(spelling, directory)


def format_sections(sections: Sequence[InstructionFile], max_chars: int) -> Iterator[str]:
    """Format `sections` within `max_chars`. Short ones stay whole, and long ones share the remainder."""
    max_section_chars = max_chars
    for remaining_count, size in zip(
        range(len(sections), 0, -1), sorted(len(each.text) for each in sections), strict=True
    ):
        if size * remaining_count > max_chars:
            max_section_chars = max_chars // remaining_count
            break
        max_chars -= size
    for section in sections:
        text = section.text
        if len(text) > max_section_chars:
            head = text[:max_section_chars].rpartition("\n")[0] or text[:max_section_chars]
            text = f"{head}\n[Cut here; the rest is in the file.]"
        yield f"## {section.name}\n{text}"


def _parse_path_patterns(lines: Sequence[str], path: Path) -> tuple[str, ...]:
    raw_patterns = (
        pattern.strip().removeprefix("./") for line in lines for pattern in _GLOB_ITEM_PATTERN.findall(line)
    )
    with suppress(HarnessError):
        patterns = tuple(
            islice((each for pattern in raw_patterns for each in expand_braces(pattern) if each), MAX_PATTERNS + 1)
        )
        if len(patterns) <= MAX_PATTERNS:
            return patterns
    raise SettingsError(f"{path}: `paths` makes too many patterns; use fewer.")


@lru_cache(maxsize=MAX_FILES)
def _compile_path_spec(patterns: tuple[str, ...]) -> "PathSpec[Any]":
    from pathspec import PathSpec

    return PathSpec.from_lines("gitignore", patterns)
