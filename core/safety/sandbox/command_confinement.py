"""Builds one command's sandbox policy, and reviews its result."""

import asyncio
import math
import os
import re
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.host.confinement import LaunchSpec
from harness_tui.core.host.files import CLOCK_LAG_SECONDS
from harness_tui.core.host.local.git.trees import format_git_path
from harness_tui.core.safety.permissions.command_policy import CommandPermissionCheck
from harness_tui.core.safety.permissions.decision import get_read_only_reason
from harness_tui.core.safety.permissions.file_policy import FilePolicy
from harness_tui.core.safety.permissions.git_reads import is_fully_inspected
from harness_tui.core.safety.permissions.path_classifier import (
    PathProtection,
    get_top_level_entry,
    is_within,
    is_within_any,
)
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.sandbox.agent_sandbox import AgentSandbox
from harness_tui.core.safety.sandbox.backend import SandboxSetupError
from harness_tui.core.safety.sandbox.bubblewrap import BubblewrapBackend
from harness_tui.core.safety.sandbox.cache_layers import CacheLayers
from harness_tui.core.safety.sandbox.caches import build_cache_variables, create_cargo_caches, find_user_caches
from harness_tui.core.safety.sandbox.denied_output import DeniedOutputFilter
from harness_tui.core.safety.sandbox.environment import build_sandbox_environment
from harness_tui.core.safety.sandbox.failure_hints import WRITE_HINT, list_failure_hints
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy, build_filesystem_policy
from harness_tui.core.safety.sandbox.masks import find_mask_copies, has_readable_mask
from harness_tui.core.safety.sandbox.proxy.route import CommandRoute
from harness_tui.core.safety.sandbox.sanitized_configs import get_config_variables, substitute_configs
from harness_tui.core.safety.sandbox.seatbelt import SeatbeltBackend
from harness_tui.core.safety.sandbox.sensitive_files import MAX_DIRECTORIES, SensitiveFileService, SensitivePath
from harness_tui.core.safety.secrets.files import read_small_file
from harness_tui.core.safety.secrets.names import has_secret_name
from harness_tui.core.safety.shell.effects import downloads_files
from harness_tui.core.safety.shell.parser import parse_command
from harness_tui.core.settings.paths import find_repository_root
from harness_tui.core.text import format_list

_ATTRIBUTION_SECONDS = 60
"""A file written later than this after a command's start may be the user's, since servers run for hours."""

_TASK_FILES = {"make": "Makefile", "just": "justfile", "npm": "package.json", "pnpm": "package.json"}
_MIN_SIGNAL_STATUS = 128
_MAX_SCRIPTS = 20
_ARCHIVE_COMMAND = re.compile(r"\b(tar +(-?[a-z]*c|--create)|zip |7z +a )")


