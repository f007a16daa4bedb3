"""Redirects every form of the main checkout's path to a copy, for commands that cannot rely on a mount."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.snapshots import WORKTREES_DIRECTORY, WorkingTreeFiles

_MAX_REWRITTEN_BYTES = 10**6
_HOME = r"""~[\w-]*|"?\$(?:HOME\b|\{HOME\}|\(HOME\))"?"""
_SEGMENT = r"""(?:[^\s/"';:&|()<>,`\\]|\\ )+"""

# Follows a `cd` whose target is computed at run time. Child bash processes inherit the function.
_CD_FUNCTION = """\
cd() {{
  builtin cd "$@" || return
  local _root={root} _copy={copy} _here; _here=$(pwd -P)/
  case $_here in "$_copy"/*) ;; "$_root"/*) builtin cd "$_copy/${{_here#"$_root"/}}";; esac
}}
export -f cd
"""


class PathRedirector:
    def __init__(self, root: Path, home: Path) -> None:
        """`root` is the main checkout, and `home` the value of `~`."""
        self._root = root
        self._home = home
        literals = [re.escape(str(root)), re.escape(str(root).replace(" ", "\\ "))]
        if root.is_relative_to(home):
            literals.append(f"(?:{_HOME})/{re.escape(str(root.relative_to(home)))}")
        start = rf"(?:{'|'.join(literals)})(?![\w.-])|(?:{_HOME})(?=/)|/{_SEGMENT}"
        self._path_pattern = re.compile(rf"(?<![\w./~$}})-])({start})((?:/+{_SEGMENT})*)")

    def list_referenced_paths(self, text: str) -> Iterator[str]:
        """Yield the paths in the main checkout that `text` names from `/` or the home directory, relative to it."""
        for match in self._path_pattern.finditer(text):
            if found := self._split_path_match(match):
                yield os.path.normpath(found[0] + found[1]).lstrip("/")

    def rewrite_text(self, text: str, target: Path, should_preserve: Callable[[str], bool]) -> str:
        """Replace the main checkout's path in `text` by `target`, unless `should_preserve(relative_path)`."""

        def rewrite_match(match: re.Match[str]) -> str:
            found = self._split_path_match(match)
            if found is None or should_preserve(os.path.normpath(found[0] + found[1]).lstrip("/")):
                return match[0]
            path = f"{target}{found[0]}"
            opens_quote = match[1].count('"') == 1
            line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
            is_quoted = match[1].startswith('"') if opens_quote else line.count('"') % 2 or line.count("'") % 2
            return '"' * opens_quote + (path if is_quoted else path.replace(" ", "\\ ")) + found[1]

        return self._path_pattern.sub(rewrite_match, text)

    async def rewrite_files(self, git: Git, should_preserve: Callable[[str], bool]) -> list[str]:
        """Rewrite the tracked text files under `git.root` that name the main checkout, and return their paths."""
        parents = (self._root.parent.name, "~", "HOME", 'HOME"', "HOME}", "HOME)")
        patterns = [f"-e{parent}/{self._root.name}" for parent in parents]
        files, rewritten = WorkingTreeFiles(git.root), []
        for path in await git.read_fields("grep", "-lzIF", *patterns, ok_exit_codes=(0, 1)):
            file = git.root / path
            if (status := files.stat_file(path)) and status.st_size <= _MAX_REWRITTEN_BYTES and not file.is_symlink():
                text = os.fsdecode(file.read_bytes())
                if (redirected := self.rewrite_text(text, git.root, should_preserve)) != text:
                    file.write_bytes(os.fsencode(redirected))
                    rewritten.append(path)
        return rewritten

    def build_cd_function(self, check_root: Path) -> str:
        """Return bash source after which `cd` into the main checkout enters `check_root` instead."""
        return _CD_FUNCTION.format(root=shlex.quote(str(self._root)), copy=shlex.quote(str(check_root)))

    def _split_path_match(self, match: re.Match[str]) -> tuple[str, str] | None:
        """Return the relative path of the shortest prefix that resolves into the main checkout, and the remainder."""
        path = re.sub(f"^(?:{_HOME})", lambda _: str(self._home), match[1])
        segments = match[2].split("/")[1:]
        for index in range(len(segments) + 1):
            prefix = "/".join([path, *segments[:index]]).replace("\\ ", " ")
            with suppress(OSError, ValueError):
                resolved = Path(os.path.realpath(prefix))
                if resolved.is_relative_to(self._root) and ".." not in segments[index:]:
                    remainder = "".join(f"/{segment}" for segment in segments[index:])
                    relative_path = str(resolved).removeprefix(str(self._root))
                    return (
                        None
                        if WORKTREES_DIRECTORY in f"{relative_path}{remainder}".split("/")
                        else (relative_path, remainder)
                    )
        return None
