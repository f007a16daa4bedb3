"""Finds the secret and protected files in a directory tree, and updates the result incrementally."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from itertools import dropwhile, islice
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from harness_tui.core.agent.session import Session
from harness_tui.core.credentials.files import has_credential_name, is_sanitizable
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.safety.permissions.file_policy import FilePolicy
from harness_tui.core.safety.permissions.path_classifier import is_within_any
from harness_tui.core.safety.permissions.path_rules import PathPattern, compile_pattern
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.permissions.rules import PermissionRule
from harness_tui.core.safety.sandbox.external_secrets import find_external_secrets
from harness_tui.core.safety.secrets.names import CONFIGURATION_NAMES, WORKTREES_DIRECTORY, has_secret_name
from harness_tui.core.safety.shell.effects import GENERATED_DIRECTORIES

if TYPE_CHECKING:
    from harness_tui.core.safety.sandbox.git_objects import GitObjectFilter
    from harness_tui.core.safety.sandbox.inotify import DirectoryWatcher

SensitivePathKind = Literal["hide", "protect", "sanitize", "inspect"]
"""`sanitize`: a build needs the file, without its credentials. `inspect`: its content decides, inside this module."""

SensitivePath = tuple[str, SensitivePathKind]
_RulePattern = tuple[PathPattern, Literal["hide", "protect"]]
EntryClassifier = Callable[[str, bool], SensitivePathKind | Literal[""]]

SHALLOW_DIRECTORY_COUNT = 300
"""Number of directories, shallowest first, that get a stat before every command."""

MAX_WATCHED_DIRECTORIES = 20_000
"""Number of the user's directories that are current at every command. The rest are checked in the background."""

MAX_DIRECTORIES = 200_000
_FULL_SCAN_INTERVAL_SECONDS = 10
_MAX_INLINE_COUNT = 300  # of files to stat on the event loop
_MAX_INSPECTED_PER_DIRECTORY = 100  # a directory with more untracked data files is a data set
_BUILD_DEPTH = 2  # levels of subdirectories that are scanned in a build directory
_BUILD_OUTPUTS = frozenset({"dist", "build", "_build", "target", ".next", ".nuxt", ".svelte-kit", ".cache"})
_MAX_HOME_DIRECTORIES = 2000
_CTIME_GRANULARITY_NS = 20_000_000  # a directory changed this recently may change again with the same ctime
_SKIPPED_DIRECTORIES = frozenset({".git", WORKTREES_DIRECTORY, "site-packages", "__pycache__"})


class _DirectorySnapshot(Struct, frozen=True):
    ctime_ns: int
    children: tuple[str, ...]
    findings: tuple[SensitivePath, ...]


