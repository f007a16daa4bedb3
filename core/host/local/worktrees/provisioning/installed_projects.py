"""Keeps Python from importing an outdated copy of the project, such as one installed with `pip install .`."""

import csv
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from harness_tui.core.host.local.worktrees.provisioning import python
from harness_tui.core.host.local.worktrees.provisioning.path_mapper import WorktreePathMapper

_SOURCE_DIRECTORIES = ("src", "", "lib", "python")

# A package that takes precedence over the installed one, and replaces itself by any other installation.
_GUARD_TEMPLATE = """\
import importlib.machinery, importlib.util, os, sys

def _find_specs(parent):
    for entry in sys.modules[parent].__path__ if parent else sys.path:
        yield importlib.machinery.PathFinder.find_spec(__name__, [entry])
    for finder in sys.meta_path:
        yield finder.find_spec(__name__, None)

for _spec in _find_specs(__name__.rpartition(".")[0]):
    if _spec and _spec.has_location and not os.path.samefile(_spec.origin, __file__):
        if os.stat(_spec.origin).st_mtime_ns != {mtime_ns}:
            sys.modules[__name__] = importlib.util.module_from_spec(_spec)
            _spec.loader.exec_module(sys.modules[__name__])
            break
else:
    raise ImportError(
        "The installed copy of " + __name__ + " was not built from these sources. "
        "Install it first, as with `pip install --no-build-isolation .`."
    )
"""

# Appended to `sitecustomize.py`, which Python imports after the `.pth` files that install a redirecting finder.
_FINDER_GUARD_TEMPLATE = """\
import os, sys

class _StaleModuleGuard:
    def find_spec(self, name, path=None, target=None):
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if name == {name!r} else ():
            if spec := finder.find_spec(name, path):
                if spec.has_location and os.stat(spec.origin).st_mtime_ns == {mtime_ns}:
                    raise ImportError(name + " was not built from these sources. Install the project first.")
                return spec

sys.meta_path.insert(0, _StaleModuleGuard())
"""


@dataclass(frozen=True)
class InstalledPackage:
    """A top-level package or module that was installed from the checkout as a copy."""

    name: str  # with dots below a namespace package
    origin: Path  # its installed `__init__.py`, or its only file
    source: Path | None  # the directory or file in the worktree that it was copied from, if that is known
    compiled_files: tuple[Path, ...]
    is_fully_compiled: bool  # apart from an `__init__.py`, which maturin generates
    is_redirected: bool  # by an import finder that precedes `sys.path`

    def link_sources(self, worktree_root: Path) -> list[Path]:
        """Make the worktree's sources importable, with copies of the compiled files, and return those copies."""
        assert self.source
        python.link_import(worktree_root, self.name, self.source)
        copies = []
        for file in self.compiled_files:
            copy = self.source / file.relative_to(self.origin.parent)
            if (
                not (copy.is_symlink() or copy.exists())
                and copy.parent.is_dir()
                and copy.parent.resolve() == copy.parent
            ):
                copies.append(Path(shutil.copy2(file, copy)))
        return copies

    def block_import(self, worktree_root: Path) -> None:
        """Make the import fail until the package is installed again."""
        if self.is_redirected:
            with python.create_module_path(worktree_root, "sitecustomize", ".py").open("a") as file:
                file.write(_FINDER_GUARD_TEMPLATE.format(name=self.name, mtime_ns=self.origin.stat().st_mtime_ns))
            return
        directory = python.create_module_path(worktree_root, self.name)
        with suppress(FileExistsError):  # another environment has it too
            directory.mkdir()
            (directory / "__init__.py").write_text(_GUARD_TEMPLATE.format(mtime_ns=self.origin.stat().st_mtime_ns))


def list_installed_packages(path_mapper: WorktreePathMapper, environments: Iterable[Path]) -> list[InstalledPackage]:
    """Return the packages of `environments` that were installed from the main checkout or the worktree."""
    packages: list[InstalledPackage] = []
    for site in (site for environment in environments for site in python.list_site_packages(environment)):
        for metadata_file in site.glob("*/direct_url.json"):
            with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                metadata = json.loads(metadata_file.read_bytes())
                if project := _find_project(path_mapper, metadata["url"]):
                    rows = csv.reader(metadata_file.with_name("RECORD").read_text().splitlines())
                    is_editable = metadata.get("dir_info", {}).get("editable")
                    found = _list_packages(site, [PurePosixPath(row[0]) for row in rows if row], project)
                    packages += (each for each in found if each.compiled_files or not is_editable)
    return packages


def _find_project(path_mapper: WorktreePathMapper, url: str) -> Path | None:
    """Return the worktree's directory of the project at `url`. An archive outside `dist/` is a dependency."""
    if not url.startswith("file://"):
        return None
    path = Path(unquote(url.removeprefix("file://")))
    source = path if path.is_relative_to(path_mapper.worktree_root) else path_mapper.map_path(path)
    if source and source.suffix in (".whl", ".gz", ".zip"):
        return source.parent.parent if source.parent.name == "dist" else None
    return source if source and source.is_dir() else None


def _list_packages(site: Path, files: list[PurePosixPath], project: Path) -> Iterator[InstalledPackage]:
    modules = [
        file for file in files if file.suffix in (".py", ".so") and file.parts[0].partition(".")[0].isidentifier()
    ]
    is_redirected = any(map(python.is_redirect_file, files))
    package_directories = {file.parent for file in modules if file.name.partition(".")[0] == "__init__"}
    files_by_top: dict[PurePosixPath, list[PurePosixPath]] = {}
    for file in modules:
        top = next((each for each in reversed(file.parents) if each in package_directories), file)
        files_by_top.setdefault(top, []).append(file)
    for top, members in files_by_top.items():
        name = ".".join((*top.parent.parts, top.name.partition(".")[0]))
        if not all(part.isidentifier() for part in top.parent.parts):  # such as the libraries in `NAME.libs`
            continue
        initializers = (each for each in members if each.parent == top and each.name.startswith("__init__."))
        origin = max(initializers, key=lambda each: each.suffix, default=top)  # Python prefers `.so` to `.py`
        source = next(filter(Path.exists, (project / parent / top for parent in _SOURCE_DIRECTORIES)), None)
        compiled_files = tuple(site / each for each in members if each.suffix == ".so")
        is_fully_compiled = bool(compiled_files) and all(each.suffix == ".so" or each == origin for each in members)
        source = None if top.suffix == ".so" else source
        yield InstalledPackage(name, site / origin, source, compiled_files, is_fully_compiled, is_redirected)
