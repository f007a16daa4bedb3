"""Derives from the changes between two trees which installs they call for."""

import json
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from msgspec import Struct

from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.trees import diff_trees, read_blob
from harness_tui.core.host.worktrees import TreeChange

_NODE_COMMANDS_BY_LOCK_FILE = {
    "pnpm-lock.yaml": ("pnpm install", "pnpm install --frozen-lockfile"),
    "yarn.lock": ("yarn install", "yarn install --frozen-lockfile"),
    "bun.lock": ("bun install", "bun install --frozen-lockfile"),
    "bun.lockb": ("bun install", "bun install --frozen-lockfile"),
    "package-lock.json": ("npm install", "npm install --no-save --no-audit --no-fund"),
}
_NODE_SECTIONS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_NODE_NAMES = ("package.json", *_NODE_COMMANDS_BY_LOCK_FILE)
_PYTHON_PATH_PATTERN = re.compile(r"(^|/)(pyproject\.toml|uv\.lock|[\w.-]*requirements[\w.-]*(/[\w.-]+)?\.txt)$")
_SAMPLE_DIRECTORY_PATTERN = re.compile(r"(?i)(^|/)_*(tests?|testdata|fixtures?|examples?|templates?|docs?)_*(/|$)")
_ENVIRONMENT_NAMES = (".venv", "venv", "env")


class Install(Struct, frozen=True):
    directory: str  # where it runs, relative to the repository's root; empty for the root
    target_name: str  # `node_modules`, or a virtual environment in `directory`
    checkout_command: str  # as the user would type it
    tree_command: str  # for a worktree or a check, where it must change no tracked file

    @property
    def target_path(self) -> str:
        return posixpath.join(self.directory, self.target_name)


def is_manifest_path(path: str) -> bool:
    return posixpath.basename(path) in _NODE_NAMES or bool(_PYTHON_PATH_PATTERN.search(path))


RequirementsByInstall = dict[Install, list[tuple[str, str]]]
"""Each requirement is the path of its manifest and an entry of `parse_requirements`."""


async def list_required_installs(git: Git, main_root: Path, old_tree: str, new_tree: str) -> RequirementsByInstall:
    """Return the installs that provide what `new_tree` requires beyond `old_tree`.

    Go and Cargo need none, since they download during a build.
    """
    installs: RequirementsByInstall = {}
    for change in await diff_trees(git, old_tree, new_tree):
        if not change.new_version or not is_manifest_path(change.path):
            continue
        if added_requirements := await _list_added_requirements(git, change):
            is_node = posixpath.basename(change.path) in _NODE_NAMES
            install = (
                _plan_node_install(main_root, change.path)
                if is_node
                else _plan_python_install(main_root, change.path, added_requirements)
            )
            if install:
                installs.setdefault(install, []).extend((change.path, each) for each in added_requirements)
    return installs


async def _list_added_requirements(git: Git, change: TreeChange) -> list[str]:
    old_content, new_content = [await read_blob(git, each) for each in (change.old_version, change.new_version)]
    name = posixpath.basename(change.path)
    return sorted(parse_requirements(name, new_content) - parse_requirements(name, old_content))


def parse_requirements(file_name: str, content: bytes) -> set[str]:
    """Return one string for each requirement, or for each line of another tool's lock file. Invalid files have none."""
    with suppress(ValueError, AttributeError, TypeError, RecursionError):
        text = content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")
        if file_name == "package.json":
            manifest = json.loads(text)
            return {f"{name}@{spec}" for key in _NODE_SECTIONS for name, spec in (manifest.get(key) or {}).items()}
        if file_name == "package-lock.json":
            packages = json.loads(text).get("packages", {}).items()
            return {f"{path}@{entry.get('version')}" for path, entry in packages if "node_modules/" in path}
        if file_name == "pyproject.toml":
            document = tomllib.loads(text)
            project = document.get("project", {})
            groups = (project.get("optional-dependencies", {}), document.get("dependency-groups", {}))
            lists = [project.get("dependencies", []), *(each for group in groups for each in group.values())]
            return {each.strip() for entries in lists for each in entries if isinstance(each, str)}
        return {line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")}
    return set()


def _list_ancestors(path: str) -> Iterator[str]:
    return ("" if each == PurePosixPath() else str(each) for each in PurePosixPath(path).parents)


def _plan_node_install(main_root: Path, path: str) -> Install | None:
    """Install at the nearest lock file, which is the root of a workspace, or else beside the manifest."""
    own_directory = posixpath.dirname(path)
    has_modules = (main_root / own_directory / "node_modules").is_dir()
    if _SAMPLE_DIRECTORY_PATTERN.search(own_directory) and not has_modules:
        return None
    for directory in _list_ancestors(path):
        for lock_name, commands in _NODE_COMMANDS_BY_LOCK_FILE.items():
            if (main_root / directory / lock_name).is_file():
                return Install(directory, "node_modules", *commands)
    return Install(own_directory, "node_modules", *_NODE_COMMANDS_BY_LOCK_FILE["package-lock.json"])


def _plan_python_install(main_root: Path, path: str, added_requirements: Sequence[str]) -> Install | None:
    """Install into the nearest virtual environment of the project. One outside it is not ours to change."""
    for directory in _list_ancestors(path):
        root = main_root / directory
        if not (name := next((each for each in _ENVIRONMENT_NAMES if (root / each / "pyvenv.cfg").is_file()), "")):
            if _SAMPLE_DIRECTORY_PATTERN.search(posixpath.basename(directory)):
                return None
            continue
        if path.endswith(".txt"):
            arguments = ["-r", posixpath.relpath(f"/{path}", f"/{directory}")]
        elif (root / "uv.lock").is_file() and name == ".venv":
            return Install(directory, name, "uv sync --inexact", "uv sync --inexact --frozen --no-install-workspace")
        elif path.endswith(".lock") or not (arguments := [each for each in added_requirements if each[:1].isalnum()]):
            return None
        has_pip = (root / name / "bin/pip").exists()
        program = f"{name}/bin/python -m pip install" if has_pip else f"uv pip install --python {name}"
        command = f"{program} {shlex.join(arguments)}"
        return Install(directory, name, command, command)
    return None
