"""Recognises regenerable paths: dependencies, caches and build output. They are neither stored nor merged."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness_tui.core.host.local.git.snapshots import GENERATED_PATTERNS
from harness_tui.core.safety.shell.effects import is_generated_name

_ARTIFACT_NAMES = frozenset(
    """bower_components Pods .bundle .yarn .pnp.cjs .pnp.loader.mjs .terraform .dart_tool .build .pixi .stack-work
    .zig-cache dist-newstyle .eslintcache .angular .output .docusaurus .astro .serverless cdk.out storybook-static
    playwright-report _site .jekyll-cache DerivedData""".split()  # noqa: SIM905
).union(GENERATED_PATTERNS)
_AMBIGUOUS_DIRECTORY_NAMES = ("build", "dist", "target", "coverage", "vendor", "deps", "obj")
_MANIFEST_SUFFIXES = (
    *("package.json", "pyproject.toml", "setup.py", "Cargo.toml", "go.mod", "composer.json", "Gemfile", "mix.exs"),
    *("Makefile", "CMakeLists.txt", "meson.build", "pom.xml", ".gradle", ".gradle.kts", ".sbt", "proj"),
)
_MARKER_FILES = ("pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt", "build.ninja", "conda-meta")
_ENVIRONMENT_MARKER_FILES = ("pyvenv.cfg", "conda-meta")
_DISPOSABLE_SUFFIXES = (".pyc", ".pyo", ".o", ".class", ".tsbuildinfo", ".egg-info", ".pid", ".swp")
_EXECUTABLE_SIGNATURES = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # ELF, Mach-O, universal Mach-O


def is_disposable(path: str) -> bool:
    """Return whether tools manage `path`, as they do `node_modules` or an object file."""
    return path.endswith(_DISPOSABLE_SUFFIXES) or path.rpartition("/")[2] in GENERATED_PATTERNS


def has_dependency_name(path: str) -> bool:
    """Return whether `path` is one of the disposable directories in which users also edit files."""
    return path.rpartition("/")[2] in ("node_modules", ".venv")


def is_compiled_program(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(4) in _EXECUTABLE_SIGNATURES
    return False


def includes_marker(paths: Iterable[str]) -> bool:
    """Return whether one of `paths` may mark its directory as a tool's, which spares a lookup of each marker."""
    return any(path.endswith(_MARKER_FILES) for path in paths)


def may_hold_manual_edits(path: str) -> bool:
    """Return whether the build artifact `path` has a name under which users also keep their own files."""
    return path.rpartition("/")[2] in (*_AMBIGUOUS_DIRECTORY_NAMES, ".yarn", ".bundle", "Pods", "_site", ".output")


class BuildArtifactMatcher:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._is_package = cache(self._has_manifest)

    def __call__(self, path: str, is_directory: bool) -> bool:
        """Return whether `path` is regenerable. A name such as `build` counts only at the root or beside a manifest."""
        parent, _, name = path.rpartition("/")
        if name in _AMBIGUOUS_DIRECTORY_NAMES:
            has_artifact_name = is_directory and (not parent or self._is_package(parent))
        else:
            has_artifact_name = name in _ARTIFACT_NAMES or is_generated_name(name) or name.endswith(".so")
        return has_artifact_name or (is_directory and self._has_marker(path, _MARKER_FILES))

    def is_environment(self, directory: str) -> bool:
        """Return whether `directory` is a virtual environment or a conda environment."""
        return self._has_marker(directory, _ENVIRONMENT_MARKER_FILES)

    def is_in_dependencies(self, directory: str) -> bool:
        """Return whether `directory` is at or below a `node_modules` or a Python environment."""
        ancestors = map(str, Path(directory, "_").parents[:-1])
        return any(has_dependency_name(each) or self.is_environment(each) for each in ancestors)

    def is_tool_cache(self, directory: str) -> bool:
        """Return whether one tool manages `directory`, as its marker file or a name such as `.next` shows."""
        has_tool_name = self(directory, True) and not may_hold_manual_edits(directory)
        return has_tool_name or self._has_marker(directory, _MARKER_FILES)

    def _has_marker(self, directory: str, markers: tuple[str, ...]) -> bool:
        return any(os.path.lexists(f"{self._root}/{directory}/{marker}") for marker in markers)

    def _has_manifest(self, directory: str) -> bool:
        return any(each.name.endswith(_MANIFEST_SUFFIXES) for each in (self._root / directory).glob("*"))
