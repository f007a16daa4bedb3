"""Runs git plumbing commands on a private index, with the repository's hooks disabled."""

from __future__ import annotations

import asyncio
import os
import re
import shutil
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import Struct

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.commands import MAX_OUTPUT_BYTES, ProcessResult
from harness_tui.core.host.local.git.object_database import OBJECT_ID_PATTERN, ObjectDatabase
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.local.processes.process import OutputSink, Process
from harness_tui.core.settings.paths import find_repository_root

_CONFIG_OVERRIDES = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "core.sparseCheckout=false",
    "core.ignoreStat=false",
    "core.trustctime=true",
    "core.checkStat=default",
    "core.safecrlf=false",
    "core.quotePath=false",
    "core.logAllRefUpdates=false",
    "index.sparse=false",
    "submodule.recurse=false",
    "merge.conflictStyle=merge",
    "gc.auto=0",
    "safe.bareRepository=explicit",
)
_STALE_TEMP_SECONDS = 3600
_DECODE_CHUNK_BYTES = 2**20  # the event loop runs between chunks of a long listing
_UNSET_VARIABLES = (
    "DIR WORK_TREE INDEX_FILE COMMON_DIR OBJECT_DIRECTORY ALTERNATE_OBJECT_DIRECTORIES NAMESPACE DIFF_OPTS "
    "GLOB_PATHSPECS NOGLOB_PATHSPECS ICASE_PATHSPECS LITERAL_PATHSPECS AUTHOR_DATE COMMITTER_DATE"
)
_AUTHOR_NAME, _AUTHOR_EMAIL = "harness-tui", "harness-tui@localhost"
_ENV: dict[str, str | None] = {
    **{f"GIT_{name}": None for name in _UNSET_VARIABLES.split()},
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), _AUTHOR_NAME),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), _AUTHOR_EMAIL),
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
_version_cache: dict[str, tuple[int, ...]] = {}  # by the path of the program


class GitError(HarnessError):
    """A git command failed."""


@dataclass(frozen=True)
class Git:
    """A git invocation context.

    With `directory` set, git never searches for a repository, so a broken checkout cannot resolve to another one.
    """

    executor: Executor
    root: Path  # the working tree
    directory: Path | None = None
    index: Path | None = None
    temp_directory: Path | None = None  # for scratch indexes
    get_config_overrides: Callable[[], Awaitable[Mapping[str, str]]] | None = None
    settings: tuple[str, ...] = ()
    offline: bool = False  # a partial clone would fetch what it lacks, by a command that its configuration names
    object_directory: Path | None = None  # an object directory to use in place of the one in `directory`
    objects: ObjectDatabase | None = None  # if set, reading or writing one object starts no process

    def open_object_database(self, object_format: str, get_pack_stamp: Callable[[], object]) -> ObjectDatabase:
        """Return the objects of `directory`. See `ObjectDatabase` for the parameters."""
        directory = self.directory
        assert directory

        async def start_process(option: str, receive_output: OutputSink) -> Process:
            env = _ENV | {"GIT_DIR": str(directory), "GIT_ALLOW_PROTOCOL": "none"}
            argv = ("git", "cat-file", option)
            return await self.executor.start(argv, directory, receive_output, lambda _: None, env=env, stdin=None)

        return ObjectDatabase(start_process, directory / "objects", object_format, get_pack_stamp)

    async def run(
        self, *args: str, stdin: bytes = b"", ok_exit_codes: tuple[int, ...] = (0,), max_output_bytes: int = 0
    ) -> ProcessResult:
        """Run git with `args`. Raises `GitError` unless the exit code is in `ok_exit_codes`.

        If `max_output_bytes` is set, longer output is truncated without an error.
        """
        env = dict(_ENV)
        if self.directory:
            env |= {"GIT_DIR": str(self.directory), "GIT_WORK_TREE": str(self.root)}
        if self.index:
            env["GIT_INDEX_FILE"] = str(self.index)
        if self.object_directory:
            env["GIT_OBJECT_DIRECTORY"] = str(self.object_directory)
        if self.offline:
            env["GIT_ALLOW_PROTOCOL"] = "none"
        if not (program := self.executor.find_program("git")):
            raise GitError("git is not installed, or not on PATH.")
        argv = [
            program,
            *(argument for setting in (*_CONFIG_OVERRIDES, *self.settings) for argument in ("-c", setting)),
        ]
        for number, (key, value) in enumerate(
            (await self.get_config_overrides() if self.get_config_overrides else {}).items()
        ):
            argv.append(f"--config-env={key}=HARNESS_GIT_{number}")  # unlike -c, this takes a key with any name
            env[f"HARNESS_GIT_{number}"] = value
        result = await self.executor.run(
            (*argv, *args), self.root, env=env, stdin=stdin, max_output_bytes=max_output_bytes or MAX_OUTPUT_BYTES
        )
        if not max_output_bytes if result.is_truncated else result.exit_code not in ok_exit_codes:
            lines = result.stderr.decode(errors="replace").strip().splitlines()[-3:]
            reason = " ".join(lines).replace("fatal: ", "").rstrip(".") or f"status {result.exit_code}"
            raise GitError(f"git {args[0]} failed in {self.root}: {reason}.")
        return result

    async def read_output(self, *args: str, stdin: bytes = b"", ok_exit_codes: tuple[int, ...] = (0,)) -> str:
        return os.fsdecode((await self.run(*args, stdin=stdin, ok_exit_codes=ok_exit_codes)).stdout).removesuffix("\n")

    async def read_fields(self, *args: str, stdin: bytes = b"", ok_exit_codes: tuple[int, ...] = (0,)) -> list[str]:
        """Return the NUL-separated output of git with `args`, which must include `-z`."""
        data, found, start = (await self.run(*args, stdin=stdin, ok_exit_codes=ok_exit_codes)).stdout, list[str](), 0
        while (end := data.find(b"\0", start + _DECODE_CHUNK_BYTES)) > 0:
            found += os.fsdecode(data[start:end]).split("\0")
            start = end + 1
            await asyncio.sleep(0)
        return found + os.fsdecode(data[start:]).split("\0")[:-1]

    async def get_version(self) -> tuple[int, ...]:
        """Return git's major and minor version."""
        program = str(self.executor.find_program("git"))
        if program not in _version_cache:
            output = await Git(self.executor, self.root).read_output("version")
            _version_cache[program] = tuple(map(int, re.findall(r"\d+", output)[:2]))
        return _version_cache[program]

    async def resolve_object(self, name: str) -> str:
        """Return the object id of the revision `name`, or "" if there is none."""
        return await self.read_output("rev-parse", "-q", "--verify", name, ok_exit_codes=(0, 1))

    async def filter_ignored_paths(self, paths: Iterable[str]) -> set[str]:
        """Return those `paths` that an ignore rule matches, whether tracked or not."""
        if not (encoded_paths := encode_nul_separated(f"./{path}" for path in paths)):  # `./` disables pathspec magic
            return set()
        found = await self.read_fields(
            "check-ignore", "--no-index", "-z", "--stdin", stdin=encoded_paths, ok_exit_codes=(0, 1, 128)
        )
        return {path.removeprefix("./") for path in found}

    async def create_commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        parents = list(filter(None, dict.fromkeys(parents)))
        if self.objects and all(map(OBJECT_ID_PATTERN.fullmatch, (tree, *parents))):
            signature = f"{_AUTHOR_NAME} <{_AUTHOR_EMAIL}> {int(time.time())} {time.strftime('%z')}"
            lines = [f"tree {tree}", *(f"parent {parent}" for parent in parents)]
            lines += [f"author {signature}", f"committer {signature}", "", message]
            return self.objects.write_object("commit", os.fsencode("\n".join(lines)))
        options = [argument for parent in parents for argument in ("-p", parent)]
        return await self.read_output("commit-tree", "--no-gpg-sign", *options, tree, stdin=os.fsencode(message))

    @contextmanager
    def use_temporary_index(self) -> Iterator[Git]:
        """Yield a client with the same files and objects, and an empty temporary index."""
        with tempfile.TemporaryDirectory(dir=self.temp_directory) as directory:
            yield replace(self, index=Path(directory, "index"))


