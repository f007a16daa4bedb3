"""Recognises read-only commands, and the words that may name files."""

import re
from collections.abc import Callable, Sequence

from harness_tui.core.safety.shell import git
from harness_tui.core.safety.shell.options import has_option, list_operands
from harness_tui.core.safety.shell.script import CommandPart, ShellWord

_PROGRAMS_WITHOUT_FILES = frozenset(
    "echo true false : pwd whoami id uname arch nproc uptime sleep seq basename dirname which type tr exit".split()  # noqa: SIM905
)
_ALWAYS_READ_ONLY_PROGRAMS = frozenset(
    """ls cat head tail wc nl tac rev cut paste column fold expand comm cmp diff stat du df realpath readlink od
    hexdump strings md5sum sha1sum sha256sum sha512sum shasum cksum grep egrep fgrep cd""".split()  # noqa: SIM905
)
_SEARCH_PROGRAMS = ("grep", "egrep", "fgrep", "rg")
_TOOLCHAIN_PROGRAMS = frozenset("python python3 node npm cargo rustc go ruby java gcc make pip pip3 uv".split())  # noqa: SIM905
_FIND_ACTIONS = ("-delete", "-exec", "-ok", "-fprint", "-fls", "-files0-from")
_SED_ADDRESS_PATTERN = r"(\d+|\$|/[^/\\\[]*/)"
_READ_ONLY_SED_PATTERN = re.compile(
    rf"\s*({_SED_ADDRESS_PATTERN}(,\+?{_SED_ADDRESS_PATTERN})?)?\s*([pdq=]|s/([^/\\\[]|\\.)*/([^/\\]|\\.)*/[gpI\d]*)\s*"
)


def _is_read_only_sed(args: Sequence[str]) -> bool:
    scripts = list_operands(args)[:1]
    has_safe_options = all(re.fullmatch(r"-[nEr]+", arg) for arg in args if arg.startswith("-"))
    return (
        has_safe_options
        and bool(scripts)
        and all(_READ_ONLY_SED_PATTERN.fullmatch(each) for each in scripts[0].split(";"))
    )


_READ_ONLY_PREDICATES: dict[str, Callable[[Sequence[str]], bool]] = {
    "find": lambda args: not any(arg.startswith(_FIND_ACTIONS) for arg in args),
    "rg": lambda args: not any(arg.partition("=")[0] in ("--pre", "--hostname-bin") for arg in args),
    "sort": lambda args: not has_option(args, "oT", "--output", "--compress-program", "--temp", "--files0-from"),
    "uniq": lambda args: len(list_operands(args)) + args.count("-") <= 1,
    "tree": lambda args: not has_option(args, "oR"),
    "file": lambda args: not has_option(args, "C", "--compile"),
    "date": lambda args: all(arg.startswith(("+", "-I")) or arg in ("-u", "-R") for arg in args),
    "jq": lambda args: not any(re.search(r"\b(env|ENV|import|include)\b", arg) for arg in args),
    "sed": _is_read_only_sed,
    "test": lambda args: "-v" not in args and "-R" not in args,
    "set": lambda args: bool(args) and all(re.fullmatch(r"[-+][euxo]+|pipefail", arg) for arg in args),
    "command": lambda args: args[:1] in (["-v"], ["-V"]),
}


def is_read_only(part: CommandPart) -> bool:
    program, args = part.program, part.args
    if not part.is_system_program:
        return False
    if (
        program in _PROGRAMS_WITHOUT_FILES
        or program in _ALWAYS_READ_ONLY_PROGRAMS
        or (program in _TOOLCHAIN_PROGRAMS and args == ["--version"])
    ):
        return True
    if program == "printf":
        return bool(args) and part.words[1].kind == "plain" and not re.search(r"^-|%[^a-zA-Z%]*n", args[0])
    if any(not word.is_static or (word.kind == "glob" and word.text[0] in "*?[-") for word in part.words):
        return False  # the word may turn into an option
    if program == "uniq" and any(word.kind == "glob" for word in part.words):
        return False  # a second file is written
    return (
        git.is_read_only(part)
        if program == "git"
        else program in _READ_ONLY_PREDICATES and _READ_ONLY_PREDICATES[program](args)
    )


def list_path_words(part: CommandPart) -> list[ShellWord]:
    """Return the words of `part` that may be paths, including option values but not a search pattern."""
    if part.program in _PROGRAMS_WITHOUT_FILES or part.program == "printf":
        return []
    args, words = part.args, []
    skip = part.program in (*_SEARCH_PROGRAMS, "sed", "jq") and not has_option(
        args, "ef", "--regexp", "--file", "--files"
    )
    for word in part.words[1:]:
        if not word.text.startswith("-") or not word.is_static:
            if not skip or word.kind != "plain":
                words.append(word)
            skip = False
        elif not word.text.startswith(("--exclude", "--include", "--glob", "-g")):
            value = word.text.partition("=")[2] if word.text.startswith("--") else word.text[2:]
            words += [ShellWord(value, value, word.kind)] if value else []
    if part.program == "git":
        words += [ShellWord(path, path) for word in words if word.is_static and (path := word.text.partition(":")[2])]
    return words


def reads_recursively(part: CommandPart) -> bool:
    """Return whether `part` may print files that none of its words names."""
    args = part.args
    if part.program == "rg":
        return has_option(args, "u.Lg", "--hidden", "--unrestricted", "--follow", "--glob", "--iglob")
    if part.program == "git":
        return has_option(args, "", "--no-index", "--untracked", "--no-exclude-standard")
    return part.program == "diff" or (
        part.program in _SEARCH_PROGRAMS
        and has_option(args, "rRd", "--recursive", "--dereference-recursive", "--directories")
    )
