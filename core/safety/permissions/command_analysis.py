"""Determines which files a command uses, and whether it discards work or needs more than the sandbox."""

import os
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.host import path_lookup
from harness_tui.core.safety.permissions.command_paths import (
    METADATA_ONLY_PROGRAMS,
    CommandPathResolver,
    is_in_checkout_repository,
    is_temporary_path,
)
from harness_tui.core.safety.permissions.file_policy import FilePolicy
from harness_tui.core.safety.permissions.path_classifier import (
    PathProtection,
    get_top_level_entry,
    is_within,
    is_within_any,
)
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.shell import effects, git, read_only_commands
from harness_tui.core.safety.shell.expansion import expand_command
from harness_tui.core.safety.shell.parser import parse_command
from harness_tui.core.safety.shell.script import CommandPart, ParsedScript, ShellWord

_MAX_QUOTE_CHARS = 60


class CommandAnalysis:
    """Analyses the command `run` of `agent`. `sandbox_error` is why no sandbox is available, or empty."""

    def __init__(
        self, agent: Agent, run: RunAccess, sandbox_error: str, rule_set: PermissionRuleSet, file_policy: FilePolicy
    ) -> None:
        self._agent = agent
        self._run = run
        self._rule_set = rule_set
        self._file_policy = file_policy
        self._sandbox_error = sandbox_error
        self.path_resolver = CommandPathResolver(run.working_directory, agent.session.paths.home)

    @cached_property
    def script(self) -> ParsedScript:
        script = parse_command(self._run.command)
        path_lookup.prefetch_paths(self.path_resolver.list_candidate_paths(script))
        return script

    @cached_property
    def expansions(self) -> list[ParsedScript] | None:
        return expand_command(self._run.command, self._agent.session.config.env)

    @cached_property
    def referenced_files(self) -> list[tuple[Path, bool]]:
        return list(self.path_resolver.list_script_files(self.script))

    @cached_property
    def needs_host_access(self) -> bool:
        has_network = self._rule_set.settings.sandbox.network
        return any(
            effects.needs_host_access(part) and (part.program == "git" or not has_network) for part in self.script.parts
        )

    def list_input_paths(self) -> list[str]:
        """Return the existing paths that the command's text reads or runs."""
        programs = [part.words[0].text for part in self.script.parts if part.words[0].text.startswith("/")]
        directories = [
            str(each)
            for part in self.script.parts
            for each in self.path_resolver.resolve_directories(part.directories) or ()
        ]
        metadata_paths = [
            arg
            for part in self.script.parts
            if part.program in METADATA_ONLY_PROGRAMS
            for arg in part.args
            if arg[:1] == "/"
        ]
        written = {path for path, is_write in self.referenced_files if is_write}
        read = [str(path) for path, _ in self.referenced_files if path not in written]
        return [
            os.path.normpath(path)
            for path in {*programs, *directories, *metadata_paths, *read}
            if path_lookup.exists(path)
        ]

    def list_discarded_paths(self) -> list[str]:
        """Return the paths that the command deletes or truncates, which needed approval or a rule."""
        parts = (part for part in self.script.parts if part.program != "git" and self.is_destructive(part))
        referenced = (each for part in parts for each in (part, part.parent) if each)
        found = (
            self.path_resolver.resolve_paths(word, part.directories) for part in referenced for word in part.words[1:]
        )
        return [path_lookup.get_real_path(path) for paths in found for path in paths or ()]

    def references_blocked_file(self) -> bool:
        path_classifier = self._rule_set.path_classifier
        roots = list(self._rule_set.path_classifier.additional_directories)
        roots += map(path_classifier.expand_path, self._rule_set.settings.sandbox.writable)
        for path, is_write in self.referenced_files:
            real_path = path_lookup.get_real_path(path)
            private = self.is_in_private_tmp(real_path) or is_within_any(real_path, roots)
            is_outside_private = not private or is_within(real_path, path_classifier.workspace)
            if self.is_protected_path(path, is_write) or self._file_policy.find_restricting_rule("ask", path, is_write):
                return True
            if (
                is_write
                and is_outside_private
                and not path_classifier.is_in_same_checkout(self._run.working_directory, real_path)
            ):
                return True
        return False

    def is_protected_path(self, path: Path, is_write: bool) -> bool:
        protection = self._rule_set.path_classifier.get_protection(path_lookup.get_real_path(path), is_write)
        secret = (
            protection == PathProtection.SECRET
            and self._file_policy.is_hidden(path)
            and not path_lookup.exists(path / "pyvenv.cfg")
        )
        return bool(protection) and (is_write or secret)

    def is_in_private_tmp(self, real_path: str) -> bool:
        """Return whether `real_path` is in the sandbox's private /tmp, not in a mounted part of the host's."""
        paths, top = self._rule_set.path_classifier.paths, get_top_level_entry(real_path)
        mounted_paths = (paths.workspace, paths.home, paths.state)
        related = any(each.is_relative_to(top) or each == Path("/tmp") for each in mounted_paths)
        return not self._sandbox_error and real_path.startswith("/tmp/") and not related

    def runs_inside(self, directory: Path | None) -> bool:
        """Return whether a part of the command may run inside `directory`. None stands for any directory."""
        if directory is None:
            return True
        visited = frozenset({".", *(each for part in self.script.parts for each in part.directories)})
        resolved = self.path_resolver.resolve_directories(visited)
        return resolved is None or any(
            is_within(path, str(directory))
            for each in resolved
            for path in self._rule_set.path_classifier.list_equivalent_paths(path_lookup.get_real_path(each))
        )

    def is_destructive(self, part: CommandPart) -> bool:
        def resolve_paths(word: ShellWord) -> list[Path] | None:
            env = self._agent.session.config.env
            temporary = self._is_sandboxed and is_temporary_path(word, part, self.script, self._run.command, env)
            return (
                [] if temporary and part.program == "rm" else self.path_resolver.resolve_paths(word, part.directories)
            )

        return effects.is_destructive(part, resolve_paths, self._is_disposable_path)

    def discards_in_other_directory(self, part: CommandPart) -> bool:
        return self.path_resolver.resolve_directories(part.directories) != [
            self._run.working_directory
        ] and self.is_destructive(part)

    def uses_checkout_repository(self, part: CommandPart) -> bool:
        if part.program != "git":
            return True
        directories = self.path_resolver.resolve_directories(part.directories)
        global_options = git.split_global_options(part)[0]
        directory_changes = [word.text for before, word in pairwise(global_options) if before.text == "-C"]
        checkout = Path(self._rule_set.path_classifier.get_checkout_root(self._run.working_directory))
        return directories is not None and all(
            is_in_checkout_repository(directory.joinpath(*directory_changes), checkout) for directory in directories
        )

    def get_write_reason(self) -> str:
        script = self.script
        if reason := script.opaque_reason or script.altered_reason:
            return reason
        if part := next(
            (part for part in script.parts if part.role != "wrapper" and not read_only_commands.is_read_only(part)),
            None,
        ):
            return f"it runs {quote_command(part)}"
        written = (each for each in script.redirects if each.is_write)
        target = next(
            (each.target for each in written if self.path_resolver.resolve_paths(each.target, each.directories) != []),
            None,
        )
        return f"it writes {target.source}" if target else ""

    @property
    def _is_sandboxed(self) -> bool:
        return not (self._sandbox_error or self._run.unsandboxed or self.needs_host_access)

    def _is_disposable_path(self, path: Path) -> bool:
        path_classifier, real_path = self._rule_set.path_classifier, path_lookup.get_real_path(path)
        if path.name == ".venv" or path.name == "node_modules":  # in a worktree these are links, and only they go
            real_path = f"{path_lookup.get_real_path(path.parent)}/{path.name}"
        if path_classifier.is_in_same_checkout(self._run.working_directory, real_path):
            return any(
                map(
                    effects.is_generated_name,
                    real_path[len(path_classifier.get_checkout_root(self._run.working_directory)) :].split("/"),
                )
            )
        return self.is_in_private_tmp(real_path) and self._is_sandboxed


def quote_command(part: CommandPart) -> str:
    text = part.source.partition("\n")[0]
    return f"`{text if len(text) <= _MAX_QUOTE_CHARS else text[: _MAX_QUOTE_CHARS - 1] + '…'}`"
