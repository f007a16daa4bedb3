"""Decides whether an extension module that was compiled in the main checkout is also a build of a check's tree."""

import asyncio
import math
import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from harness_tui.core.host.local.git.config_files import read_config_text
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles
from harness_tui.core.host.local.git.trees import diff_trees
from harness_tui.core.merge.checks.references import ReferenceGraph, is_document
from harness_tui.core.worktrees.workspace import Workspace

_NATIVE_SUFFIXES = (
    *(".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".hxx", ".m", ".mm", ".cu", ".cuh", ".s", ".S", ".asm", ".i"),
    *(".pyx", ".pxd", ".pxi", ".f", ".F", ".f90", ".F90", ".rs", ".go", ".zig", ".nim", ".swift"),
)
_UNCOMPILED_FILE_PATTERN = re.compile(
    r"\..*|[A-Z]+|Dockerfile|.*\.(pyi?|ipynb|md|rst|txt|ini|json|ya?ml|csv|sql|html|css|[jt]sx?|png|jpe?g|svg)"
)
_BUILD_SCRIPT_PATTERN = re.compile(r"CMakeLists\.txt|(?!test_)(.*_)?(setup|build|gen|generate|codegen)(_.*)?\.py")
_GENERATED_SUFFIX = r"\.(c|h|cc|cpp|hpp|inc|pyx|pxi|rs)"
_GENERATOR_PATHSPECS = (
    *("*.py", "*Makefile", "*.mk", "*CMakeLists.txt", "*.cmake", "*meson.build"),
    *(":(exclude,glob)**/test_*.py", ":(exclude,glob)**/tests/**"),
)
_GENERATION_RULE_PATTERN = re.compile(  # a make rule whose target is a source file, or a CMake or Meson command
    rf"(?m)^[^\s:=#][^:=\n]*{_GENERATED_SUFFIX}\b[^:=\n]*:(?!=).*(?:(?:\n\t|(?<=\\)\n).*)*"
    r"|(?:add_custom_command|custom_target) ?\((?s:.*?)\)[ \t]*$"
)
_SOURCE_LITERAL_PATTERN = re.compile(rf"""([\w-]+{_GENERATED_SUFFIX})["']""")
_DATA_NAME_PATTERN = re.compile(r"(?<![\w.-])[\w.-]+\.(?:json|ya?ml|csv)\b")
_SCRIPT_NAME_PATTERN = re.compile(r"(?<![\w.-])[\w.-]+\.py\b")


@dataclass(frozen=True)
class _Generator:
    """A Python file, or one rule of a build file, that generates native source."""

    path: PurePosixPath
    text: str
    is_program: bool  # a library module that only resembles a generator would make its whole package an input

    def list_input_names(self) -> set[str]:
        scripts = [self.path.name] if self.path.suffix == ".py" else _SCRIPT_NAME_PATTERN.findall(self.text)
        return {*scripts, *_DATA_NAME_PATTERN.findall(self.text)} - {"__init__.py"}


async def get_source_change_time(workspace: Workspace, tree: str, module_names: Collection[str]) -> float:
    """Return the time, in nanoseconds, before which a compiled module is not a build of `tree`.

    It is infinite if `tree` differs from the main checkout in any file that is not known to be uncompiled. A Python
    file counts as compiled if it is named after one of `module_names`, as with Cython and mypyc. So does a generator
    of native source, and the files that it imports or names.
    """
    git = workspace.snapshots.git
    main_tree = await workspace.snapshots.take_snapshot()
    changes = await diff_trees(workspace.git, main_tree, tree)
    patterns = [*(f"*{suffix}" for suffix in _NATIVE_SUFFIXES), *(f":(glob)**/{name}.py" for name in module_names)]
    async with workspace.snapshots.lock:
        source_paths = await git.read_fields("ls-files", "-z", "--", *patterns)
        arguments = ("-lzIE", "--no-color", _GENERATED_SUFFIX + "([^[:alnum:]_]|$)", "--", *_GENERATOR_PATHSPECS)
        script_paths = await git.read_output("grep", *arguments, ok_exit_codes=(0, 1))
        generators = await asyncio.to_thread(_find_generators, git.root, script_paths.split("\0")[:-1], source_paths)
        names = {name for each in generators for name in each.list_input_names()}
        pathspecs = [f":(glob)**/{name}" for name in names]
        input_paths = set(await git.read_fields("ls-files", "-z", "--", *pathspecs) if names else [])
    if programs := [each for each in generators if each.is_program]:
        for revision in dict.fromkeys((main_tree, tree)):  # a glob may match a file that only one of them has
            input_paths |= await _list_dependencies(await ReferenceGraph.load(workspace.git, revision), programs)
    if not source_paths and not input_paths:  # the modules come from elsewhere
        return 0
    if any(each.path in input_paths or _may_be_compiled(PurePosixPath(each.path), module_names) for each in changes):
        return math.inf
    return await asyncio.to_thread(_get_latest_mtime, git.root, [*source_paths, *input_paths])


def _find_generators(root: Path, script_paths: Iterable[str], source_paths: Iterable[str]) -> list[_Generator]:
    """A Python file is a generator if it writes files, and names a source file that is not one of `source_paths`."""
    source_names, generators = {PurePosixPath(path).name for path in source_paths}, []
    for path in map(PurePosixPath, script_paths):
        text = read_config_text(root / path)
        if path.suffix != ".py":
            rules = (match[0] for match in _GENERATION_RULE_PATTERN.finditer(text))
            generators += [_Generator(path, rule, True) for rule in rules if re.search(rf"{_GENERATED_SUFFIX}\b", rule)]
        elif ".write" in text and (outputs := {x for x, _ in _SOURCE_LITERAL_PATTERN.findall(text)} - source_names):
            is_library = (root / path.with_name("__init__.py")).exists() and "__main__" not in text
            is_cython_build = all(f"{PurePosixPath(name).stem}.pyx" in source_names for name in outputs)
            is_program = not is_cython_build and (not is_library or bool(_BUILD_SCRIPT_PATTERN.fullmatch(path.name)))
            generators.append(_Generator(path, text, is_program))
    return generators


async def _list_dependencies(graph: ReferenceGraph, generators: Iterable[_Generator]) -> set[str]:
    """A build script reads the version from `__init__.py` and its metadata from documents, but compiles neither."""
    root_paths = set[str]()
    for each in generators:
        text = each.text.replace("__init__.py", "")
        root_paths |= await asyncio.to_thread(graph.resolve_references, text, posixpath.dirname(each.path))
    paths = await graph.find_dependencies(root_paths)
    return {path for path in paths if not is_document(path) and "requirements" not in path}


def _may_be_compiled(path: PurePosixPath, module_names: Collection[str]) -> bool:
    return (
        not _UNCOMPILED_FILE_PATTERN.fullmatch(path.name)
        or bool(_BUILD_SCRIPT_PATTERN.fullmatch(path.name))
        or (path.suffix == ".py" and path.stem in module_names)
    )


def _get_latest_mtime(root: Path, paths: Iterable[str]) -> int:
    return max((status.st_mtime_ns for status in map(WorkingTreeFiles(root).stat_file, paths) if status), default=0)