class SensitiveFileScanner:
    def __init__(self, root: str, classify: EntryClassifier, max_directories: int, is_watched: bool) -> None:
        self.root, self.findings = root, frozenset[SensitivePath]()
        self._classify, self._max_directories = classify, max_directories
        self._directories: dict[str, _DirectorySnapshot] = {}
        self._last_scan_time = 0.0
        self._scan_lock = asyncio.Lock()
        self._refresh_lock = asyncio.Lock()
        self._is_watched = is_watched
        self._watcher: DirectoryWatcher | None = None

    @property
    def directory_count(self) -> int:
        return len(self._directories)

    @property
    def is_scan_due(self) -> bool:
        return (
            len(self._directories) > SHALLOW_DIRECTORY_COUNT
            and time.monotonic() - self._last_scan_time > _FULL_SCAN_INTERVAL_SECONDS
            and not self._scan_lock.locked()
        )

    async def refresh(self) -> None:
        if not self._directories:
            await self.run_full_scan()
            return
        async with self._refresh_lock:  # a second caller must not pass while the first handles the events
            changed = self._find_changed_directories(SHALLOW_DIRECTORY_COUNT)
            if self._is_watched and self.directory_count > SHALLOW_DIRECTORY_COUNT:
                events = self._watcher.read_changed_directories() if self._watcher else None
                changed |= (
                    await asyncio.to_thread(self._find_changed_directories, MAX_WATCHED_DIRECTORIES)
                    if events is None
                    else events
                )
            if changed:
                await asyncio.to_thread(self._rescan_directories, changed)

    def list_changed_since(self, time_ns: int) -> list[str]:
        """Return the directories whose ctime, at their last scan, was after `time_ns` or too recent to record."""
        return [path for path, each in self._directories.items() if not 0 <= each.ctime_ns < time_ns]

    def _find_changed_directories(self, count: int) -> set[str]:
        """Return those of the `count` shallowest directories that have changed."""
        return {path for path, each in islice(self._directories.items(), count) if _get_ctime_ns(path) != each.ctime_ns}

    async def run_full_scan(self) -> None:
        async with self._scan_lock:
            await asyncio.to_thread(self._scan_tree, True)
            self._last_scan_time = time.monotonic()

    def _rescan_directories(self, paths: set[str]) -> None:
        """Rescan `paths`, and walk the tree only if their subdirectories or findings changed."""
        directories = self._directories
        for path in paths:
            current, snapshot = self._scan_directory(path), directories.get(path)
            if not snapshot or (current.children, current.findings) != (snapshot.children, snapshot.findings):
                self._scan_tree(self._is_watched and self.directory_count <= MAX_WATCHED_DIRECTORIES, paths)
                return
            directories[path] = current

    def _scan_tree(self, is_full_scan: bool, changed_paths: Collection[str] = ()) -> None:
        old, new, queue = self._directories, dict[str, _DirectorySnapshot](), deque([self.root])
        while queue and len(new) < self._max_directories:
            path = queue.popleft()
            snapshot = old.get(path)
            if (
                not snapshot
                or path in changed_paths
                or ((is_full_scan or len(new) < SHALLOW_DIRECTORY_COUNT) and _get_ctime_ns(path) != snapshot.ctime_ns)
            ):
                if self._watcher and len(new) < MAX_WATCHED_DIRECTORIES:
                    self._watcher.add_watch(path)
                snapshot = self._scan_directory(path)
            new[path] = snapshot
            queue += snapshot.children
        self.findings, self._directories = (
            frozenset(each for directory in new.values() for each in directory.findings),
            new,
        )
        if self._is_watched and not self._watcher and len(new) > SHALLOW_DIRECTORY_COUNT:
            from harness_tui.core.safety.sandbox.inotify import DirectoryWatcher  # ctypes is slow to import

            watcher = DirectoryWatcher()
            for path in islice(new, MAX_WATCHED_DIRECTORIES):
                watcher.add_watch(path)
            self._watcher = watcher

    def _scan_directory(self, path: str) -> _DirectorySnapshot:
        ctime_ns, children, findings = _get_ctime_ns(path), [], list[SensitivePath]()
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    is_directory = entry.is_dir(follow_symlinks=False)
                    if kind := self._classify(entry.path, is_directory):
                        findings.append((entry.path, kind))
                    if (
                        is_directory
                        and kind != "hide"
                        and entry.name not in _SKIPPED_DIRECTORIES
                        and self._is_scanned(entry.path)
                    ):
                        children.append(entry.path)
        except OSError:
            pass  # a command cannot list it either
        if sum(kind == "inspect" for _, kind in findings) > _MAX_INSPECTED_PER_DIRECTORY:
            findings = [
                each for each in findings if each[1] != "inspect" or has_credential_name(each[0].rpartition("/")[2])
            ]
        return _DirectorySnapshot(
            ctime_ns if time.time_ns() - ctime_ns > _CTIME_GRANULARITY_NS else -1, tuple(children), tuple(findings)
        )

    def _is_scanned(self, directory: str) -> bool:
        """Only the top levels of build and dependency directories are scanned."""
        names = _get_generated_part(directory, self.root)
        return not names or len(names) <= 1 + _BUILD_DEPTH * (names[0] in _BUILD_OUTPUTS)


