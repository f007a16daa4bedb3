"""The locations of configuration, state and project data."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.durable import write_file_atomically
from harness_tui.core.errors import SettingsError
from harness_tui.core.projects.identity import read_identity, read_remote_names
from harness_tui.core.projects.registry import WorkspaceRecord, find_data_directory, read_record, write_record

_ORIGIN_FILE_NAME = "harness-origin"  # in the git directory of a conversation's worktree


class WorktreeOrigin(Struct, frozen=True):
    """The checkout from which `--worktree` made this one. Its configuration applies here too."""

    name: str
    root: Path
    worktree_root: Path
    paths: "Paths"  # of the workspace's counterpart there

    def find_counterpart(self, path: Path) -> Path | None:
        """Return the other checkout's path for `path`, or None if it is in neither."""
        for source, target in ((self.worktree_root, self.root), (self.root, self.worktree_root)):
            if path.is_relative_to(source):
                return target / path.relative_to(source)
        return None


class Paths(Struct, frozen=True):
    workspace: Path  # the directory that the app was launched in, resolved
    home: Path  # the user's home directory
    config: Path  # the user's settings.yaml, keys and skills
    state: Path  # every project's data
    project: Path  # this project's data
    origin: WorktreeOrigin | None = None

    @classmethod
    def find(cls, workspace: Path, env: Mapping[str, str]) -> "Paths":
        """Locate the directories for `workspace`. If it was moved, record its new path first."""
        workspace = workspace.resolve()
        if harness_home := env.get("HARNESS_HOME"):
            config = state = Path(harness_home).expanduser().resolve()
        else:
            import platformdirs

            config = platformdirs.user_config_path("harness-tui").resolve()
            state = platformdirs.user_state_path("harness-tui").resolve()
        home = Path(env.get("HOME") or Path.home()).resolve()
        project = find_data_directory(state / "projects", _describe_workspace(workspace), home)
        paths = cls(workspace, home, config, state, project, _find_origin(workspace, env))
        if (record := read_record(project)) and record.path != str(workspace):
            paths._record_move(record)
        return paths

    def _record_move(self, record: WorkspaceRecord) -> None:
        """Personal settings are rewritten before anything loads them, since a deny rule may name the old path."""
        from harness_tui.core.projects.relocation import PathRewriter
        from harness_tui.core.settings.files import read_mapping, update_yaml

        rewriter = PathRewriter([record.path], self.workspace, self.home)
        previous_paths = (*record.previous_paths, record.path)
        settings = read_mapping(self.personal_settings_file)
        try:
            if (rewritten := rewriter.rewrite_value(settings)) != settings:
                update_yaml(self.personal_settings_file, lambda data: data.update(rewritten))
            write_record(self.project, replace(record, path=str(self.workspace), previous_paths=previous_paths))
        except OSError as error:
            raise SettingsError(
                f"The project moved from {record.path}, and {self.project} cannot be updated: {error.strerror}."
            ) from None

    def list_counterparts(self, path: Path) -> list[Path]:
        """Return the path for `path` in the other checkout, if this is a conversation's worktree and it has one."""
        counterpart = self.origin and self.origin.find_counterpart(path)
        return [counterpart] if counterpart else []

    @property
    def user_settings_file(self) -> Path:
        return self.config / "settings.yaml"

    @property
    def personal_settings_file(self) -> Path:
        """The user's settings for this project, stored outside the repository."""
        return self.project / "settings.yaml"

    @property
    def keys_file(self) -> Path:
        return self.config / "keys.env"

    @property
    def cluster_credentials_file(self) -> Path:
        """The TLS key and certificate. Whoever reads it can run unsandboxed commands on every member of the cluster."""
        return self.config / "cluster.pem"

    @property
    def database(self) -> Path:
        return self.project / "harness.db"

    @property
    def output_directory(self) -> Path:
        """Truncated tool output and job logs, in one directory per session. Agents may always read it."""
        return self.project / "output"

    @property
    def git_store(self) -> Path:
        """The private git directory that holds the objects and refs of task worktrees and landings."""
        return self.project / "git/store"

    @property
    def socket_directory(self) -> Path:
        """The sockets of live sessions and preloaders. Whoever can connect to one can run unsandboxed commands."""
        return self.state / "run"

    @property
    def log_directory(self) -> Path:
        return self.project / "logs"

    @property
    def workspace_contains_home(self) -> bool:
        """Whether the workspace is or contains the home directory, and so is not treated as a project."""
        return f"{self.home}/".startswith(f"{str(self.workspace).rstrip('/')}/")  # `is_relative_to` is slow

    def expand_path(self, raw_path: str, directory: Path) -> Path:
        """Return `raw_path` as an absolute path, with `~` expanded and relative to `directory`."""
        return self.home / raw_path[2:] if raw_path == "~" or raw_path.startswith("~/") else directory / raw_path

    def format_path(self, path: Path) -> str:
        """Return `path` for display, relative to the workspace or the home directory where possible."""
        if path.is_relative_to(self.workspace):
            return str(path.relative_to(self.workspace))
        return f"~/{path.relative_to(self.home)}" if path.is_relative_to(self.home) else str(path)

    def create_directories(self) -> None:
        """Create the data directories, accessible only to the user, since conversations are private."""
        self.project.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.project.mkdir(exist_ok=True, mode=0o700)
        if self.workspace.is_dir():
            record = read_record(self.project)
            previous_paths = record.previous_paths if record else ()
            write_record(self.project, replace(_describe_workspace(self.workspace), previous_paths=previous_paths))


