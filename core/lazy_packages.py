"""Imports a name that a package re-exports without importing all the others.

The `__init__` of each model SDK imports thousands of modules, of which a client needs about a tenth.
"""

import re
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path

_IMPORT_STATEMENT = r"(?m)^from (\.\w[\w.]*) import (\([^)]*\)|.*)"
_IMPORTED_NAME = r"(\w+)(?: as (\w+))?"


def defer_initializer(package: str) -> None:
    """Load `package` without running its `__init__.py`, unless it is already loaded or does not exist.

    A re-exported name or a submodule is imported on first use. The use of any other name runs `__init__.py`.
    """
    if package in sys.modules or not (spec := find_spec(package)):
        return
    module, sources = module_from_spec(spec), _read_reexports(spec)

    def load_attribute(name: str) -> object:
        if name in sources:
            submodule, original_name = sources[name]
            setattr(module, name, getattr(import_module(submodule, package), original_name))
        elif name.isidentifier() and find_spec(f"{package}.{name}"):
            setattr(module, name, import_module(f"{package}.{name}"))
        elif name.startswith("__") and name != "__all__":  # `inspect` and `warnings` probe every module
            raise AttributeError(name)
        elif vars(module).pop("__getattr__", None) and spec.loader:
            spec.loader.exec_module(module)
        return getattr(module, name)

    vars(module)["__getattr__"] = load_attribute
    sys.modules.setdefault(package, module)


def _read_reexports(spec: ModuleSpec) -> dict[str, tuple[str, str]]:
    """Return the submodule and original name of each name that the package imports at its top level."""
    source = re.sub(r"#.*", "", Path(str(spec.origin)).read_text(encoding="utf-8"))
    return {
        alias or name: (submodule, name)
        for submodule, names in re.findall(_IMPORT_STATEMENT, source)
        for name, alias in re.findall(_IMPORTED_NAME, names)
    }
