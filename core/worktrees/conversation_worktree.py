"""A git worktree and branch of the user's repository for a whole conversation. Only the user removes it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from harness_tui.core.errors import SettingsError
from harness_tui.core.host.local.git.client import Git, GitError, Repository
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.local.worktrees.layout import RESOLUTION_BARRIER_NAME, hide_from_git
from harness_tui.core.host.local.worktrees.provisioning.provision import build_env_overrides, provision_tree
from harness_tui.core.locks import InterprocessLock
from harness_tui.core.safety.permissions.path_classifier import find_hook_scripts
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.paths import Paths, write_origin
from harness_tui.core.worktrees.workspace_snapshots import build_matching_arguments

_NAME_PATTERN = re.compile(r"\w[\w./-]{0,59}")


class ConversationWorktree(Struct, frozen=True):
    name: str  # also of the branch that it started on
    root: Path
    workspace: Path  # the counterpart of the directory of the launch
    notice: str


class _Registration(Struct, frozen=True):
    root: Path
    branch: str
    is_incomplete: bool


async def open_worktree(config: Config, name: str, base: str | None, may_create: bool) -> ConversationWorktree:
    """Return the worktree `name` of the checkout of `config`, with its dependencies. A new branch starts at `base`.

    Raises `SettingsError` outside a repository, or if `name` or `base` cannot be used.
    """
    if origin := config.paths.origin:
        config = Config.load(origin.paths.workspace, config.process_env, config.flags)
    executor = Executor(config)
    try:
        paths = config.paths
        if not (repository := await Repository.find(executor, paths.workspace, paths.home)):
            raise SettingsError(f"--worktree needs a project's git repository, and {paths.workspace} is not in one.")
        paths.create_directories()
        async with InterprocessLock(paths.project / "locks/conversation-worktrees.lock"):
            return await _WorktreeOpener(config, Git(executor, repository.root), repository, name).open(
                base, may_create
            )
    finally:
        await executor.close()


def build_worktree_environment(paths: Paths, env: Mapping[str, str]) -> dict[str, str]:
    """Return the changes to `env` that lead commands to the worktree's code, and away from the main checkout's."""
    origin = paths.origin
    return build_env_overrides(origin.root, origin.worktree_root, paths.workspace, env) if origin else {}


class _WorktreeOpener:
    """The worktree is beside the checkout. Inside it, tools would find the checkout's files in parent directories."""

    def __init__(self, config: Config, git: Git, repository: Repository, name: str) -> None:
        self._config = config
        self._git = git
        self._repository = repository
        self._name = name
        self._root = Path(os.path.realpath(f"{repository.root}.worktrees"), name.replace("/", "+"))

    async def open(self, base: str | None, may_create: bool) -> ConversationWorktree:
        name, root, main_root = self._name, self._root, self._repository.root
        await self._validate_name()
        base_commit = await self._resolve_base(base) if base is not None else ""
        registrations = await self._list_registrations()
        registration = next((each for each in registrations if each.root == root), None)
        notice = ""
        if registration and (root / ".git").exists():
            if registration.is_incomplete:
                raise SettingsError(
                    f"Creating {root} was interrupted; run `git worktree remove -f -f {root}` and retry."
                )
            if base_commit and not await self._is_ancestor(base_commit, "HEAD", root):
                notice = f"The worktree {name} already exists, so --base {base} has no effect."
        elif may_create or registration:
            await self._create_worktree(registrations, base, base_commit)
        else:
            raise SettingsError(f"There is no worktree named {name}; `harness-tui --worktree {name}` creates it.")
        write_origin(root, name, main_root)
        workspace = root / self._repository.prefix
        workspace.mkdir(parents=True, exist_ok=True)
        await self._provision_files()
        return ConversationWorktree(name, root, workspace, notice)

    async def _validate_name(self) -> None:
        name = self._name
        is_valid = _NAME_PATTERN.fullmatch(name) and name not in ("HEAD", RESOLUTION_BARRIER_NAME)
        if (
            not is_valid
            or (await self._git.run("check-ref-format", f"refs/heads/{name}", ok_exit_codes=(0, 1))).exit_code
        ):
            raise SettingsError(
                f"{name[:80]!r} cannot name a worktree: use a branch name of up to 60 letters, digits and `_-./`."
            )

    async def _resolve_base(self, base: str) -> str:
        is_option = base.startswith("-") or not base.strip()
        arguments = ("rev-parse", "-q", "--verify", f"{base}^{{commit}}")
        if is_option or not (commit := await self._git.read_output(*arguments, ok_exit_codes=(0, 1, 128))):
            raise SettingsError(f"--base {base!r} is not a branch, tag or commit of this repository.")
        return commit

    async def _is_ancestor(self, commit: str, revision: str, directory: Path) -> bool:
        git = Git(self._git.executor, directory)
        return not (await git.run("merge-base", "--is-ancestor", commit, revision, ok_exit_codes=(0, 1))).exit_code

    async def _list_registrations(self) -> list[_Registration]:
        blocks = (await self._git.read_output("worktree", "list", "--porcelain")).strip().split("\n\n")
        entries = [dict(line.partition(" ")[::2] for line in block.split("\n")) for block in blocks]
        return [
            _Registration(Path(each["worktree"]), each.get("branch", ""), each.get("locked") == "initializing")
            for each in entries
            if "worktree" in each
        ]

    async def _create_worktree(self, registrations: list[_Registration], base: str | None, base_commit: str) -> None:
        name, root, ref = self._name, self._root, f"refs/heads/{self._name}"
        if other := next((each for each in registrations if each.branch == ref and each.root != root), None):
            raise SettingsError(f"The branch {name} is checked out in {other.root}; choose another --worktree name.")
        if os.path.lexists(root) and (not root.is_dir() or any(root.iterdir())):
            raise SettingsError(
                f"{root} exists and is not a worktree of this repository; move it, or use another name."
            )
        if await self._git.resolve_object(ref):
            if base_commit and not await self._is_ancestor(base_commit, ref, self._git.root):
                raise SettingsError(f"The branch {name} exists and does not contain {base}; omit --base to use it.")
            arguments: tuple[str, ...] = ("--force", str(root), name)  # a deleted directory may still be registered
        elif commit := base_commit or await self._git.resolve_object("HEAD"):
            arguments = ("--force", "--no-track", "-b", name, str(root), commit)
        else:
            raise SettingsError("--worktree needs a commit to start from, and this repository has none.")
        root.parent.mkdir(exist_ok=True)
        hide_from_git(root.parent)  # the parent directory may be in another repository
        try:
            await self._git.run("worktree", "add", "--quiet", *arguments)
        except GitError as error:
            raise SettingsError(f"The worktree {name} was not created: {error}") from None

    async def _provision_files(self) -> None:
        """Add whichever dependencies, copied files and untracked hook scripts the worktree lacks."""
        config, git, root = self._config, self._git, self._root
        untracked_paths = await git.read_fields("ls-files", "-z", "--others", "--directory")
        patterns = config.settings.worktrees.copy
        copy_paths = (
            await git.read_fields(*build_matching_arguments(patterns, self._repository.prefix)) if patterns else []
        )
        await provision_tree(git.root, root, copy_paths, config.process_env, untracked_paths)
        for script in _list_hook_scripts(config, git.root):
            if (
                not os.path.lexists(link := root / script.relative_to(git.root))
                and link.parent.resolve() == link.parent
            ):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(script)


def _list_hook_scripts(config: Config, root: Path) -> list[Path]:
    """Return the files under `root` that hooks run. A hook whose script is missing would block nothing."""
    paths = config.paths
    scripts = (
        Path(os.path.normpath(paths.expand_path(script, directory)))
        for layer in config.all_layers
        for script in find_hook_scripts(layer.data.get("hooks"))
        for directory in config.directories.project
    )
    return [script for script in scripts if script.is_relative_to(root) and script.is_file()]
