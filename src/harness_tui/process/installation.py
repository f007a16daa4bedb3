"""Keeps a running process on one version while its installation is upgraded, although it imports modules on use."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import NamedTuple

from harness_tui.core.errors import HarnessError

_PACKAGE = "harness_tui"
_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))
_SNAPSHOT_DELAY_SECONDS = 3


class InstallationChangedError(HarnessError):
    code = "unavailable"

    def __init__(self, module_name: str) -> None:
        super().__init__(
            f"{module_name} was upgraded while this session was running, so it cannot be loaded. "
            "Quit, and run `harness-tui --continue`."
        )


class _SavedModule(NamedTuple):
    path: str
    signature: tuple[int, ...]
    offset: int
    size_bytes: int


class PinnedInstallation:
    """An import finder. Our own modules come from a snapshot once they have changed on disk. A dependency is too large
    to copy, so an import from one whose version has changed raises `InstallationChangedError`."""

    def __init__(self) -> None:
        self._started_at = time.time()
        self._site_directories = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
        self._site_signatures = list(map(_read_signature, self._site_directories))
        self._distributions = self._list_distributions()
        self._saved_modules: dict[str, _SavedModule] | None = None
        self._snapshot_fd = -1
        self._snapshot_started = threading.Lock()

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def take_snapshot_after(self, delay_seconds: float) -> None:
        timer = threading.Timer(delay_seconds, self.take_snapshot)
        timer.daemon = True
        timer.start()

    def take_snapshot(self) -> None:
        """Copy our sources to an unnamed file, once. Until then, a changed module is refused like a dependency."""
        if not self._snapshot_started.acquire(blocking=False):
            return
        import tempfile

        saved_modules = {}
        try:
            with tempfile.TemporaryFile() as snapshot:
                for name, path in _iter_modules(_PACKAGE, _PACKAGE_DIRECTORY):
                    with open(path, "rb", buffering=0) as file:
                        source = file.read()
                    if self._has_changed_since_start(path):
                        return
                    saved_modules[name] = _SavedModule(path, _read_signature(path), snapshot.tell(), len(source))
                    snapshot.write(source)
                self._snapshot_fd = os.dup(snapshot.fileno())
        except OSError:
            return
        self._saved_modules = saved_modules

    def is_current(self) -> bool:
        """Return whether a new process would import the same code. Needs the snapshot."""
        return (
            self._saved_modules is not None
            and not self._have_site_directories_changed()
            and all(_read_signature(module.path) == module.signature for module in self._saved_modules.values())
        )

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package != _PACKAGE:
            if package not in sys.stdlib_module_names and self._is_dependency_upgraded(package):
                raise InstallationChangedError(name)
            return None
        if self._saved_modules is None:
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin and self._has_changed_since_start(spec.origin):
                raise InstallationChangedError(name)
            return spec
        if not (module := self._saved_modules.get(name)):
            return None
        is_unchanged = _read_signature(module.path) == module.signature
        source = None if is_unchanged else os.pread(self._snapshot_fd, module.size_bytes, module.offset)
        loader = SourceFileLoader(name, module.path) if source is None else _SnapshotLoader(name, module.path, source)
        spec = ModuleSpec(name, loader, origin=module.path)
        spec.has_location = True
        if module.path.endswith("/__init__.py"):
            spec.submodule_search_locations = [os.path.dirname(module.path)]
        return spec

    def _has_changed_since_start(self, path: str) -> bool:
        """A time in the future comes from another clock, such as a file server's."""
        return self._started_at < os.stat(path).st_ctime <= time.time()

    def _have_site_directories_changed(self) -> bool:
        return list(map(_read_signature, self._site_directories)) != self._site_signatures

    def _list_distributions(self) -> set[str]:
        """Return the metadata directories, whose names contain the versions."""
        directories = filter(os.path.isdir, self._site_directories)
        return {f"{each}/{name}" for each in directories for name in os.listdir(each) if name.endswith(".dist-info")}

    def _is_dependency_upgraded(self, package: str) -> bool:
        if not self._have_site_directories_changed():
            return False
        known_names = {directory.rpartition("-")[0].rpartition("-")[0] for directory in self._distributions}
        for directory in self._list_distributions() - self._distributions:
            if directory.rpartition("-")[0].rpartition("-")[0] in known_names and os.path.isfile(f"{directory}/RECORD"):
                with open(f"{directory}/RECORD", encoding="utf-8", errors="replace") as record:
                    if any(line.startswith((f"{package}/", f"{package}.")) for line in record):
                        return True
        return False


def pin_installation() -> None:
    """Pin this process. The snapshot is delayed, so that a short run does not pay for it."""
    installation = PinnedInstallation()
    installation.install()
    installation.take_snapshot_after(_SNAPSHOT_DELAY_SECONDS)


def take_pending_snapshot() -> None:
    """Take the snapshot now, if this process is pinned and has none yet."""
    for finder in sys.meta_path:
        if isinstance(finder, PinnedInstallation):
            finder.take_snapshot()


class _SnapshotLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)


def _iter_modules(package: str, directory: str) -> Iterator[tuple[str, str]]:
    """Yield the name and path of each module of `package`, following the links of an editable installation."""
    for entry in list(os.scandir(directory)):
        if entry.name.endswith(".py"):
            yield package if entry.name == "__init__.py" else f"{package}.{entry.name[:-3]}", entry.path
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _iter_modules(f"{package}.{entry.name}", entry.path)


def _read_signature(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
