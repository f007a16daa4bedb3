"""Finds packages in a worktree that no manifest declares, which an install in the workspace would not provide."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from harness_tui.core.host.local.git.config_files import read_config_text
from harness_tui.core.host.local.worktrees.provisioning import node, python

MANIFEST_PATTERNS = (
    *("package.json", "pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "noxfile.py", "Pipfile"),
    *("environment*.y*ml", "*req*.txt", "*req*.in", "*req*/*.txt", "*req*/*.in"),
)
_BOOTSTRAP_PACKAGES = "pip setuptools wheel"  # a new environment comes with them
_NON_PACKAGE_PATTERN = re.compile(
    r"__pycache__|_virtualenv\..*|easy-install\.pth|(.thon|python|pypy|pydoc)[\d.t]*|(de)?activate.*"
)

NewFilePredicate = Callable[[Path], bool]


def find_undeclared_packages(directory: Path, manifest_text: str, is_new: NewFilePredicate) -> Iterator[Path]:
    """Yield the paths of new packages in `directory` that `manifest_text` does not name.

    `manifest_text` is all manifests joined. Dependencies of such a package are kept, since another may need them.
    """
    declared = _normalize_name(f"{manifest_text} {_BOOTSTRAP_PACKAGES}")

    def is_declared(name: str) -> bool:
        return bool(re.search(rf"(?<![a-z0-9-]){re.escape(_normalize_name(name))}(?![a-z0-9])", declared))

    if directory.name == "node_modules":
        yield from _find_undeclared_node_packages(directory, is_declared, is_new)
    elif (directory / "pyvenv.cfg").is_file():
        yield from _find_undeclared_python_packages(directory, is_declared, is_new)


def _find_undeclared_node_packages(
    directory: Path, is_declared: Callable[[str], bool], is_new: NewFilePredicate
) -> Iterator[Path]:
    def list_dependencies(modules: Path) -> Iterator[str]:
        for _, package in node.list_packages(modules):
            yield from node.read_dependencies(package)
            if not package.is_symlink() and (package / "node_modules").is_dir():
                yield from list_dependencies(package / "node_modules")

    if new_entries := {
        name: path for name, path in node.list_packages(directory) if not name.startswith(".") and is_new(path)
    }:
        required_names = set(list_dependencies(directory))
        yield from (path for name, path in new_entries.items() if name not in required_names and not is_declared(name))


def _find_undeclared_python_packages(
    environment: Path, is_declared: Callable[[str], bool], is_new: NewFilePredicate
) -> Iterator[Path]:
    """Yield undeclared modules and scripts, except those in which a declared package has a file."""
    for site in python.list_site_packages(environment):
        entries = (*site.iterdir(), *environment.glob("bin/*"))
        new_entries = [
            each for each in entries if is_new(each) and not _NON_PACKAGE_PATTERN.fullmatch(each.name.lower())
        ]
        infos = (
            {each: _normalize_name(each.name.partition("-")[0]) for each in site.glob("*.dist-info")}
            if new_entries
            else {}
        )
        required_names = {each for info, name in infos.items() for each in _read_requirements(info) - {name}}
        retained_distributions = (
            info for info, name in infos.items() if name in required_names or is_declared(name) or not is_new(info)
        )
        files = (
            line.partition(",")[0]
            for info in retained_distributions
            for line in read_config_text(info / "RECORD").splitlines()
        )
        owned = {file.rpartition("/")[2] if file.startswith("../") else file.partition("/")[0] for file in files}
        yield from (each for each in new_entries if each.name not in owned)


def _read_requirements(dist_info: Path) -> set[str]:
    return set(
        map(
            _normalize_name,
            re.findall(r"^Requires-Dist: *([\w.-]+)", read_config_text(dist_info / "METADATA"), re.MULTILINE),
        )
    )


def _normalize_name(text: str) -> str:
    return re.sub(r"[-_.]+", "-", text.lower())
