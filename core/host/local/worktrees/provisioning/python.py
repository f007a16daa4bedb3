"""Python environments whose editable installs lead into the worktree.

A worktree gets an environment of its own that holds nothing but the pointers to editable projects, and finds every
other package in the original. So installing or removing a package there never touches the original.
"""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from harness_tui.core.host.local.worktrees.layout import hide_from_git
from harness_tui.core.host.local.worktrees.provisioning.path_mapper import IMPORTS_DIRECTORY, WorktreePathMapper

ORIGINAL_POINTER_NAME = "!original.pth"  # read first, by its name

REDIRECT_FILE_PATTERNS = ("_editable_skbc_*.py", "_[!_]*_editable.py")
"""The import finders of scikit-build-core. They precede `sys.path`, and locate compiled modules by `__file__`."""

POINTER_FILE_PATTERNS = ("*.pth", "*.egg-link", "__editable__*.py", "_editable_impl_*.py", *REDIRECT_FILE_PATTERNS)
_INTERPRETER_PATTERN = re.compile(r"(python|pypy)[\d.]*t?")
_PATH_LITERAL_PATTERN = re.compile(r"""(?P<quote>['"])/(?:\\.|(?!(?P=quote))[^\\\n])*(?P=quote)""")
_MODULE_MAPPING_PATTERN = re.compile(r"""['"]([\w.]+)['"]\s*[:,]\s*((['"])/.*?\3)""")


def create_overlay_environment(path_mapper: WorktreePathMapper, source_environment: Path, overlay_path: Path) -> None:
    source_environment = source_environment.resolve()
    environment_mapper = WorktreePathMapper(source_environment, overlay_path)
    (overlay_path / "bin").mkdir(parents=True)
    hide_from_git(overlay_path)
    (overlay_path / "pyvenv.cfg").write_bytes((source_environment / "pyvenv.cfg").read_bytes())
    for program in source_environment.glob("bin/*"):
        if program.is_symlink():
            environment_mapper.copy_symlink(program, overlay_path / "bin" / program.name)
        elif _INTERPRETER_PATTERN.fullmatch(program.name):  # made with --copies: a link would start the original
            environment_mapper.copy_path(program, overlay_path / "bin" / program.name)
        elif program.is_file():
            _copy_script(environment_mapper, program, overlay_path / "bin" / program.name)
    if (source_environment / "lib64").is_symlink():
        (overlay_path / "lib64").symlink_to("lib")
    for packages in list_site_packages(source_environment):
        overlay_packages = overlay_path / packages.relative_to(source_environment)
        overlay_packages.mkdir(parents=True, exist_ok=True)
        (overlay_packages / ORIGINAL_POINTER_NAME).write_bytes(os.fsencode(packages) + b"\n")
        for pointer in _list_pointer_files(packages):
            with (overlay_packages / pointer.name).open("ab") as file:  # an overlay has its own `!original.pth`
                file.write(os.fsencode(_rewrite_pointer_file(path_mapper, pointer)))


def redirect_imports(path_mapper: WorktreePathMapper, environment: Path) -> None:
    """Put the worktree's code on PYTHONPATH for `environment`, which is outside the project.

    Its interpreter may be run by absolute path, which bypasses an overlay.
    """
    editable = False
    for pointer in (each for packages in list_site_packages(environment) for each in _list_pointer_files(packages)):
        for name, source in _parse_pointer_targets(pointer):
            if mapped_path := _map_pointer_target(path_mapper, source):
                link_import(path_mapper.worktree_root, name, mapped_path)
                editable = True
    overlay_path = get_overlay_path(path_mapper.worktree_root, environment)
    if editable and (environment / "pyvenv.cfg").exists() and not overlay_path.exists():
        create_overlay_environment(path_mapper, environment, overlay_path)


def link_import(worktree_root: Path, name: str, source: Path) -> None:
    """Make `source` importable as the module `name` or, if `name` is empty, add it to the module search path."""
    if name:
        link = create_module_path(worktree_root, name, source.suffix if source.is_file() else "")
    else:
        directory = _create_imports_directory(worktree_root)
        link = directory / f"path-{len(list(directory.glob('path-*')))}"
    with suppress(FileExistsError):
        link.symlink_to(os.path.relpath(source, link.parent))


