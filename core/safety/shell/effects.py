"""Recognises commands that discard work or need access that the sandbox denies."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from harness_tui.core.host import path_lookup
from harness_tui.core.safety.shell import git
from harness_tui.core.safety.shell.options import has_option, list_operands
from harness_tui.core.safety.shell.script import CommandPart, ShellWord

WordPathResolver = Callable[[ShellWord], Sequence[Path] | None]
"""The paths that a word of a part may stand for, or None if that cannot be told."""

GENERATED_DIRECTORIES = frozenset(
    """node_modules dist build target coverage htmlcov __pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis
    .tox .nox .venv venv .eggs .cache .next .nuxt .svelte-kit .turbo .vite .parcel-cache .nyc_output .gradle _build
    .coverage""".split()  # noqa: SIM905
)
"""Well-known build and cache directories."""

MAX_CHECKPOINT_FILE_BYTES = 5_000_000  # a checkpoint has no copy of a larger ignored file
_GENERATED_PATTERNS = ("*.egg-info", "*.pyc", "*.pyo", "*.o", "*.class", "*.tsbuildinfo", "cmake-build-*")
_HOST_PROGRAMS = frozenset("gh glab ssh scp docker podman kubectl aws gcloud az sudo apt apt-get brew".split())  # noqa: SIM905
_NODE_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_HOST_SUBCOMMANDS = {
    **dict.fromkeys(_NODE_PACKAGE_MANAGERS, "publish global"),
    **dict.fromkeys(("poetry", "pipenv"), "install sync add remove lock update publish"),
    **dict.fromkeys(("uv", "pdm"), "publish"),
    **dict.fromkeys(("pipx", "go", "gem"), "install"),
    "cargo": "install publish",
    "bundle": "install update",
}
"""These need the user's credentials, or install outside the project."""

_DOWNLOAD_SUBCOMMANDS = {
    **dict.fromkeys(_NODE_PACKAGE_MANAGERS, "install i ci add update upgrade remove uninstall audit view outdated dlx"),
    **dict.fromkeys(("pip", "pip3"), "install download wheel"),
    **dict.fromkeys(("uv", "pdm"), "install sync add remove lock update pip"),
    "cargo": "add fetch update search vendor",
    "go": "get mod",
    "composer": "install update require",
}
"""These work in the sandbox, through its proxy."""

LOOPBACK_URL_PATTERN = re.compile(r"(\w+://)?(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])([:/]|$)")


def is_generated_name(name: str) -> bool:
    return name in GENERATED_DIRECTORIES or any(fnmatchcase(name, pattern) for pattern in _GENERATED_PATTERNS)


def is_destructive(part: CommandPart, resolve_paths: WordPathResolver, is_disposable: Callable[[Path], bool]) -> bool:
    program, args = part.program, part.args
    if program == "git":
        return git.is_destructive(part, lambda text: _may_be_path(text, resolve_paths))
    if program == "find":
        return "-delete" in args and not _finds_only_generated(args)
    if program == "rsync":
        return any(arg.startswith(("--del", "--remove-source")) for arg in args)
    if program not in ("rm", "rimraf", "unlink", "truncate"):
        return program == "shred"
    words = list(part.words[1:])
    if part.parent and part.parent.program == "find" and any(word.text == "{}" for word in words):
        if not _finds_only_generated(part.parent.args):
            return True
        words = [word for word in words if word.text != "{}"]
    targets = set(list_operands([word.text for word in words]))
    found = [resolve_paths(word) for word in words if word.text in targets]
    if program == "rimraf" or (program == "rm" and has_option(args, "rR", "--recursive")):
        return not all(paths is not None and all(map(is_disposable, paths)) for paths in found)
    if program == "rm" and any(word.source.startswith(("$", "`")) for word in words):
        return True  # it may expand to `-r`
    if program == "rm" and any("*" in word.text and resolve_paths(word) is None for word in words):
        return True  # after an empty variable or a failed `cd`, the pattern matches other files
    return any(_is_large_file(path) and not is_disposable(path) for paths in found for path in paths or ())


def _is_large_file(path: Path) -> bool:
    return (path_lookup.get_entry_size(path) or 0) > MAX_CHECKPOINT_FILE_BYTES and path.suffix != ".log"


def _may_be_path(text: str, resolve_paths: WordPathResolver) -> bool:
    paths = resolve_paths(ShellWord(text, text))
    return paths is None or any(mark in text for mark in "*?:") or any(map(path_lookup.has_entry, paths))


def _finds_only_generated(args: Sequence[str]) -> bool:
    """Return whether each alternative in the `find` expression `args` names a cache before its action."""
    end = next((index for index, arg in enumerate(args) if arg.startswith(("-delete", "-exec"))), len(args))
    names_generated = False
    for index, arg in enumerate(args[:end]):
        if arg in ("-o", "-or"):
            if not names_generated:
                return False
            names_generated = False
        elif arg == "-name" and index + 1 < end and args[index - 1] not in ("!", "-not"):
            names_generated |= is_generated_name(args[index + 1])
        elif arg == "," or (arg == "(" and args[index - 1] in ("!", "-not")):
            return False
    return names_generated and not {"-o", "-or", ","} & set(args[end:])


def needs_host_access(part: CommandPart) -> bool:
    """Return whether `part` is known to need the user's credentials, or to write `.git` or outside the project."""
    if part.program == "git":
        return git.writes_repository(part) and not git.is_http_download(part)
    program, subcommand = parse_tool_invocation(part)
    if downloads_files(part) and program in (*_NODE_PACKAGE_MANAGERS, "pip", "pip3", "uv"):
        return not {"-g", "--global", "--location=global", "--user", "--system"}.isdisjoint(part.args)
    return program in _HOST_PROGRAMS or subcommand in _HOST_SUBCOMMANDS.get(program, "").split()


def downloads_files(part: CommandPart) -> bool:
    """Return whether `part` is known to download over HTTP."""
    if part.program == "git":
        return git.is_http_download(part)
    if part.program in ("curl", "wget"):
        return not any(map(LOOPBACK_URL_PATTERN.match, part.args))
    program, subcommand = parse_tool_invocation(part)
    return subcommand in _DOWNLOAD_SUBCOMMANDS.get(program, "").split()


def parse_tool_invocation(part: CommandPart) -> tuple[str, str]:
    """Return the program of `part`, which is `pip` for `python -m pip`, and its subcommand."""
    program, args = part.program, part.args
    if program.startswith("python") and args[:2] == ["-m", "pip"]:
        program, args = "pip", args[2:]
    return program, next(iter(list_operands(args)), "install" if program == "yarn" and not args else "")
