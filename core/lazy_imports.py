"""Reduces import time: pauses garbage collection, defers pattern compilation, and enables lazy imports on 3.15."""

import gc
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType
from typing import cast

_LARGE_PACKAGES = frozenset({"textual", "rich", "anthropic", "openai", "httpcore2"})
"""Libraries that import many modules that are never used. All their imports are lazy."""
_LIGHTWEIGHT_PACKAGES = sys.stdlib_module_names | {"harness_tui", "msgspec"}
"""Only imports among these packages are lazy, so that a module imported in a worker thread loads its libraries there.
"""
_defers_initializers = False
_gc_pause_reasons: list[str] = []  # module-level, because the garbage collector is process-wide


def begin_startup() -> None:
    """Pause garbage collection and enable lazy imports. Only the CLI calls this, since both are process-wide."""
    _pause_gc("start")
    defer_imports()


def defer_imports() -> None:
    global _defers_initializers
    if sys.version_info >= (3, 15):
        sys.set_lazy_imports_filter(_is_lazy)
        sys.set_lazy_imports("all")
    else:
        _defers_initializers = True


def defer_initializers(package: str, subpackages: Iterable[str]) -> None:
    """Before Python 3.15, import what `package` and its `subpackages` re-export only on first use.

    Does nothing unless `defer_imports` was called, since an embedding program may rely on their initialization.
    """
    if _defers_initializers and package not in sys.modules:
        from harness_tui.core.lazy_packages import defer_initializer

        for name in (package, *(f"{package}.{each}" for each in subpackages)):
            defer_initializer(name)


def import_without_reexports(package: str, submodule: str) -> None:
    """Import `package` without the names of its `from .submodule import *`, a statement that is never lazy.

    `submodule` itself can still be imported. Does nothing unless `defer_imports` has taken effect, since an embedding
    program may use those names. If `package` needs one of them it stays unloaded, and the next import is a normal one.
    """
    if sys.version_info >= (3, 15) and sys.get_lazy_imports_filter() is _is_lazy and package not in sys.modules:
        name = f"{package}.{submodule}"
        sys.modules[name] = ModuleType(name)
        try:
            with suppress(ImportError, KeyError, NameError):
                import_module(package)
        finally:
            sys.modules.pop(name, None)


def end_startup() -> None:
    if "start" in _gc_pause_reasons:
        _resume_gc("start", freeze=True)


@contextmanager
def pause_gc_for_imports() -> Iterator[None]:
    """Pause garbage collection, which during an import would block every thread and free nothing."""
    if not gc.isenabled() and not _gc_pause_reasons:
        yield
        return
    module_count = len(sys.modules)
    _pause_gc("imports")
    try:
        yield
    finally:
        _resume_gc("imports", freeze=len(sys.modules) > module_count)


class _LazyPattern:
    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> object:
        value = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, value)  # later lookups bypass this method
        return value


def compile_lazily(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Return a proxy for `re.compile(pattern, flags)` that compiles on the first use of a method.

    The functions of the `re` module do not accept the proxy as their `pattern` argument.
    """
    return cast("re.Pattern[str]", _LazyPattern(pattern, flags))


def compile_loaded_patterns() -> None:
    """Compile the module-level results of `compile_lazily`, in a process whose forks will use them."""
    for module in [module for name, module in sys.modules.items() if name.startswith("harness_tui.")]:
        for value in list(vars(module).values()):
            if type(value) is _LazyPattern:
                _ = value.search


def _is_lazy(importer: str | None, module_name: str, _: object) -> bool:
    package = (importer or "").partition(".")[0]
    return package in _LARGE_PACKAGES or (
        package in _LIGHTWEIGHT_PACKAGES and module_name.partition(".")[0] in _LIGHTWEIGHT_PACKAGES
    )


def _pause_gc(reason: str) -> None:
    _gc_pause_reasons.append(reason)
    gc.disable()


def _resume_gc(reason: str, freeze: bool) -> None:
    if freeze:
        gc.freeze()  # exclude the imported objects from future collections
    _gc_pause_reasons.remove(reason)
    if not _gc_pause_reasons:
        gc.enable()
