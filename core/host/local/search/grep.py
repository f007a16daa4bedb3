"""Searches file contents with rg, git or Python, in a subprocess so that no pattern can block the app."""

import asyncio
import os
import re
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files.encoding import read_file_bytes
from harness_tui.core.host.local.files.notebooks import is_notebook, render_notebook
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.local.search import gitignore, globs
from harness_tui.core.host.local.search.file_selection import FileSelection
from harness_tui.core.settings.config import Config

MAX_MATCHES = 10_000
TIMEOUT_SECONDS = 60
MAX_EXCERPT_CHARS = 300
BUNDLED_RG = Path(sys.executable).with_name("rg")  # from the `search` extra

_MAX_LINE_BYTES = 2**17
_CONTEXT_BYTES = 2**13
_MAX_PATH_BYTES = 4096
_ENV = {"LC_ALL": "C.UTF-8", "GIT_DIR": None, "GIT_WORK_TREE": None, "GIT_LITERAL_PATHSPECS": None}
_LINE_AND_COLUMN = re.compile(rb"(\d+)[:\0](\d+)[:\0]")
_VERBATIM_PATTERN = re.compile(r"(?:[\w =:,|-]|\\[.(])+", re.ASCII)
"""JSON escapes none of these characters, so such a pattern matches a notebook's file if it matches one of its cells."""


class SearchMatch(Struct, frozen=True, order=True, gc=False):
    path: str  # absolute
    line: int
    text: str


class SearchResult(Struct, frozen=True):
    matches: list[SearchMatch]  # sorted
    stop_reason: str  # why the search ended early, or ""


async def search_files(
    executor: Executor, config: Config, pattern: str, selection: FileSelection, is_allowed: Callable[[Path], bool]
) -> SearchResult:
    """Find `pattern` in the files of `selection` that `is_allowed` accepts. Notebooks are searched as rendered.

    Raises `HarnessError` if `pattern` is invalid.
    """
    if "\n" in pattern or "\0" in pattern:
        raise HarnessError("grep looks at one line at a time; search for a single line.", "invalid_argument")
    root = selection.root
    names = selection.name_patterns

    def includes_path(path: str) -> bool:
        return selection.includes(path) and is_allowed(Path(path))

    async def list_notebooks() -> list[str]:
        if not root.is_dir():
            return [str(root)] if is_notebook(root) and includes_path(str(root)) else []
        if names and not any(is_notebook(name) or "*" in name.rpartition(".")[2] for name in names):
            return []
        found = await _run_search(executor, config, '"(cells|worksheets)"', root, ["*.ipynb"], includes_path)
        return sorted({match.path for match in found.matches})

    search = _run_search(executor, config, pattern, root, names, includes_path)
    if _VERBATIM_PATTERN.fullmatch(pattern):  # saves a second walk of the tree
        in_files = await search
        notebooks = await list_notebooks() if any(is_notebook(match.path) for match in in_files.matches) else []
    else:
        in_files, notebooks = await asyncio.gather(search, list_notebooks())
    if not notebooks:
        return in_files
    in_notebooks = await _search_notebooks(executor, config, pattern, notebooks)
    replaced = set(notebooks)
    matches = [*(match for match in in_files.matches if match.path not in replaced), *in_notebooks.matches]
    return SearchResult(sorted(matches), in_files.stop_reason or in_notebooks.stop_reason)