def _describe_workspace(workspace: Path) -> WorkspaceRecord:
    root = find_repository_root(workspace)
    return WorkspaceRecord(str(workspace), read_identity(workspace), read_remote_names(root) if root else ())


def write_origin(worktree_root: Path, name: str, origin_root: Path) -> None:
    """Record that `--worktree name` made `worktree_root` from the checkout `origin_root`."""
    content = os.fsencode(f"{name}\n{origin_root}")
    write_file_atomically(read_git_directory(worktree_root) / _ORIGIN_FILE_NAME, content)


def _find_origin(workspace: Path, env: Mapping[str, str]) -> WorktreeOrigin | None:
    """The record counts only inside the origin's own git directory, which no unpacked archive can write to."""
    if not (root := find_repository_root(workspace)) or (git_directory := read_git_directory(root)) == root / ".git":
        return None
    try:
        name, _, origin_text = os.fsdecode((git_directory / _ORIGIN_FILE_NAME).read_bytes()).partition("\n")
    except OSError:
        return None
    origin_root = Path(origin_text)
    origin_git_directory = read_git_directory(origin_root)
    is_same_repository = git_directory.parent in (origin_git_directory / "worktrees", origin_git_directory.parent)
    if not is_same_repository or (origin_git_directory / _ORIGIN_FILE_NAME).exists():
        return None
    return WorktreeOrigin(name, origin_root, root, Paths.find(origin_root / workspace.relative_to(root), env))


def read_git_directory(root: Path) -> Path:
    """Return the git directory of the working tree `root`, following a `.git` file."""
    try:
        return resolve_symlinks(root / os.fsdecode((root / ".git").read_bytes()).removeprefix("gitdir:").strip())
    except (OSError, ValueError):
        return root / ".git"


def resolve_symlinks(path: Path) -> Path:
    """Return the real path of `path`. Unlike `Path.resolve` in Python 3.11, it does not raise on a link loop."""
    return Path(os.path.realpath(path))


def find_repository_root(directory: Path) -> Path | None:
    """Return `directory` or its nearest parent that has a `.git`. It uses strings, which are faster than `Path`."""
    path = str(directory)
    while not os.access(f"{path}/.git", os.F_OK):
        if path == (parent := os.path.dirname(path) or "."):  # noqa: PTH120
            return None
        path = parent
    return Path(path)


def get_current_directory() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise SettingsError("The current directory no longer exists; change to one that does.") from None