class CommandConfinement:
    def __init__(
        self,
        agent: Agent,
        run: RunAccess,
        is_read_only: bool,
        agent_sandbox: AgentSandbox,
        visible_tmp_entries: set[str],
        rule_set: PermissionRuleSet,
        file_policy: FilePolicy,
        sensitive_files: SensitiveFileService,
    ) -> None:
        """`visible_tmp_entries` are the entries of the host's /tmp that agents have referenced."""
        self._file_policy = file_policy
        self._sensitive_files = sensitive_files
        self._agent = agent
        self._run = run
        self._is_read_only = is_read_only
        self._agent_sandbox = agent_sandbox
        self._visible_tmp_entries = visible_tmp_entries
        self._rule_set = rule_set
        self._filesystem_policy = FilesystemPolicy()
        self._unrestorable_paths: list[str] = []
        self._start_time: float | None = None
        self._input_paths: list[str] = []
        self._masked_paths: list[str] = []  # project files that read as a placeholder or a sanitised copy
        self._removed_variables: list[str] = []
        self._route: CommandRoute | None = None
        self._output_filter: DeniedOutputFilter | None = None
        self._cache_layers = CacheLayers(agent.session.paths.project / "cache-layers", agent_sandbox.backend.directory)

    @property
    def paused_seconds(self) -> float:
        return self._route.waited_seconds if self._route else 0

    def create_output_filter(self) -> DeniedOutputFilter:
        checkout = self._rule_set.path_classifier.get_checkout_root(self._run.working_directory)
        self._output_filter = DeniedOutputFilter(self._sensitive_files, checkout)
        return self._output_filter

    @asynccontextmanager
    async def wrap_launch(self, launch: LaunchSpec) -> AsyncIterator[LaunchSpec]:
        session, agent_sandbox, backend = self._agent.session, self._agent_sandbox, self._agent_sandbox.backend
        path_classifier, settings, paths = (
            self._rule_set.path_classifier,
            self._rule_set.settings.sandbox,
            session.paths,
        )
        checkout, cache = path_classifier.get_checkout_root(self._run.working_directory), paths.project / "cache"
        findings = await self._sensitive_files.scan_checkout(checkout)
        if large_root := self._sensitive_files.find_incompletely_scanned_root():
            raise SandboxSetupError(
                f"{large_root} has over {MAX_DIRECTORIES:,} directories, too many for a Read or Edit rule with a "
                "wildcard or a bare name. Write such rules with paths, as in Read(./.env)."
            )
        if self._output_filter:
            self._output_filter.record_masked_paths([path for path, kind in findings if kind == "hide"])
        check = self._create_permission_check()
        inputs, self._unrestorable_paths = (
            check.analysis.list_input_paths(),
            self._list_unrestorable_paths(check, checkout),
        )
        findings |= {(path, "protect") for path in self._unrestorable_paths}
        findings |= {(path, "hide") for path in inputs if self._is_referenced_secret(path, findings)}
        self._input_paths = list(inputs)
        self._masked_paths = [
            path for path, kind in findings if kind == "sanitize" or (kind == "hide" and has_readable_mask(path))
        ]
        self._visible_tmp_entries.update(
            get_top_level_entry(path) for path in inputs if backend.is_missing_from_private_tmp(path)
        )
        programs = {part.program for part in check.analysis.script.parts}
        downloaders = {part.program for part in check.analysis.script.parts if downloads_files(part)}
        if backend.supports_overlays and "cargo" in programs:
            create_cargo_caches(paths.home, launch.env)
        overlay_caches = find_user_caches(paths.home, launch.env) if backend.supports_overlays else {}
        linked_protections = path_classifier.find_linked_protections(is_write=True)
        filesystem_policy = self._filesystem_policy = build_filesystem_policy(
            path_classifier,
            settings,
            checkout,
            findings,
            linked_protections,
            overlay_caches.values(),
            self._is_read_only,
        )
        backend.create_temp_directories()
        for directory in (cache, paths.output_directory):
            directory.mkdir(parents=True, exist_ok=True)
        cache_writers = (programs & {"cargo", "go"}) | downloaders if agent_sandbox.proxy else set()
        filesystem_policy.overlay_options = self._cache_layers.build_overlay_options(overlay_caches, cache_writers)
        filesystem_policy.unhide_paths([*self._file_policy.readable_directories, str(paths.git_store)])
        if backend.supports_overlays and (root := find_repository_root(paths.workspace)):
            # Git LFS writes there even for `git status`.
            filesystem_policy.grant_access([f"{root}/.git/lfs", f"{paths.git_store}/lfs"], "ephemeral_write")
        filesystem_policy.restrict_access([str(backend.directory)], "read")
        filesystem_policy.grant_access([str(backend.temp_directory), str(cache)], "write")
        required_paths = self._list_required_paths(launch, checkout)
        filesystem_policy.external_secrets = [
            path
            for path in await self._sensitive_files.get_external_secrets()
            if filesystem_policy.get_access(path) == "read"
        ]
        config_variables = self._substitute_configs(findings, linked_protections)
        if alternates := await self._hide_denied_objects(findings):
            config_variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = os.pathsep.join(alternates)
        if isinstance(backend, BubblewrapBackend):
            await backend.index_copy.substitute_index(filesystem_policy, Path(checkout))
        if agent_sandbox.path_monitor.is_watching:
            await agent_sandbox.poll_state()  # so that the user's new files are not attributed to this command
        agent_sandbox.handle_command_start(self)
        if not self._is_read_only:
            writable_links = (path for path in linked_protections if filesystem_policy.get_access(path) == "write")
            # A new repository is checked as a whole.
            included = [Path(path) for path in writable_links if "/.git/" not in path]
            directories = path_classifier.project_directories if checkout == path_classifier.workspace else [checkout]
            agent_sandbox.path_monitor.watch_paths([*map(Path, directories), self._run.working_directory], included)
        hidden_variables = session.config.restrictions.hidden_variables
        env = {name: value for name, value in launch.env.items() if name not in hidden_variables}
        cache_variables = build_cache_variables(env, paths.home, cache, overlay_caches, programs, downloaders)
        env = build_sandbox_environment(env, settings, backend.temp_directory) | cache_variables
        if proxy := agent_sandbox.proxy:
            self._route, proxy_variables = proxy.register_command(
                self._agent.name, self._run.command, launch.env, paths.home
            )
            env |= proxy_variables
            if downloaders or programs & {"npx", "corepack"}:
                env.setdefault("NODE_USE_ENV_PROXY", "1")  # with it, every Node 22 process prints a warning
        if isinstance(backend, SeatbeltBackend) and downloaders:
            backend.allows_trust_service = True
        self._removed_variables = [
            name for name in re.findall(r"\$\{?(\w+)", self._run.command) if name in launch.env and name not in env
        ]
        launch = replace(launch, env=env | config_variables)
        async with agent_sandbox.wrap_launch(launch, filesystem_policy, settings, required_paths) as wrapped:
            self._start_time = time.time() if agent_sandbox.path_monitor.is_active else None
            yield wrapped

    async def review_result(self, status: int | None, output: str, is_job: bool) -> str:
        agent_sandbox, run = self._agent_sandbox, self._run
        if self._route:
            self._route.ended.set()
        if self._cache_layers.has_scratch_directories and not agent_sandbox.backend.has_processes():
            await self._save_downloads(status)
        connection_notices = list(self._route.notices.values()) if self._route else []
        may_have_written = self._start_time is not None and not self._is_read_only
        reports = await self._review_new_files(is_job) if may_have_written else []
        await agent_sandbox.handle_command_end(self)
        notices = [*agent_sandbox.pop_notices(), *(f"[{report}]" for report in reports), *connection_notices]
        needs_network_hint = bool(self._route) and not connection_notices
        home = str(self._agent.session.paths.home)
        unrestorable_paths = [
            format_git_path(self._rule_set.path_classifier.format_path(path)) for path in self._unrestorable_paths
        ]
        if self._removed_variables:
            names = format_list(sorted(set(self._removed_variables)), 5)
            notices.append(f"[The sandbox unsets credential variables: {names}. The user can set sandbox.readable.]")
        if hints := list_failure_hints(
            run, status, output, self._filesystem_policy, needs_network_hint, home, unrestorable_paths
        ):
            notices.append(f"[This ran in the sandbox, which {', and '.join(hints)}. {self._format_remedy(hints)}]")
        return "\n".join(notices)

    async def _save_downloads(self, status: int | None) -> None:
        """A command that was killed may have left partial files."""
        if self._route and self._route.has_connected and status is not None and status < _MIN_SIGNAL_STATUS:
            await asyncio.to_thread(self._cache_layers.save_downloads)
        await asyncio.to_thread(self._cache_layers.remove_scratch_directories)

    def _create_permission_check(self) -> CommandPermissionCheck:
        return CommandPermissionCheck(
            self._agent, self._run, "", self._rule_set, self._file_policy, self._sensitive_files.list_known_secrets
        )

    async def _review_new_files(self, is_job: bool) -> list[str]:
        """Keep the keys that the command generated readable, and quarantine what it created under an Edit rule."""
        checkout = self._rule_set.path_classifier.get_checkout_root(self._run.working_directory)
        findings = await self._sensitive_files.scan_checkout(checkout, self._is_generated_by_command)
        reports = await self._report_mask_copies()
        for path in sorted(
            path for path, kind in findings if kind == "protect" and path not in self._filesystem_policy.access_by_path
        ):
            if not self._is_written_by_command(path, math.inf) or not self._file_policy.is_unapproved_under_rule(path):
                continue
            if is_job and not (self._is_written_by_command(path, _ATTRIBUTION_SECONDS) or self._is_named(path)):
                name = format_git_path(self._rule_set.path_classifier.format_path(path))
                reports.append(f"{name} is under an Edit rule, and was created while the job ran. It was not moved.")
            else:
                reports.append(await self._agent_sandbox.path_monitor.quarantine_path(Path(path)))
            self._agent.add_notice(f"A command ran in the sandbox. {reports[-1]}", "warning")
        return reports

    async def _report_mask_copies(self) -> list[str]:
        """Return a report if the command copied or archived a mask in place of a hidden file."""
        if not self._masked_paths or self._start_time is None:
            return []
        since = self._start_time - CLOCK_LAG_SECONDS
        paths = []
        if directories := self._sensitive_files.list_changed_directories(since):
            names = {path.rpartition("/")[2] for path in self._masked_paths}
            substitutes = filter(None, map(self._filesystem_policy.substitute_files.get, self._masked_paths))
            paths = await asyncio.to_thread(find_mask_copies, directories, names, list(substitutes), since)
        if _ARCHIVE_COMMAND.search(self._run.command):
            paths += [path for path in self._masked_paths if is_within_any(path, self._input_paths)]
        if not paths:
            return []
        listing = format_list([format_git_path(self._rule_set.path_classifier.format_path(path)) for path in paths], 5)
        return [
            f"The sandbox hides secrets, so these were copied with placeholder content, not the real one: {listing}."
        ]

    def _is_generated_by_command(self, path: str) -> bool:
        """Whether the command wrote `path`. The user may have saved it meanwhile, so the time alone is no proof.

        The command, or a script that it runs, must also name the file, literally or as in `$name.key`.
        """
        if not self._is_written_by_command(path, _ATTRIBUTION_SECONDS):
            return False
        name = path.rpartition("/")[2]
        suffix = re.escape(name.rpartition(".")[2])
        pattern = rf"{re.escape(name.removesuffix('.pub'))}|(\$\w+|[}}\"']|%s)\.{suffix}\b"
        return ("tfstate" in name and "terraform" in self._run.command) or bool(re.search(pattern, self._script_text))

    def _is_named(self, path: str) -> bool:
        """Whether the command, or a script that it runs, contains the whole file name of `path`."""
        return bool(re.search(rf"(?<![\w.-]){re.escape(path.rpartition('/')[2])}(?![\w.-])", self._script_text))

    @cached_property
    def _script_text(self) -> str:
        """The command, and the content of the files that it names or that its task runner reads."""
        command = self._run.command
        paths = [f"{self._run.working_directory}/{_TASK_FILES.get(word, word)}" for word in command.split()[:100]]
        scripts = islice(filter(os.path.isfile, dict.fromkeys((*self._input_paths, *paths))), _MAX_SCRIPTS)
        return "\n".join((command, *(read_small_file(path) for path in scripts if not path.endswith("ignore"))))

    def _is_written_by_command(self, path: str, max_seconds: float) -> bool:
        with suppress(OSError):
            elapsed = os.lstat(path).st_ctime - (self._start_time or math.inf)
            return -CLOCK_LAG_SECONDS <= elapsed <= max_seconds and self._filesystem_policy.get_access(path) == "write"
        return False

    def _is_referenced_secret(self, path: str, findings: set[SensitivePath]) -> bool:
        """Whether `path`, which the command names, holds credentials, even if it is outside the scanned directories."""
        is_hidden = has_secret_name(path) or self._rule_set.path_classifier.secret_files.is_hidden(path)
        return is_hidden and (path, "sanitize") not in findings and Path(path).is_file()

    def _substitute_configs(
        self, findings: set[SensitivePath], linked_protections: dict[str, PathProtection]
    ) -> dict[str, str]:
        """Replace configuration files that hold credentials. Return the variables that Seatbelt needs for that."""
        path_classifier, backend = self._rule_set.path_classifier, self._agent_sandbox.backend
        files = [*path_classifier.home.config_files, *(path for path, kind in findings if kind == "sanitize")]
        if isinstance(backend, BubblewrapBackend):  # Seatbelt would make the original unreadable, and git would fail
            files += path_classifier.list_git_configs(linked_protections)
            files += [f"{path}/config" for path, _ in findings if path.endswith("/.git")]
        readable = path_classifier.readable_secrets
        files = [path for path in files if not (readable and is_within_any(os.path.realpath(path), readable))]
        substitute_configs(self._filesystem_policy, dict.fromkeys(files), backend.directory / "config")
        return (
            {}
            if isinstance(backend, BubblewrapBackend)
            else get_config_variables(self._filesystem_policy, path_classifier.home.config_files)
        )

    async def _hide_denied_objects(self, findings: set[SensitivePath]) -> list[str]:
        """Hide git's versions of files under a `Read` rule. Return the alternates that the environment must name."""
        if not (object_filter := self._sensitive_files.get_object_filter(self._agent_sandbox.executor)):
            return []
        paths = self._agent.session.paths
        stores_by_root: dict[Path, list[Path]] = {
            Path(path).parent: [] for path, _ in sorted(findings) if path.endswith("/.git")
        }
        if root := find_repository_root(paths.workspace):
            stores_by_root[root] = [paths.git_store / "objects"]
            if is_fully_inspected(parse_command(self._run.command)):
                del stores_by_root[root]  # `--stat` needs the objects, and the permission check has seen the line
        can_substitute = isinstance(self._agent_sandbox.backend, BubblewrapBackend)
        policy, alternates = self._filesystem_policy, list[str]()
        hidden_paths = [path for path, kind in findings if kind == "hide"]
        for root, stores in stores_by_root.items():
            restrictions = await object_filter.get_restrictions(root, stores, hidden_paths, can_substitute)
            policy.restrict_access(restrictions.hidden_paths, "hide")
            policy.unhide_paths(restrictions.readable_paths)
            policy.substitute_files |= restrictions.substitutes
            policy.has_hidden_git_objects |= bool(restrictions.hidden_paths)
            alternates += restrictions.alternates
        return alternates

    def _list_unrestorable_paths(self, check: CommandPermissionCheck, checkout: str) -> list[str]:
        """Return the paths that a rewind cannot restore, except those opened by settings or by approval."""
        path_classifier = self._rule_set.path_classifier
        paths = self._file_policy.unrestorable_paths
        if not paths or self._is_read_only or checkout != path_classifier.workspace:
            return []
        writable = [
            each
            for each in map(path_classifier.expand_path, self._rule_set.settings.sandbox.writable)
            if is_within(each, checkout)
        ]
        discarded_paths = [each for each in check.analysis.list_discarded_paths() if not is_within(checkout, each)]
        protected_paths = (path for path in paths if not is_within_any(path, [*writable, *discarded_paths]))
        return [path for path in protected_paths if not any(is_within(each, path) for each in discarded_paths)]

    def _list_required_paths(self, launch: LaunchSpec, checkout: str) -> list[str]:
        """Return the paths that must stay visible even if they are under the host's /tmp."""
        session = self._agent.session
        paths = session.paths
        tool_paths = [*launch.env.get("PATH", "").split(":"), f"{checkout}/.venv/bin/python"]
        tool_paths = [each for each in tool_paths if each.startswith("/")]
        with suppress(OSError, ValueError):
            tool_paths.append(Path(checkout, ".git").read_text().removeprefix("gitdir:").strip())
        app_paths = [*map(str, (paths.workspace, paths.home, paths.state, paths.config)), sys.prefix, sys.base_prefix]
        return [
            *app_paths,
            *self._file_policy.readable_directories,
            *self._visible_tmp_entries,
            *tool_paths,
            *map(os.path.realpath, tool_paths),
        ]

    def _format_remedy(self, hints: list[str]) -> str:
        if self._is_read_only:
            return get_read_only_reason(self._agent)
        if hints == [WRITE_HINT] and self._rule_set.path_classifier.get_checkout_root(
            self._run.working_directory
        ).startswith(self._rule_set.path_classifier.worktrees_directory):
            return "Work only in your directory, and do not commit: complete_task does that."
        allowed = self._create_permission_check().has_unsandboxed_allow_rule()
        approval_note = "A rule allows that." if allowed else "That asks the user."
        return f"If it needs more, run it again with unsandboxed: true. {approval_note}"
