"""Gives a check directory the untracked files that a check may use: dependencies and ignored data.

Any other ignored file may have been generated from older sources, so inputs are recognised by an allowlist.
"""

import glob
import os
import re
import shutil
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from harness_tui.core.checkpoints.build_artifacts import BuildArtifactMatcher
from harness_tui.core.host.local.checks.worktree_files import WorktreeFiles
from harness_tui.core.host.local.files.traversal import walk_files
from harness_tui.core.host.local.git.snapshots import (
    WORKTREES_DIRECTORY,
    WorkingTreeFiles,
)
from harness_tui.core.host.local.worktrees.layout import hide_from_git
from harness_tui.core.host.local.worktrees.provisioning.path_mapper import WorktreePathMapper
from harness_tui.core.host.local.worktrees.provisioning.python import POINTER_FILE_PATTERNS
from harness_tui.core.safety.secrets.names import CONFIGURATION_NAMES, has_secret_name

MAX_DATA_PATHS = 200
_MAX_SMALL_FILES = 200  # of one data directory; a larger one is mounted
_MAX_SMALL_BYTES = 5 * 10**6
_BLOCK_BYTES = 4096
_CODE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".o", ".a", ".so", ".class", ".jar", ".wasm", ".dll", ".beam")
_DATA_PATH_PATTERN = re.compile(
    r"(?i)(^|/)((test|sample|raw)?[-_]?data(sets?)?|fixtures?|samples|corpus|weights|checkpoints|media|uploads|instance)(/|$)"
    r"|\.(db|sqlite3?|duckdb|mmdb|[ct]sv|parquet|jsonl|np[yz]|h5|pth?|onnx|safetensors|gguf)$"
)
_LOCAL_CONFIG_PATTERN = re.compile(
    r".*(local|config|settings|override).*\.(py|[cm]?js|ts|rb|php|json|ya?ml|toml|ini|properties)"
)
_SCRATCH_DIRECTORY_NAMES = ("log", "logs", "tmp", "temp")
_VENDOR_DIRECTORY_NAMES = ("vendor", "bower_components", "Pods")
_PACKAGE_PARENT_PATTERN = re.compile(r"@.*|lib|(python|pypy)[\d.]+t?|site-packages")
_GENERATED_HEADER_PATTERN = re.compile(rb"(?i)generated|do not edit")


@dataclass
class MainCheckoutFiles:
    """Untracked paths of the main checkout, relative to its root."""

    dependencies: list[str] = field(default_factory=list)  # virtual environments and `node_modules`
    small_data: list[str] = field(default_factory=list)
    large_data: list[str] = field(default_factory=list)
    static_inputs: list[str] = field(default_factory=list)  # small vendor directories and links out of the checkout
    empty_directories: list[str] = field(default_factory=list)
    editable_links: list[str] = field(default_factory=list)  # of setuptools' strict editable mode
    state_directories: list[str] = field(default_factory=list)  # holds HARNESS_HOME, where git finds the store
    withheld_paths: list[str] = field(default_factory=list)  # secrets, and all that may be build output

    def list_large_project_data(self) -> list[str]:
        return [path for path in self.large_data if path.rpartition("/")[2] not in _VENDOR_DIRECTORY_NAMES]

    def list_input_paths(self) -> list[str]:
        return [
            *(*self.dependencies, *self.small_data, *self.large_data, *self.static_inputs),
            *(*self.empty_directories, *self.editable_links, *self.state_directories),
        ]


def classify_main_files(
    main_root: Path,
    check_root: Path | None,
    untracked_paths: Sequence[str],
    referenced_paths: Collection[str],
    setup_paths: Collection[str],
    follows_links: bool,
) -> MainCheckoutFiles:
    """Classify the `untracked_paths` of `main_root` whose parent directory is in `check_root`; None selects all.

    Data counts as an input by a conventional name, or if it is in `referenced_paths`, unless it includes code. Those
    in `setup_paths` may include code. With `follows_links`, a link out of the checkout counts as the data there.
    """
    result = MainCheckoutFiles()
    is_build_artifact = BuildArtifactMatcher(main_root)
    check_files = WorkingTreeFiles(check_root) if check_root else None
    for path in sorted((each.rstrip("/") for each in untracked_paths), key=lambda path: path.count("/")):
        source = main_root / path
        parent, _, name = path.rpartition("/")
        if check_files and not check_files.is_directory(parent):
            continue
        if check_root and check_root.is_relative_to(source):
            result.state_directories.append(path)
            continue
        if name in (WORKTREES_DIRECTORY, *CONFIGURATION_NAMES) or (check_files and check_files.stat_path(path)):
            continue
        is_referenced = contains_any(path, referenced_paths)
        is_vendored = name in _VENDOR_DIRECTORY_NAMES
        is_input = is_vendored or is_referenced or bool(_DATA_PATH_PATTERN.search(path))
        is_full = len(result.small_data) + len(result.large_data) >= MAX_DATA_PATHS
        with suppress(OSError):
            if (name == "node_modules" and source.is_dir()) or (source / "pyvenv.cfg").is_file():
                result.dependencies.append(path)
            elif not is_vendored and is_build_artifact(path, source.is_dir()):
                result.editable_links += (f"{path}/{each.name}" for each in source.glob("__editable__*"))
                result.withheld_paths += [path] if name in ("build", "dist", "target") else []
            elif not is_referenced and (is_full or has_secret_name(name)):
                result.withheld_paths.append(path)
            elif is_input and source.is_symlink() and _is_external_link(source, main_root, check_root or main_root):
                (result.large_data if follows_links else result.static_inputs).append(path)
            else:
                files = list(islice(walk_files(source), _MAX_SMALL_FILES + 1))
                is_data = is_input and (contains_any(path, setup_paths) or not any(map(_is_code, files)))
                if not files or (name in _SCRATCH_DIRECTORY_NAMES and source.is_dir() and not is_data):
                    result.empty_directories.append(path)
                    result.withheld_paths += [path] if files else []
                elif not (is_vendored or is_data or _is_local_config(source)):
                    result.withheld_paths.append(path)
                elif len(files) <= _MAX_SMALL_FILES and sum(file.lstat().st_size for file in files) <= _MAX_SMALL_BYTES:
                    (result.static_inputs if is_vendored else result.small_data).append(path)
                else:
                    result.large_data.append(path)
    return result


