"""Commit messages and branch names for tasks, in the style of the repository's recent commits."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from harness_tui.core.host.local.git.client import Git
from harness_tui.core.merge.commits.records import LandedTask

_SAMPLE_SIZE = 50
_MAX_SLUG_LENGTH = 40
_CONVENTIONAL_PREFIX = re.compile(
    r"(?:feat|fix|docs|test|refactor|perf|style|build|ci|chore|revert)(?:\([^()]+\))?!?: ", re.IGNORECASE
)
_AREA_PREFIX = re.compile(r"[\w./-]+: |\[[\w./ -]+\] ")
_TICKET = re.compile(r"[A-Z][A-Z0-9]+-\d+")
_TYPES_BY_VERB = {
    **dict.fromkeys(("fix", "correct", "repair", "resolve", "handle", "prevent", "avoid"), "fix"),
    **dict.fromkeys(("refactor", "rename", "move", "extract", "simplify", "split", "clean"), "refactor"),
    **dict.fromkeys(("speed", "optimize", "optimise"), "perf"),
    **dict.fromkeys(("bump", "upgrade"), "chore"),
    "document": "docs",
    "test": "test",
}
_TYPES_BY_PATH = {
    "docs": re.compile(r"^docs?/|\.(md|rst|adoc)$"),
    "test": re.compile(r"(^|/)(tests?|spec|__tests__)/|(^|/)test_|[._](test|spec)\.\w+$"),
    "ci": re.compile(r"^\.(github/workflows/|gitlab-ci|circleci/)"),
}


class RecentCommit(NamedTuple):
    subject: str
    paths: tuple[str, ...] = ()
    author_email: str = ""
    is_signed_off: bool = False


async def read_recent_commits(git: Git, tip: str) -> list[RecentCommit]:
    format_option = "--format=%x1e%s%x1f%ae%x1f%(trailers:key=Signed-off-by)%x1f"
    options = ("--no-merges", "--name-only", "--no-renames", "--no-show-signature", f"-{_SAMPLE_SIZE}")
    output = await git.run("log", *options, format_option, tip, "--", max_output_bytes=2_000_000)
    records = (record.split("\x1f") for record in output.stdout.decode(errors="replace").split("\x1e"))
    return [
        RecentCommit(fields[0], tuple(filter(None, fields[3].split("\n"))), fields[1], bool(fields[2].strip()))
        for fields in records
        if len(fields) == 4
    ]


class MessageStyle:
    """A convention applies if more than half of `commits` follow it."""

    def __init__(self, commits: Sequence[RecentCommit], identity: str = "", branch: str = "") -> None:
        """`identity` is the user's `NAME <EMAIL>`. `branch` is the current one, whose name may hold a ticket id."""
        self._commits = commits
        self._identity = identity
        self._branch = branch

    def format_message(self, task: LandedTask, paths: Collection[str], is_rework: bool = False) -> str:
        """Return the message for a commit of `task` that changes `paths`. `is_rework` marks a further commit."""
        prefix, text = _split_prefix(task.subject)
        texts = [_split_prefix(commit.subject)[1] for commit in self._commits]
        first_word = text.split(" ", 1)[0]
        if first_word.isalpha() and (first_word.islower() or first_word.istitle()) and texts:
            if _is_majority(each[:1].islower() for each in texts):
                text = text[0].lower() + text[1:]
            elif _is_majority(each[:1].isupper() for each in texts):
                text = text[0].upper() + text[1:]
        text = (
            text.removesuffix(".") + " (rework)" * is_rework + "." * _is_majority(each.endswith(".") for each in texts)
        )
        own_commits = [each for each in self._commits if f"<{each.author_email}>" in self._identity]
        trailer = f"\n\nSigned-off-by: {self._identity}" * _is_majority(each.is_signed_off for each in own_commits)
        return f"{prefix or self._choose_prefix(first_word.lower(), paths)}{text}{trailer}"

    def _choose_prefix(self, verb: str, paths: Collection[str]) -> str:
        if _is_majority(_CONVENTIONAL_PREFIX.match(commit.subject) for commit in self._commits):
            path_types = (name for name, pattern in _TYPES_BY_PATH.items() if all(map(pattern.search, paths)))
            return f"{next(path_types, _TYPES_BY_VERB.get(verb, 'feat'))}: "
        prefixes = [_split_prefix(commit.subject)[0] for commit in self._commits]
        if not (paths and _is_majority(prefixes)):
            return ""
        example = next(filter(None, prefixes))
        if _TICKET.search(example):
            ticket = _TICKET.search(self._branch.upper())
            return _TICKET.sub(ticket[0], example) if ticket else ""
        related_prefixes = Counter(
            prefix
            for prefix, commit in zip(prefixes, self._commits, strict=True)
            if prefix and set(commit.paths).intersection(paths)
        )
        path = PurePosixPath(min(paths))
        area = path.parent.name or path.stem
        fallback = f"[{area}] " if example.startswith("[") else f"{area}: "
        return max(related_prefixes, key=related_prefixes.__getitem__, default=fallback)


def format_branch_name(task: LandedTask) -> str:
    """Return a name such as `task-3-add-the-parser`."""
    text = unicodedata.normalize("NFKD", task.subject).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.findall(r"[a-z0-9]+", text))
    if len(slug) > _MAX_SLUG_LENGTH:
        slug = slug[: _MAX_SLUG_LENGTH + 1].rpartition("-")[0]
    return f"{task.id.replace('_', '-')}-{slug}".rstrip("-")


def _split_prefix(subject: str) -> tuple[str, str]:
    match = _CONVENTIONAL_PREFIX.match(subject) or _AREA_PREFIX.match(subject)
    return (match[0], subject[match.end() :]) if match else ("", subject)


def _is_majority(values: Iterable[object]) -> bool:
    results = [bool(value) for value in values]
    return 2 * sum(results) > len(results)