def _get_generated_part(path: str, root: str) -> list[str]:
    """Return the components of `path` below `root`, starting at the first build or dependency directory."""
    names = path[len(root) :].split("/")
    return (
        []
        if GENERATED_DIRECTORIES.isdisjoint(names)
        else list(dropwhile(lambda name: name not in GENERATED_DIRECTORIES, names))
    )


def _get_ctime_ns(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns  # noqa: PTH116
    except OSError:
        return 0


def _is_tool_config(path: str) -> bool:
    return is_sanitizable(path.rpartition("/")[2]) or path.endswith("/.cargo/config.toml")


class SensitiveFileService:
    def __init__(self, session: Session, rule_set: PermissionRuleSet, file_policy: FilePolicy) -> None:
        self._object_filter: tuple[list[PathPattern], GitObjectFilter] | None = None
        self._session = session
        self._file_policy = file_policy
        self._rule_set = rule_set
        self._scanners: dict[str, SensitiveFileScanner] = {}
        self._initial_findings: frozenset[SensitivePath] | None = None
        self._external_secrets: list[str] | None = None
        self._reported_roots: set[str] = set()
        self._rule_set.change_listeners.append(self._scanners.clear)

    async def scan_checkout(
        self, checkout: str, is_written_by_agent: Callable[[str], bool] | None = None
    ) -> set[SensitivePath]:
        """Return the paths that a command in `checkout` may not read or write, by name, content or rule.

        `is_written_by_agent` tells whether a command that has just ended wrote a file, which then stays readable.
        """
        found = await self._scan_roots(checkout)
        if self._rule_set.path_classifier.secret_files.ignore_status.refresh_rules():
            self._scanners.clear()
            return await self.scan_checkout(checkout, is_written_by_agent)
        candidates = [path for path, kind in found if kind == "inspect"]
        found = {each for each in found if each[1] != "inspect"}
        if len(candidates) > _MAX_INLINE_COUNT or (candidates and self._initial_findings is None):
            found |= await asyncio.to_thread(self._inspect_candidates, candidates, is_written_by_agent)
        else:
            found |= self._inspect_candidates(candidates, is_written_by_agent)
        if self._initial_findings is None:
            self._initial_findings = frozenset(found)
        # A `.git` that appeared during the session is the agent's.
        return {each for each in found if not each[0].endswith("/.git") or each in self._initial_findings}

    async def _scan_roots(self, checkout: str) -> set[SensitivePath]:
        """Return the findings by name and by rule. No content is inspected."""
        path_classifier, patterns = self._rule_set.path_classifier, list(self._list_rule_patterns())
        roots = [
            path_classifier.root,
            *([] if checkout == path_classifier.workspace else [checkout]),
            *path_classifier.additional_directories,
            *path_classifier.origin_roots,
        ]
        for directory in (
            each for pattern, _ in patterns if not pattern.matches_subtree for each in pattern.base_directories
        ):
            if not is_within_any(real_directory := os.path.realpath(directory), roots):
                roots.append(real_directory)
        found: set[SensitivePath] = {
            (path, kind)
            for pattern, kind in patterns
            for path in (pattern.list_roots() if pattern.matches_subtree else ())
            if pattern.is_sandbox_rule or path.rpartition("/")[2] not in GENERATED_DIRECTORIES
        }
        for root in dict.fromkeys(roots):
            if root not in self._scanners:
                self._drop_removed_scanners()
                contains_home = path_classifier.paths.home.is_relative_to(root)
                max_size = _MAX_HOME_DIRECTORIES if contains_home else MAX_DIRECTORIES
                is_user_directory = root != checkout or root == path_classifier.root
                self._scanners[root] = SensitiveFileScanner(
                    root, self._build_classifier(root, patterns), max_size, is_watched=is_user_directory
                )
            scanner = self._scanners[root]
            await scanner.refresh()
            if scanner.directory_count == _MAX_HOME_DIRECTORIES:
                self._report_partial_scan(root, patterns)
            if scanner.is_scan_due:
                self._session.run_in_background(scanner.run_full_scan())
            found |= scanner.findings
        return found

    def has_read_rules(self) -> bool:
        return any(kind == "hide" for _, kind in self._list_rule_patterns())

    async def list_denied_paths(self, checkout: str) -> set[str]:
        """Return the paths that `Read` rules hide from a command that starts in `checkout` now."""
        return self.filter_denied_paths([path for path, kind in await self._scan_roots(checkout) if kind == "hide"])

    def filter_denied_paths(self, hidden_paths: Collection[str]) -> set[str]:
        """Return those of `hidden_paths` that are under a `Read` rule, and not in `sandbox.readable`."""
        path_classifier = self._rule_set.path_classifier
        patterns = [pattern for pattern, kind in self._list_rule_patterns() if kind == "hide"]
        return {
            path
            for pattern in patterns
            for path in hidden_paths
            for each in path_classifier.list_equivalent_paths(path)
            if (pattern.matches(each) or pattern.matches(f"{each}/"))
            and not is_within_any(path, path_classifier.readable_secrets)
        }

    async def find_rule_matches(self, checkout: str, rules: Iterable[PermissionRule]) -> set[str]:
        """Return the paths that the `Read` rules `rules` hide, with some that are hidden anyway. It has no cache."""
        patterns: list[_RulePattern] = [(compile_pattern(rule, self._session.paths), "hide") for rule in rules]
        classify = self._build_classifier(checkout, patterns)
        scanner = SensitiveFileScanner(checkout, classify, MAX_DIRECTORIES, is_watched=False)
        await scanner.run_full_scan()
        roots = {path for pattern, _ in patterns if pattern.matches_subtree for path in pattern.list_roots()}
        matches = {path for path, kind in scanner.findings if kind == "hide"}
        return matches | {path for path in roots if path.rpartition("/")[2] not in GENERATED_DIRECTORIES}

    def _report_partial_scan(self, root: str, patterns: list[_RulePattern]) -> None:
        """Warn once if `root` contains the home directory, and a wildcard rule needs the rest of its scan."""
        if root in self._reported_roots or not self._session.paths.home.is_relative_to(root):
            return
        if any(not pattern.matches_subtree and root in pattern.base_directories for pattern, _ in patterns):
            self._reported_roots.add(root)
            self._session.emit_alert(
                f"For commands, a Read or Edit rule with a wildcard covers only the {_MAX_HOME_DIRECTORIES:,} "
                f"shallowest directories of {root}. Name the directory, as in Read(~/keys/**)."
            )

    def find_incompletely_scanned_root(self) -> str | None:
        """Return a root with too many directories to find every match of a rule."""
        patterns = (pattern for pattern, _ in self._list_rule_patterns())
        roots = [root for root, scanner in self._scanners.items() if scanner.directory_count >= MAX_DIRECTORIES]
        return roots[0] if roots and not all(pattern.matches_subtree for pattern in patterns) else None

    async def get_external_secrets(self) -> list[str]:
        path_classifier = self._rule_set.path_classifier
        if self._external_secrets is None:
            self._external_secrets = await asyncio.to_thread(find_external_secrets, path_classifier)
        return [path for path in self._external_secrets if not is_within_any(path, path_classifier.readable_secrets)]

    def get_object_filter(self, executor: Executor) -> "GitObjectFilter | None":
        """Return the filter for the current `Read` deny and ask rules, or None if there are none."""
        if not (patterns := [pattern for pattern, kind in self._list_rule_patterns() if kind == "hide"]):
            return None
        if not self._object_filter or self._object_filter[0] != patterns:
            from harness_tui.core.safety.sandbox.git_objects import GitObjectFilter

            root = self._rule_set.path_classifier.root

            def is_denied(path: str) -> bool:
                is_generated = bool(_get_generated_part(path, root))  # the sandbox leaves such files readable
                return any(each.matches(path) for each in patterns if each.is_sandbox_rule or not is_generated)

            rules_key = repr([(each.regex.pattern, each.is_sandbox_rule) for each in patterns])
            cache_directory = self._session.paths.project / "filtered-objects"
            self._object_filter = patterns, GitObjectFilter(executor, cache_directory, is_denied, rules_key)
        return self._object_filter[1]

    def list_changed_directories(self, since: float) -> list[str]:
        """Return the scanned directories whose entries changed after the Unix time `since`."""
        return [path for scanner in self._scanners.values() for path in scanner.list_changed_since(int(since * 1e9))]

    def list_known_secrets(self, skipped_root: str = "") -> list[str]:
        is_hidden = self._rule_set.path_classifier.secret_files.is_hidden
        scanners = (scanner for root, scanner in self._scanners.items() if root != skipped_root)
        findings = (finding for scanner in scanners for finding in scanner.findings)
        return [path for path, kind in findings if kind == "hide" or (kind == "inspect" and is_hidden(path))]

    def _inspect_candidates(
        self, candidates: list[str], is_written_by_agent: Callable[[str], bool] | None
    ) -> set[SensitivePath]:
        secret_files = self._rule_set.path_classifier.secret_files
        for path in filter(is_written_by_agent, candidates) if is_written_by_agent else ():
            secret_files.record_command_write(path)
        hidden = filter(secret_files.is_hidden, candidates)
        return {(path, "sanitize" if _is_tool_config(path) else "hide") for path in hidden}

    def _drop_removed_scanners(self) -> None:
        for root in [root for root in self._scanners if not _get_ctime_ns(root)]:
            del self._scanners[root]

    def _list_rule_patterns(self) -> Iterator[_RulePattern]:
        for is_write in (False, True):
            for rule in (
                *self._file_policy.list_file_rules("deny", None, is_write, ""),
                *self._file_policy.list_file_rules("ask", None, is_write, ""),
            ):
                if rule.pattern and (rule.tool == "read_file") != is_write:
                    yield compile_pattern(rule, self._session.paths), "protect" if is_write else "hide"

    def _build_classifier(self, root: str, patterns: list[_RulePattern]) -> EntryClassifier:
        list_equivalent_paths = self._rule_set.path_classifier.list_equivalent_paths
        secret_files = self._rule_set.path_classifier.secret_files
        sandbox_patterns = [each for each in patterns if each[0].is_sandbox_rule]
        is_generated = lru_cache(1)(lambda directory: bool(_get_generated_part(directory, root)))

        def classify_entry(path: str, is_directory: bool) -> SensitivePathKind | Literal[""]:
            directory, _, name = path.rpartition("/")
            if is_generated(directory):  # builds copy dotenv files there, and must be able to replace those
                is_candidate = not is_directory and has_credential_name(name)
                return match_rules(path, is_directory, sandbox_patterns) or ("inspect" if is_candidate else "")
            if name == ".gitignore" and root == self._rule_set.path_classifier.root:
                secret_files.ignore_status.watch_file(path)
            if not is_directory and has_secret_name(name):
                return "hide"
            # Read and Edit rules against build directories save tokens, and builds need those directories.
            kind = match_rules(path, is_directory, sandbox_patterns if name in GENERATED_DIRECTORIES else patterns)
            kind = kind or ("protect" if name.lower() in CONFIGURATION_NAMES else "")
            if is_directory or kind == "hide" or not secret_files.needs_inspection(path):
                return kind
            return "hide" if kind and secret_files.is_hidden(path) else kind or "inspect"

        def match_rules(path: str, is_directory: bool, rules: list[_RulePattern]) -> Literal["", "hide", "protect"]:
            for pattern, kind in rules:
                if any(pattern.matches(f"{each}/" if is_directory else each) for each in list_equivalent_paths(path)):
                    inherited = kind == "protect" and pattern.matches(
                        f"{list_equivalent_paths(path)[-1].rpartition('/')[0]}/"
                    )
                    return "" if inherited else kind
            return ""

        return classify_entry