def contains_any(path: str, other_paths: Iterable[str]) -> bool:
    """Return whether `path` is one of `other_paths`, or a directory above one."""
    return any(f"{each}/".startswith(f"{path}/") for each in other_paths)


def select_by_size(root: Path, paths: Iterable[str], max_bytes: int) -> list[str]:
    """Return those of `paths`, in order, whose files fit into `max_bytes` together."""
    selected = []
    for path in paths:
        size = 0
        with suppress(OSError):
            for file in walk_files((root / path).resolve()):
                if (size := size + max(file.lstat().st_size, _BLOCK_BYTES)) > max_bytes:
                    break
            else:
                selected.append(path)
                max_bytes -= size
    return selected


def copy_worktree_files(worktree: WorktreeFiles, check_root: Path, skipped_paths: Collection[str]) -> None:
    """Copy the included files of `worktree`, except `skipped_paths`, and redirect their references to the worktree."""
    mapper, sources = WorktreePathMapper(worktree.root, check_root), WorkingTreeFiles(worktree.root)
    omitted = {worktree.root / path for path in (*worktree.excluded_paths, *skipped_paths)}

    def copy_entry(source: Path, target: Path) -> None:
        if source in omitted or target.is_symlink() or target.is_file():
            return
        with suppress(FileNotFoundError):  # a background job has deleted it
            if source.is_symlink():
                destination = Path(os.path.normpath(source.parent / source.readlink()))
                is_internal = destination.is_relative_to(worktree.root)
                target.symlink_to(os.path.relpath(destination, source.parent) if is_internal else destination)
            elif source.is_dir():
                target.mkdir(exist_ok=True)
                for entry in source.iterdir():
                    copy_entry(entry, target / entry.name)
            elif source.is_file():
                shutil.copy2(source, target)
                if may_contain_paths(source) and b"\0" not in (content := source.read_bytes()):
                    target.chmod(target.stat().st_mode | 0o200)
                    target.write_bytes(mapper.rewrite_paths(content))

    for path in filter(sources.stat_path, sorted(worktree.included_paths)):
        parent = (check_root / path).parent
        if parent.resolve() == parent:
            with suppress(FileExistsError, NotADirectoryError):  # the tree has a file of that name
                parent.mkdir(parents=True, exist_ok=True)
                copy_entry(worktree.root / path, check_root / path)


def materialize_dependency(main_root: Path, check_root: Path, path: str) -> None:
    """Give the dependency directory `path` of `check_root` copies of the packages that it shares with `main_root`."""
    mapper = WorktreePathMapper(main_root, check_root)

    def fill_directory(source: Path, target: Path) -> None:
        for entry in source.iterdir():
            copy = target / entry.name
            if copy.is_symlink() and copy.readlink().is_relative_to(main_root / path):
                copy.unlink()
            if _PACKAGE_PARENT_PATTERN.fullmatch(entry.name) and copy.is_dir() and not copy.is_symlink():
                fill_directory(entry, copy)
            else:
                mapper.copy_path(entry, copy)

    if not (check_root / path).is_symlink():
        fill_directory(main_root / path, check_root / path)


def create_mount_point(source: Path, target: Path) -> None:
    """Create `target` with the type of `source`. For a virtual environment, also copy its `pyvenv.cfg`."""
    if not source.is_dir():
        target.touch()
        return
    target.mkdir(exist_ok=True)
    hide_from_git(target)
    if (source / "pyvenv.cfg").is_file():
        shutil.copyfile(source / "pyvenv.cfg", target / "pyvenv.cfg")


def may_contain_paths(file: Path) -> bool:
    patterns = (*POINTER_FILE_PATTERNS, "direct_url.json")
    return file.parent.name in ("bin", ".bin") or any(fnmatch(file.name, pattern) for pattern in patterns)


def _is_external_link(path: Path, main_root: Path, check_root: Path) -> bool:
    target = path.resolve()
    overlaps = target.is_relative_to(main_root) or main_root.is_relative_to(target) or check_root.is_relative_to(target)
    return not overlaps and (target.is_dir() or target.is_file())


def _is_local_config(file: Path) -> bool:
    """Return whether `file` is named as configuration, with no generator's header and no source file beside it."""
    if not (_LOCAL_CONFIG_PATTERN.fullmatch(file.name) and file.is_file()):
        return False
    has_source = file.suffix.endswith("js") and any(file.parent.glob(f"{glob.escape(file.stem)}.*ts"))
    with file.open("rb") as stream:
        return not has_source and not _GENERATED_HEADER_PATTERN.search(stream.read(500))


def _is_code(file: Path) -> bool:
    if file.is_symlink():
        return False
    return file.name.endswith(_CODE_SUFFIXES) or (not file.suffix and os.access(file, os.X_OK))