class Repository(Struct, frozen=True):
    root: Path
    directory: Path  # of this checkout
    common_directory: Path  # what all checkouts share
    prefix: str  # the workspace relative to `root`: empty, or ending in a slash
    object_format: str

    @property
    def pack_directory(self) -> Path:
        """The directory of packs.

        It changes at garbage collection, which deletes objects that only a private index references.
        """
        return self.common_directory / "objects/pack"

    @classmethod
    async def find(cls, executor: Executor, workspace: Path, home: Path) -> Repository | None:
        """Return the repository that contains `workspace`, or None.

        A repository that ignores `workspace`, or that contains `home`, counts as none.
        """
        if not find_repository_root(workspace) or not executor.find_program("git"):
            return None
        git = Git(executor, workspace)
        options = ("--show-toplevel", "--absolute-git-dir", "--git-common-dir", "--show-prefix", "--show-object-format")
        found = await git.run("rev-parse", *options, ok_exit_codes=(0, 128))
        lines = os.fsdecode(found.stdout).split("\n")[:-1]
        if found.exit_code or len(lines) != len(options):
            return None
        root, directory, common, prefix, object_format = lines
        if home.is_relative_to(root) or (prefix and await git.read_output("check-ignore", ".", ok_exit_codes=(0, 1))):
            return None
        return cls(Path(root), Path(directory), (workspace / common).resolve(), prefix, object_format)


def prepare_temp_directory(project: Path) -> Path:
    """Create the `Git.temp_directory` under `project`, delete its stale entries, and return it."""
    directory = project / "git/scratch"
    directory.mkdir(parents=True, exist_ok=True)
    for each in directory.iterdir():
        with suppress(OSError):
            if time.time() - each.stat().st_mtime > _STALE_TEMP_SECONDS:
                shutil.rmtree(each)
    return directory


def encode_nul_separated(records: Iterable[str]) -> bytes:
    """Encode `records` as input for a git command with `-z`."""
    return os.fsencode("".join(f"{record}\0" for record in records))