async def _search_notebooks(executor: Executor, config: Config, pattern: str, notebooks: list[str]) -> SearchResult:
    """Search temporary renderings of `notebooks`, so that the same program interprets `pattern`."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        directory = Path(name).resolve()
        originals = {str(directory / str(index)): path for index, path in enumerate(notebooks)}

        def write_renderings() -> None:
            for rendering, path in originals.items():
                with suppress(HarnessError, FileNotFoundError, PermissionError):
                    Path(rendering).write_bytes(render_notebook(read_file_bytes(Path(path), path) or b""))

        await asyncio.to_thread(write_renderings)
        found = await _run_search(executor, config, pattern, directory, [], originals.__contains__)
    return SearchResult(
        [SearchMatch(originals[match.path], match.line, match.text) for match in found.matches], found.stop_reason
    )


async def _run_search(
    executor: Executor, config: Config, pattern: str, target: Path, names: list[str], includes: Callable[[str], bool]
) -> SearchResult:
    """Search `target`, a resolved file or directory path. `names` are patterns for file names."""
    error_message = ""
    for cwd, argv in _build_search_commands(executor, config, pattern, target, names):
        collector = _MatchCollector(cwd, includes, config.redactor.redact)
        errors: deque[int] = deque(maxlen=2000)
        process = await executor.start(argv, cwd, collector.feed, errors.extend, env=_ENV)
        collector.on_limit_reached = process.stop
        try:
            status = await process.wait(TIMEOUT_SECONDS)
        except asyncio.CancelledError:
            process.stop()
            raise
        if status is None:
            process.stop()
            return SearchResult(sorted(collector.matches), f"The search was stopped after {TIMEOUT_SECONDS} s")
        if len(collector.matches) >= MAX_MATCHES:
            return SearchResult(sorted(collector.matches), f"The search was stopped at {MAX_MATCHES:,} matches")
        if status <= 1 or collector.matches or not errors:
            return SearchResult(sorted(collector.matches), "")
        error_message = bytes(errors).decode(errors="replace").strip().splitlines()[-1]
    raise HarnessError(
        f"The pattern is not a valid regular expression: {error_message}. Escape ( [ {{ . * with a backslash.",
        "invalid_argument",
    )


def _build_search_commands(
    executor: Executor, config: Config, pattern: str, target: Path, names: list[str]
) -> Iterator[tuple[Path, list[str]]]:
    """Yield search commands in order of preference; the next is tried if one rejects `pattern`.

    Each prints the path, a NUL, the line number, the column and the line.
    """
    is_directory = target.is_dir()
    home = config.paths.home
    ignore_root = gitignore.find_ignore_root(target, config.paths.workspace) if is_directory else target.parent
    uses_ignore_rules = is_directory and gitignore.build_rule_stack(target, ignore_root, home) is not None
    ignore_root = target if is_directory and not uses_ignore_rules else ignore_root
    search_path = f"./{target.relative_to(ignore_root)}" if target != ignore_root else "."
    names = names if is_directory else []
    if rg := executor.find_program("rg") or (BUNDLED_RG.is_file() and str(BUNDLED_RG)):
        flags = ["--no-config", "--no-messages", "--hidden", "--crlf", "--no-ignore-dot", "--glob=!.git"]
        if not uses_ignore_rules:
            flags.append("--no-ignore")
        elif not (ignore_root / ".git").exists():
            flags += ["--no-require-git", *(["--no-ignore-parent"] if target == ignore_root else [])]
        if names:
            # A file type is used because --glob would override the ignore rules.
            flags += [*(f"--type-add=chosen:{name}" for name in names), "--type=chosen"]
        yield (
            ignore_root,
            [rg, *flags, "--null", "--with-filename", "--no-heading", "--column", "-e", pattern, "--", search_path],
        )
    if (git := executor.find_program("git")) and is_directory:
        options = ["-c", "core.fsmonitor=false", "-c", "grep.fullName=false"]
        flags = [
            "--no-index",
            "--exclude-standard" if uses_ignore_rules else "--no-exclude-standard",
            "--no-color",
            "-IPnz",
        ]
        path_prefix = "" if target == ignore_root else f"{target.relative_to(ignore_root)}/"
        glob_pathspecs = [] if globs.has_magic(path_prefix) else [f":(glob){path_prefix}**/{name}" for name in names]
        pathspecs = glob_pathspecs or [f":(literal){search_path}"]
        yield ignore_root, [git, *options, "grep", *flags, "--column", "-e", f"(*ANYCRLF){pattern}", "--", *pathspecs]
    yield (
        ignore_root,
        [
            sys.executable,
            "-I",
            "-m",
            f"{__package__}.fallback_grep",
            pattern,
            str(target),
            str(ignore_root),
            str(home),
            *names,
        ],
    )


def _truncate_around_match(line: bytes) -> bytes:
    """Shorten a very long output line to its location fields and the text around the match."""
    name, _, rest = line.partition(b"\0")
    if not (fields := _LINE_AND_COLUMN.match(rest)):
        return b""
    text = rest[fields.end() :]
    column = int(fields[2])
    dropped = min(max(column - _CONTEXT_BYTES, 0), len(text))
    return b"%b\0%b:%d:%b" % (name, fields[1], column - dropped, text[dropped : dropped + 2 * _CONTEXT_BYTES])


class _MatchCollector:
    def __init__(self, cwd: Path, path_filter: Callable[[str], bool], redact: Callable[[str], str]) -> None:
        self.matches: list[SearchMatch] = []
        self.on_limit_reached: Callable[[], None] = lambda: None
        self._cwd = cwd
        self._path_filter = path_filter
        self._redact = redact
        self._partial_line = b""
        self._name = b""
        self._path = ""
        self._partial_name = b""  # a diagnostic from the program, or the start of a file name with a newline

    def feed(self, data: bytes) -> None:
        *complete_lines, rest = data.split(b"\n")
        if complete_lines:
            complete_lines[0] = self._partial_line + complete_lines[0]
            self._partial_line = b""
        self._partial_line += rest
        if len(self._partial_line) > _MAX_LINE_BYTES:
            self._partial_line = _truncate_around_match(self._partial_line)
        for line in complete_lines:
            if len(self.matches) < MAX_MATCHES:
                self._parse_line(line)

    def _parse_line(self, line: bytes) -> None:
        name, separator, rest = line.partition(b"\0")
        if not separator:
            self._partial_name = (self._partial_name + line + b"\n")[-_MAX_PATH_BYTES:]
            return
        if self._partial_name:
            starts = self._partial_name.splitlines(keepends=True)
            self._partial_name = b""
            names = (b"".join(starts[index:]) + name for index in range(len(starts)))
            name = next((each for each in names if os.path.lexists(self._cwd / os.fsdecode(each))), name)
        if name != self._name:
            path = os.path.normpath(os.path.join(self._cwd, os.fsdecode(name)))  # noqa: PTH118
            self._name = name
            self._path = path if self._path_filter(path) else ""
        if self._path and (fields := _LINE_AND_COLUMN.match(rest)):
            self.matches.append(
                SearchMatch(self._path, int(fields[1]), self._format_excerpt(rest[fields.end() :], int(fields[2])))
            )
            if len(self.matches) == MAX_MATCHES:
                self.on_limit_reached()

    def _format_excerpt(self, line: bytes, column: int) -> str:
        text = self._redact(line.decode("utf-8-sig", "replace")).rstrip("\r")
        if len(text) <= MAX_EXCERPT_CHARS:
            return text
        start = (
            max(len(line[:column].decode(errors="replace")) - MAX_EXCERPT_CHARS // 3, 0) if column <= len(line) else 0
        )
        return (
            "…" * (start > 0) + text[start : start + MAX_EXCERPT_CHARS] + "…" * (start + MAX_EXCERPT_CHARS < len(text))
        )
