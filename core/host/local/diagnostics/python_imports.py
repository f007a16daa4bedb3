"""Finds a project's Python environment, and the import errors that only its absence explains."""

import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from harness_tui.core.host.diagnostics import Diagnostic

_ENVIRONMENT_NAMES = (".venv", "venv", "env", ".env")
_UNRESOLVED_IMPORT = re.compile(r'Cannot resolve imported module `(\w+)|Import "(\w+)[\w.]*" could not be resolved')


def find_virtual_environment(root: Path) -> Path | None:
    return next((root / name for name in _ENVIRONMENT_NAMES if os.access(root / name / "pyvenv.cfg", os.F_OK)), None)


def is_environment_selected(env: Mapping[str, str]) -> bool:
    """Return whether `env` names an environment. Conda activates `base` in every shell, so that does not count."""
    return bool(env.get("VIRTUAL_ENV") or (env.get("CONDA_PREFIX") and env.get("CONDA_DEFAULT_ENV") != "base"))


def omit_third_party_imports(errors: Sequence[Diagnostic], root: Path, sources: Collection[str]) -> list[Diagnostic]:
    """Return `errors` without the unresolved imports of packages outside `sources` and the standard library."""
    matches = [_UNRESOLVED_IMPORT.match(error.message) for error in errors]
    if not any(matches):
        return list(errors)
    project_names = {name.partition(".")[0] for path in sources for name in path.removeprefix(str(root)).split("/")}
    known_names = project_names | sys.stdlib_module_names
    return [
        error
        for error, match in zip(errors, matches, strict=True)
        if not match or (match[1] or match[2]) in known_names
    ]
