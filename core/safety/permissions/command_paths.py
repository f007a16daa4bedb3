"""Resolves the words of a command to file paths."""

import os
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from harness_tui.core.host import path_lookup
from harness_tui.core.safety.shell.read_only_commands import list_path_words
from harness_tui.core.safety.shell.script import CommandPart, ParsedScript, PossibleDirectories, ShellWord

MAX_GLOB_MATCHES = 2000
METADATA_ONLY_PROGRAMS = ("ls", "test", "stat", "du", "find", "cd")
_MODIFYING_PROGRAMS = ("rm", "rmdir", "mv", "tee", "touch", "truncate", "chmod", "chown", "unlink", "mkdir")
_COPYING_PROGRAMS = ("cp", "ln", "install")
_VARIABLE_PATH_PATTERN = re.compile(
    r'"?\$(?:(?P<bare>\w+)|\{(?P<braced>\w+)(?P<required>:\?)?\})"?(?P<suffix>/[\w./*"-]*)?'
)
_DEVICE_PATH_PATTERN = re.compile(r"/dev/(null|zero|stdin|stdout|stderr|u?random|fd/\d+)")


class CommandPathResolver:
    def __init__(self, start_directory: Path, home: Path) -> None:
        self._start_directory = start_directory
        self._home_directory = home

    def resolve_directories(self, directories: PossibleDirectories) -> list[Path] | None:
        """Return absolute `directories`, or None if unknown, as after `cd link/..`, which bash and the OS differ on."""
        resolved = [
            self._join_path(self._start_directory, directory, True)
            for directory in directories
            if directory is not None
        ]
        is_ambiguous = any(
            ".." in each.parts and path_lookup.get_real_path(each) != path_lookup.get_real_path(os.path.normpath(each))
            for each in resolved
        )
        return resolved if len(resolved) == len(directories) and not is_ambiguous else None

    def resolve_paths(self, word: ShellWord, directories: PossibleDirectories) -> list[Path] | None:
        """Return the paths of `word`, or None if unknown. A glob gives its matches, or itself if it has none."""
        if not word.is_static or "\0" in word.text:
            return [] if word.source.startswith("<(") else None
        if _DEVICE_PATH_PATTERN.fullmatch(word.text):
            return []
        has_tilde = word.source.startswith("~")
        bases = (
            [self._start_directory] if has_tilde or word.text.startswith("/") else self.resolve_directories(directories)
        )
        if bases is None:
            return None
        found = [self._join_path(base, word.text, has_tilde) for base in bases]
        if word.kind == "glob":
            if re.search(r"\[[:^=.]", word.text) or len(re.findall(r"[*?\[][^/]*/", word.text)) > 3:
                return None  # Python would read the class otherwise, or the search could take long
            found = list(islice(self._expand_glob(word, bases, has_tilde), MAX_GLOB_MATCHES + 1)) or found
        return found if len(found) <= MAX_GLOB_MATCHES else None

    def list_candidate_paths(self, script: ParsedScript) -> Iterator[Path]:
        """Yield each static word of `script` as a path, without a query to the file system."""
        words = [(word, part.directories) for part in script.parts for word in part.words[1:]]
        for word, directories in (*words, *((each.target, each.directories) for each in script.redirects)):
            for directory in filter(None, directories) if word.is_static else ():
                base = self._join_path(self._start_directory, directory, True)
                yield self._join_path(base, word.text, word.source.startswith("~"))

    def list_script_files(self, script: ParsedScript) -> Iterator[tuple[Path, bool]]:
        """Yield each path that the text of `script` opens, and whether it is written."""
        for redirect in script.redirects:
            for path in self.resolve_paths(redirect.target, redirect.directories) or ():
                yield path, redirect.is_write
        for part in script.parts:
            yield from self.list_part_files(part)

    def list_part_files(self, part: CommandPart) -> Iterator[tuple[Path, bool]]:
        words = [] if part.role == "wrapper" or part.program in METADATA_ONLY_PROGRAMS else list_path_words(part)
        modifies_files = part.program in _MODIFYING_PROGRAMS or (
            part.program == "sed" and any(arg[:2] == "-i" for arg in part.args)
        )
        literal_words = set(part.words)
        for word in words:
            is_write = (
                modifies_files or (part.program in _COPYING_PROGRAMS and word is words[-1])
            ) and word in literal_words
            for path in self.resolve_paths(word, part.directories) or ():
                if is_write or path_lookup.has_entry(path):
                    yield path, is_write

    def _expand_glob(self, word: ShellWord, bases: list[Path], has_tilde: bool) -> Iterator[Path]:
        for base in [self._home_directory] if has_tilde else bases:
            pattern = word.text[2:] if has_tilde else word.text
            yield from map(base.joinpath, path_lookup.expand_glob(pattern, base, MAX_GLOB_MATCHES + 1))

    def _join_path(self, base: Path, text: str, has_tilde: bool) -> Path:
        return self._home_directory / text[2:] if has_tilde and (text == "~" or text.startswith("~/")) else base / text


def is_temporary_path(
    word: ShellWord, part: CommandPart, script: ParsedScript, command: str, inherited_variables: Collection[str]
) -> bool:
    """Whether `word` of `part` is under `$TMPDIR`, or under a variable that only `mktemp` sets.

    `mktemp` can fail, and then `"$d"/*` is `/*`. So a path below the variable needs `d=$(mktemp -d) &&` or `${d:?}`.
    """
    if not (match := _VARIABLE_PATH_PATTERN.fullmatch(word.source)) or ".." in word.text:
        return False
    name = match["bare"] or match["braced"]
    other_uses = re.findall(rf"(?<![\w$-])(?<!\$\{{){name}\b(=\"?\$\(mktemp(?: -d)?\)\"?(?=[\s;&]))?", command)
    if any(map(_may_change_variables, script.parts)) or re.search(r"mktemp *\(|function +mktemp", command):
        return False
    if name == "TMPDIR":
        return not other_uses
    is_nonempty = bool(match["required"]) or (name in part.assigned_variables and len(other_uses) == 1)
    only_from_mktemp = bool(other_uses) and all(other_uses) and name not in (*inherited_variables, "PWD", "OLDPWD", "_")
    return only_from_mktemp and (is_nonempty or not match["suffix"])


def _may_change_variables(part: CommandPart) -> bool:
    if part.program in (".", "source"):
        return not any(arg.endswith("/activate") for arg in part.args)
    clears_environment = part.program in ("env", "exec") and any(arg.startswith("-") for arg in part.args[:1])
    return clears_environment or part.program in ("sudo", "doas")


def is_in_checkout_repository(directory: Path, checkout: Path) -> bool:
    """Return whether `directory` uses the repository of `checkout`. A nested one has unreviewed hooks and config."""
    real_path = Path(path_lookup.get_real_path(directory))
    nested_directories = [
        each for each in (real_path, *real_path.parents) if each != checkout and each.is_relative_to(checkout)
    ]
    is_nested_repository = any(
        path_lookup.has_entry(each / name) for each in nested_directories for name in (".git", "HEAD")
    )
    return real_path.is_relative_to(checkout) and not is_nested_repository and not path_lookup.exists(checkout / "HEAD")
