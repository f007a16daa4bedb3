"""Finds the command that a wrapper program such as `env`, `xargs` or `bash -c` runs."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.safety.shell.options import has_option
from harness_tui.core.safety.shell.script import RUNTIME_ARGUMENTS, CommandPart, ShellWord

SHELLS = ("bash", "sh", "dash", "zsh", "ksh", "ash")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=")


class NestedCommand(Struct, frozen=True):
    """A command as `words`, or as `text` for a shell. With neither, the command is unknown."""

    words: tuple[ShellWord, ...] = ()
    text: str | None = None
    variables: tuple[str, ...] = ()
    is_transparent: bool = False  # the runner adds nothing that needs a rule of its own
    changes_directory: bool = False  # in another directory
    shell: str = ""  # that reads the text, unless it is the present one


class _WrapperSyntax(Struct, frozen=True):
    flags: str = ""
    value_options: str = ""  # options that take a value
    operand_count: int = 0  # before the command
    is_transparent: bool = False


_WRAPPERS = {
    "time": _WrapperSyntax("-p -v", "-f", is_transparent=True),
    "timeout": _WrapperSyntax("--foreground --preserve-status -v", "-s -k --signal --kill-after", 1, True),
    "nice": _WrapperSyntax("", "-n --adjustment", is_transparent=True),
    "nohup": _WrapperSyntax(is_transparent=True),
    "stdbuf": _WrapperSyntax("", "-i -o -e --input --output --error", is_transparent=True),
    "command": _WrapperSyntax("-p", is_transparent=True),
    "builtin": _WrapperSyntax(is_transparent=True),
    "exec": _WrapperSyntax("-c -l", "-a", is_transparent=True),
    "env": _WrapperSyntax("- -i -0 --ignore-environment", "-u --unset", is_transparent=True),
    "xargs": _WrapperSyntax(
        "-0 -r -t -x --null --no-run-if-empty --verbose",
        "-n -I -P -L -d -s -E --max-args --max-procs --delimiter",
        is_transparent=True,
    ),
    "sudo": _WrapperSyntax("-E -H -n -S -b -k -i -s --preserve-env", "-u -g --user --group"),
    "doas": _WrapperSyntax("-n", "-u"),
    "setsid": _WrapperSyntax("-f -w -c --fork --wait"),
    "ionice": _WrapperSyntax("-t", "-c -n"),
    "taskset": _WrapperSyntax("-c -a", operand_count=1),
    "chrt": _WrapperSyntax("-f -r -b -i -o", operand_count=1),
    "flock": _WrapperSyntax("-n -s -x -e -o", "-w -E", 1),
    "strace": _WrapperSyntax("-f -c -t -tt -T -ff", "-e -o -s"),
    "busybox": _WrapperSyntax(),
    "caffeinate": _WrapperSyntax("-d -i -m -s"),
    "xvfb-run": _WrapperSyntax("-a", "-s -n"),
}
_RUNNERS = {
    *(f"{tool} run" for tool in ("uv", "poetry", "pipenv", "pdm", "hatch", "conda", "pixi", "rye")),
    *(f"{tool} exec" for tool in ("npm", "pnpm", "yarn", "bundle", "direnv", "mise")),
    *("npx", "bunx", "uvx"),
}
_OPAQUE_PROGRAMS = (
    "su",
    "parallel",
    "coproc",
    "script",
    "chroot",
    "unshare",
    "nsenter",
    "alias",
    "fc",
    "enable",
    "compgen",
)
_OPAQUE_OPTIONS = {"jobs": "x", "hash": "p", "mapfile": "C", "readarray": "C", "set": "kH"}
_SYNTAX_CHANGING_OPTIONS = {"keyword", "histexpand", "posix"}  # options after which a shell reads its text otherwise


def list_nested_commands(part: CommandPart, stdin: str | None) -> Iterator[NestedCommand]:
    """Yield the commands that `part` runs. `stdin` is the text of its here-document, if known."""
    program, args = part.program, part.words[1:]
    if program in _WRAPPERS:
        yield from _parse_wrapper_arguments(program, args)
    elif program in SHELLS:
        yield from (replace(nested_command, shell=program) for nested_command in _parse_shell_arguments(args, stdin))
    elif program in ("eval", "watch"):
        start = _find_command_start(_WrapperSyntax("-d -t", "-n"), args)
        yield (
            NestedCommand()
            if start is None
            else _build_text_command(args[start:], program == "eval", shell="sh" * (program == "watch"))
        )
    elif program == "trap" and len(args) > 1:
        yield _build_text_command(args[1:2] if args[0].text == "--" else args[:1], changes_directory=True)
    elif program == "find":
        yield from _parse_find_actions(args)
    elif program in (".", "source"):
        is_dynamic_path = args and args[0].kind == "multiword" and "/" not in args[0].text
        if is_dynamic_path or any(word.text.startswith(("/dev/", "/proc/", "<(")) for word in args[:2]):
            yield NestedCommand()
    elif program in _OPAQUE_PROGRAMS or (program in _OPAQUE_OPTIONS and _is_opaque(part)):
        yield NestedCommand()
    elif program in _RUNNERS or (args and f"{program} {args[0].text}" in _RUNNERS):
        yield from _parse_runner_arguments(args if program in _RUNNERS else args[1:])


def _is_opaque(part: CommandPart) -> bool:
    return has_option(part.args, _OPAQUE_OPTIONS[part.program]) or not _SYNTAX_CHANGING_OPTIONS.isdisjoint(part.args)


def _find_command_start(syntax: _WrapperSyntax, args: Sequence[ShellWord]) -> int | None:
    """Return the index of the command in `args`, or None after an unknown option."""
    flags, value_options, index = syntax.flags.split(), syntax.value_options.split(), 0
    while index < len(args) and (text := args[index].text).startswith("-"):
        index += 1
        if text == "--":
            break
        if text in value_options:
            index += 1
        elif not (
            text in flags or text[:2] in value_options or text.partition("=")[0] in value_options or text[1:].isdigit()
        ):
            return None
    index += syntax.operand_count
    return None if any(word.kind in ("multiword", "glob") for word in args[:index]) else index


def _parse_wrapper_arguments(program: str, args: Sequence[ShellWord]) -> Iterator[NestedCommand]:
    syntax = _WRAPPERS[program]
    if args and args[0].text in (("-v", "-V") if program == "command" else ("--help", "--version")):
        return
    if (index := _find_command_start(syntax, args)) is None:
        yield NestedCommand()
        return
    options, words, variables = args[:index], tuple(args[index:]), []
    while words and program in ("env", "sudo", "time") and (match := _ASSIGNMENT.match(words[0].text)):
        if words[0].kind == "multiword":
            yield NestedCommand()
        variables.append(match[1])
        words = words[1:]
    if words and program == "xargs":
        texts = [word.text for word in options]
        placeholders = [
            text[2:] or after for text, after in zip(texts, [*texts[1:], ""], strict=False) if text[:2] == "-I"
        ]
        words = _mark_placeholder_words(words, placeholders[-1]) if placeholders else (*words, RUNTIME_ARGUMENTS)
    if words[0].text.startswith("-") if words else variables and program == "time":
        yield NestedCommand()
    elif words:
        yield NestedCommand(words, variables=tuple(variables), is_transparent=syntax.is_transparent)


def _mark_placeholder_words(words: Sequence[ShellWord], placeholder: str) -> tuple[ShellWord, ...]:
    return tuple(ShellWord(word.text, word.source, "unknown") if placeholder in word.text else word for word in words)


def _build_text_command(
    words: Sequence[ShellWord], is_transparent: bool = False, changes_directory: bool = False, shell: str = ""
) -> NestedCommand:
    if any(word.kind != "plain" for word in words):
        return NestedCommand()
    return NestedCommand(
        text=" ".join(word.text for word in words),
        is_transparent=is_transparent,
        changes_directory=changes_directory,
        shell=shell,
    )


def _parse_shell_arguments(args: Sequence[ShellWord], stdin: str | None) -> Iterator[NestedCommand]:
    letters, index = "", 0
    while index < len(args) and (text := args[index].text).startswith(("-", "+")):
        index += 1
        if text in ("--version", "--help"):
            return
        if text in ("-", "--"):
            break
        if text.startswith("--"):
            letters += "?"
            index += text in ("--rcfile", "--init-file")
        else:
            letters += text[1:]
            index += text.count("o") + text.count("O")
    if any(word.kind != "plain" or word.text in _SYNTAX_CHANGING_OPTIONS for word in args[:index]) or set(
        letters
    ) & set("kHi"):
        yield NestedCommand()
    elif "c" in letters:
        yield _build_text_command(args[index : index + 1], is_transparent=set(letters) <= set("ceuxol"))
    elif "s" in letters or index >= len(args) or args[index].text.startswith(("/dev/", "/proc/", "<(")):
        yield NestedCommand(text=stdin)
    elif (not args[index].is_static and index + 1 < len(args)) or (
        args[index].kind == "multiword" and "/" not in args[index].text
    ):
        yield NestedCommand()  # the word may be `-c`, or split into that and a command


def _parse_find_actions(args: Sequence[ShellWord]) -> Iterator[NestedCommand]:
    start = None
    for index, word in enumerate([*args, ShellWord(";", ";")]):
        if start is None and word.text in ("-exec", "-execdir", "-ok", "-okdir"):
            start = index + 1
        elif start is not None and (word.text == ";" or (word.text == "+" and args[index - 1].text == "{}")):
            yield NestedCommand(
                _mark_placeholder_words(args[start:index], "{}"), changes_directory=args[start - 1].text.endswith("dir")
            )
            start = None


def _parse_runner_arguments(args: Sequence[ShellWord]) -> Iterator[NestedCommand]:
    """Yield each possible command. A runner has too many options to list, so any may take a value."""
    for index, word in enumerate(args):
        if not word.text.startswith("-"):
            before = args[index - 1].text if index else ""
            if before in ("-c", "--call"):
                yield _build_text_command([word], shell="sh")
            elif word.is_static or not before.startswith("-"):
                yield NestedCommand(tuple(args[index:]))
            if not before.startswith("-") or before == "--":
                return
