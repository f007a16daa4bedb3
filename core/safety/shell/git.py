"""Classifies git commands as read-only, writing or destructive."""

from collections.abc import Callable, Sequence

from harness_tui.core.safety.shell.options import has_option, list_operands
from harness_tui.core.safety.shell.script import CommandPart, ShellWord

_OPTIONS_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source")
_SAFE_GLOBAL_OPTIONS = ("--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs", "--version")
_READ_ONLY_SUBCOMMANDS = frozenset(
    """status diff log show blame grep shortlog describe rev-parse rev-list ls-files ls-tree cat-file merge-base
    name-rev show-ref for-each-ref check-ignore check-attr count-objects diff-tree diff-files diff-index whatchanged
    range-diff cherry version""".split()  # noqa: SIM905
)
_LIST_OPTIONS = frozenset(
    """-a -r -v -vv -l -n -av -avv --all --remotes --verbose --list --show-current --merged --no-merged --contains
    --no-contains --points-at --sort --format --no-color --color""".split()  # noqa: SIM905
)
_FILTER_OPTIONS = frozenset({"-l", "--list", "--merged", "--no-merged", "--contains", "--no-contains", "--points-at"})
_READ_ONLY_ACTIONS = {
    "stash": ("list", "show"),
    "worktree": ("list",),
    "remote": ("", "get-url"),
    "reflog": ("", "show"),
    "submodule": ("", "status"),
}
_DESTRUCTIVE_OPTIONS = {
    "reset": ("", "--hard", "--merge"),
    "switch": ("fC", "--force", "--discard-changes", "--force-create"),
    "checkout-index": ("f", "--force"),
    "read-tree": ("u",),
    "rm": ("f", "--force"),
    "branch": ("DMf", "--force"),
    "push": ("fd", "--force-with-lease", "--delete", "--mirror", "--prune"),
    "worktree": ("f", "--force"),
    "submodule": ("f", "--force"),
    "update-ref": ("d",),
    "gc": ("", "--prune"),
}


def split_global_options(part: CommandPart) -> tuple[Sequence[ShellWord], Sequence[ShellWord]]:
    """Return git's global options in `part`, and the subcommand with its arguments."""
    words, index = part.words[1:], 0
    while index < len(words) and words[index].text.startswith("-"):
        index += 2 if words[index].text in _OPTIONS_WITH_VALUE else 1
    return words[:index], words[index:]


def _parse_subcommand(part: CommandPart) -> tuple[str, list[str]]:
    texts = [word.text for word in split_global_options(part)[1]]
    return (texts[0], texts[1:]) if texts else ("", [])


def is_read_only(part: CommandPart) -> bool:
    global_options = [word.text for word in split_global_options(part)[0]]
    if any(
        text not in (*_SAFE_GLOBAL_OPTIONS, "-C") and before != "-C"
        for before, text in zip(["", *global_options], global_options, strict=False)
    ):
        return False
    name, args = _parse_subcommand(part)
    checked_args = [arg for arg in args if arg not in ("--text", "--ext", "--filter")]
    if has_option(
        checked_args, "O", "--output", "--ext-diff", "--textconv", "--filters", "--open-files-in-pager", "--help"
    ):
        return False
    if name in ("branch", "tag"):
        options = {arg.partition("=")[0] for arg in args if arg.startswith("-")}
        return options <= _LIST_OPTIONS and (not list_operands(args) or bool(options & _FILTER_OPTIONS))
    if name == "config":
        return bool(args) and args[0] in ("--get", "--get-all", "--get-regexp", "--list", "-l", "get", "list")
    if name == "stash":
        return bool(args) and args[0] in _READ_ONLY_ACTIONS[name]
    if name in _READ_ONLY_ACTIONS:
        return next(iter(list_operands(args)), "") in _READ_ONLY_ACTIONS[name]
    return not name or name in _READ_ONLY_SUBCOMMANDS


def writes_repository(part: CommandPart) -> bool:
    name, args = _parse_subcommand(part)
    is_exempt = (
        name in ("clean", "init", "archive", "format-patch", "help", "bundle", "fsck") or name in _READ_ONLY_SUBCOMMANDS
    )
    return not (
        is_exempt or is_read_only(part) or (name == "apply" and not has_option(args, "3", "--index", "--cached"))
    )


def is_http_download(part: CommandPart) -> bool:
    """Return whether `part` reads an HTTP or HTTPS URL without writing to an existing repository."""
    name, args = _parse_subcommand(part)
    return name in ("clone", "ls-remote") and any(arg.startswith(("https://", "http://")) for arg in args)


def is_destructive(part: CommandPart, is_path: Callable[[str], bool]) -> bool:
    """Return whether `part` may discard changes or commits. A dynamic word may be a destructive option."""
    global_options, words = split_global_options(part)
    name, args = _parse_subcommand(part)
    if any(word.text.lower().startswith("alias.") for word in global_options) or (words and not words[0].is_static):
        return True
    has_dynamic_word = any(not word.is_static for word in words)
    first = next(iter(list_operands(args)), "")
    match name:
        case "clean":
            is_dry_run = has_option(args, "n", "--dry-run") and not has_option(args, "e", "--exclude", "--no-dry-run")
            return has_dynamic_word or not is_dry_run
        case "restore":
            return has_dynamic_word or has_option(args, "W", "--worktree") or not has_option(args, "S", "--staged")
        case "checkout":
            if "--" in args or has_option(args, "fpB", "--force", "--patch", "--pathspec-from-file"):
                return True
            creates = has_option(args, "bt", "--orphan", "--track")
            return not creates and (
                has_dynamic_word or len(list_operands(args)) > 1 or (bool(first) and is_path(first))
            )
        case "stash" | "reflog":
            return first in ("drop", "clear", "expire", "delete") or (len(words) > 1 and not words[1].is_static)
        case "filter-branch" | "filter-repo" | "prune":
            return True
        case "push" if any(arg.startswith(("+", ":")) for arg in args):
            return True
    return name in _DESTRUCTIVE_OPTIONS and (has_dynamic_word or has_option(args, *_DESTRUCTIVE_OPTIONS[name]))