def create_module_path(worktree_root: Path, name: str, suffix: str = "") -> Path:
    """Return the path on PYTHONPATH for the module `name`, after creating its parent directory."""
    path = _create_imports_directory(worktree_root) / f"modules/{name.replace('.', '/')}{suffix}"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _create_imports_directory(worktree_root: Path) -> Path:
    directory = worktree_root / IMPORTS_DIRECTORY
    directory.mkdir(exist_ok=True)
    hide_from_git(directory)
    return directory


def get_overlay_path(worktree_root: Path, environment: Path) -> Path:
    """Return the path under `worktree_root` for the overlay of the external `environment`."""
    return worktree_root / IMPORTS_DIRECTORY / f"env-{zlib.crc32(os.fsencode(environment.resolve())):08x}"


def list_import_paths(worktree_root: Path) -> list[str]:
    return [str(each.resolve()) for each in sorted((worktree_root / IMPORTS_DIRECTORY).glob("[mp]*"))]


def list_site_packages(environment: Path) -> list[Path]:
    found = environment.glob("lib*/py*/site-packages")
    return [each for each in found if not each.parent.parent.is_symlink() and not each.parent.is_symlink()]


def _list_pointer_files(packages: Path) -> list[Path]:
    return [file for pattern in POINTER_FILE_PATTERNS for file in packages.glob(pattern) if file.is_file()]


def _parse_pointer_targets(pointer: Path) -> Iterator[tuple[str, Path]]:
    """Yield each module that `pointer` maps with its path, and each search directory with an empty name."""
    text = os.fsdecode(pointer.read_bytes())
    if pointer.suffix == ".py":
        for name, literal, _ in _MODULE_MAPPING_PATTERN.findall(text):
            path = Path(_parse_string_literal(literal))
            module = path.with_name(f"{path.name}.py")
            yield name, path.parent if path.name == "__init__.py" else module if module.is_file() else path
    else:
        yield from (("", pointer.parent / line) for line in text.splitlines() if _is_path(line))


def _parse_string_literal(literal: str) -> str:
    import ast

    return str(ast.literal_eval(literal))


def _is_path(line: str) -> bool:
    return bool(line.strip()) and not line.startswith(("#", "import ", "import\t"))


def _rewrite_pointer_file(path_mapper: WorktreePathMapper, pointer: Path) -> str:
    def rewrite_literal(match: re.Match[str]) -> str:
        mapped_path = _map_pointer_target(path_mapper, Path(_parse_string_literal(match[0])))
        return ascii(str(mapped_path)) if mapped_path else match[0]

    def rewrite_line(text: str) -> str:
        if pointer.suffix == ".py" or not _is_path(text):
            return _PATH_LITERAL_PATTERN.sub(rewrite_literal, text)
        path = pointer.parent / text.rstrip()
        return str(_map_pointer_target(path_mapper, path) or path)

    content = "".join(f"{rewrite_line(text)}\n" for text in os.fsdecode(pointer.read_bytes()).splitlines())
    return content.replace("(__file__)", f"({str(pointer)!a})") if is_redirect_file(pointer) else content


def is_redirect_file(path: PurePath) -> bool:
    return any(map(path.match, REDIRECT_FILE_PATTERNS))


def _map_pointer_target(path_mapper: WorktreePathMapper, path: Path) -> Path | None:
    """Map the target `path` to the worktree. One in an environment, or ignored, is a dependency and stays."""
    mapped_path = path_mapper.map_path(path)
    if mapped_path is None or "site-packages" in mapped_path.relative_to(path_mapper.worktree_root).parts:
        return None
    if path.name.startswith("__editable__"):  # setuptools' strict mode: a directory of symlinks to the sources
        path_mapper.copy_path(path, mapped_path)
    return mapped_path if mapped_path.exists() or not path.exists() else None


def _copy_script(path_mapper: WorktreePathMapper, source: Path, target: Path) -> None:
    path_mapper.copy_script(source, target)
    if target.is_symlink():
        return
    first, _, rest = target.read_bytes().partition(b"\n")
    interpreter = Path(os.fsdecode(first[2:].strip()))
    if first.startswith(b"#!/") and interpreter.name.startswith("python"):
        if not interpreter.is_relative_to(path_mapper.worktree_root) and not path_mapper.map_path(interpreter):
            return
        # Through the shell, since the kernel takes no long or spaced path.
        start = f"#!/bin/sh\n'''exec' \"$(dirname -- \"$0\")/{interpreter.name}\" \"$0\" \"$@\"\n' '''\n"
        direct = os.fsencode(target.with_name(interpreter.name))
        target.write_bytes((start.encode() if b" " in direct or len(direct) > 120 else b"#!%b\n" % direct) + rest)
