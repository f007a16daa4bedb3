"""The syntax of the command line. An option that Claude Code also has keeps its name and meaning."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import takewhile
from typing import TypeVar

from harness_tui import __version__
from harness_tui.core.errors import SettingsError
from harness_tui.subcommands import SUBCOMMANDS

N = TypeVar("N", int, float)

_EFFORT_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_FREE_TEXT_OPTIONS = ("--system-prompt", "--append-system-prompt", "--name")
_ONE_WORD_NATIVE_TOOLS = ("commit", "compact", "remember")
_RULE_PATTERN = (
    r"mcp__|[\w*]+\(|[\w*]*[_*][\w*]*$|([A-Z]+[a-z]+){2,}$"  # an MCP tool, a pattern, snake_case or CamelCase
)
_PROMPT_OPTIONS = frozenset(
    {"--", "-p", "--print", "--bg", "--background", "-c", "--continue", "-r", "--resume", "-cp", "-pc"}
)
"""With one of these, the other words are evidently a prompt."""
_HEADLESS_OPTIONS = {
    "json_schema": "--json-schema",
    "permission_prompt_tool": "--permission-prompt-tool",
    "no_session_persistence": "--no-session-persistence",
}
_STREAM_OUTPUT_OPTIONS = {
    "include_partial_messages": "--include-partial-messages",
    "include_hook_events": "--include-hook-events",
    "replay_user_messages": "--replay-user-messages",
}
UNSUPPORTED_OPTIONS = {
    "--agent": "the lead cannot take an agent file; pass --system-prompt and --tools",
    "--task-budget": "limit the run with --max-budget-usd or --max-turns",
    "--session-mirror": "conversations are stored in the project's database only; remove `session_store`",
    "--resume-drops-turn": "pass --resume-session-at alone",
    "--restricted": "pass --tools, --setting-sources and --strict-mcp-config",
    "--safe-mode": "pass --bare and --setting-sources",
    "--plugin-url": "unpack the plugin and pass --plugin-dir",
    "--debug-file": "`harness-tui doctor` prints the log directory",
}
"""Claude Code's options that would restrict or record a run, so that ignoring one is unsafe, with the alternative."""


def _make_positive_parser(number_type: Callable[[str], N], example: str) -> Callable[[str], N]:
    def parse_number(text: str) -> N:
        with suppress(ValueError):
            if 0 < (value := number_type(text.replace(",", "") if number_type is int else text)) < math.inf:
                return value
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0, such as {example}")

    return parse_number


@cache
def build_parser() -> argparse.ArgumentParser:
    commands = "\n".join(f"  {name:<10}{purpose}" for name, purpose in SUBCOMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="harness-tui",
        usage="harness-tui [OPTIONS] [PROMPT]\n       harness-tui COMMAND [--help]",
        description="Run a team of coding agents in the current directory, on any model.",
        epilog=f"commands:\n{commands}\n\nexit status: 0 done, 1 failed or stopped by a limit, 2 wrong usage or "
        "settings,\n130 and 143 on signals",
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=28, width=80),
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("prompt", nargs="*", metavar="PROMPT", help="sent as the first message")
    add("--demo", action="store_true", help="watch a scripted team work in a scratch repository; needs no key")
    add("-v", "--version", action="version", version=f"harness-tui {__version__}")
    _add_conversation_options(parser.add_argument_group("conversation").add_argument)
    _add_model_options(parser.add_argument_group("model").add_argument)
    _add_permission_options(parser.add_argument_group("tools and permissions").add_argument)
    _add_configuration_options(parser.add_argument_group("configuration").add_argument)
    _add_headless_options(parser.add_argument_group("scripts").add_argument)
    _add_compatibility_options(partial(add, help=argparse.SUPPRESS))
    return parser


def _add_conversation_options(add: Callable[..., object]) -> None:
    add("-c", "--continue", action="store_true", dest="latest", help="go on with this directory's latest conversation")
    add("-r", "--resume", nargs="?", const="", metavar="ID", help="go on with a conversation; with no ID, pick one")
    add("--fork-session", action="store_true", help="with -c or -r: go on in a copy")
    add("--session-id", default="", metavar="UUID", help="the id of the new conversation")
    add("-n", "--name", default="", metavar="TITLE", help="the conversation's title")
    add("--bg", action="store_true", help="start detached, print the session's id and return")
    add("--worktree", metavar="NAME", help="work in a git worktree and branch of that name; also for commands")
    add("--base", metavar="REF", help="where a new worktree's branch starts; HEAD by default")


def _add_model_options(add: Callable[..., object]) -> None:
    add("--model", default="", metavar="[PROVIDER:]ID", help="the model to use")
    add("--fallback-model", action="append", default=[], metavar="ID,...", help="in place of `fallback_model`")
    add("--effort", type=str.lower, choices=_EFFORT_LEVELS, metavar="LEVEL", help="low, medium, high, xhigh or max")
    add("--system-prompt", metavar="TEXT", help="replace the lead's system prompt; or --system-prompt-file PATH")
    add("--append-system-prompt", metavar="TEXT", help="add to it; or --append-system-prompt-file PATH")
    add("--max-turns", type=_make_positive_parser(int, "20"), metavar="N", help="stop the lead after N rounds")
    parse_dollars, parse_tokens = _make_positive_parser(float, "2.50"), _make_positive_parser(int, "32000")
    add("--max-budget-usd", type=parse_dollars, metavar="USD", help="stop when the run has cost this much")
    add("--context-window", type=parse_tokens, metavar="TOKENS", help="the model's window, if unknown")


def _add_permission_options(add: Callable[..., object]) -> None:
    add_list = partial(add, nargs="+", action="extend")
    add("--permission-mode", default="", metavar="MODE", help="plan, ask, auto (the default) or bypass")
    add("--dangerously-skip-permissions", action="store_true", help="the same as --permission-mode bypass")
    add_list("--allowedTools", default=[], metavar="RULE", help="allow, e.g. 'Bash(npm test)'")
    add_list("--disallowedTools", default=[], metavar="RULE", help="deny, in every mode")
    add_list("--tools", metavar="NAME", help="offer only these built-in tools; '' for none")
    add_list("--add-dir", default=[], metavar="DIR", help="let agents read and write there too")
    add("--trust", action="store_true", help="agree to the hooks, servers and rules that this repository brings")


def _add_configuration_options(add: Callable[..., object]) -> None:
    add_repeatable = partial(add, action="append", default=[])
    add_repeatable("--settings", metavar="JSON|FILE", help="settings that override those in files")
    add("--setting-sources", metavar="LIST", help="load only these of user, project and local")
    add("--mcp-config", nargs="+", action="extend", default=[], metavar="JSON|FILE", help="more MCP servers")
    add("--strict-mcp-config", action="store_true", help="use no other MCP servers")
    add_repeatable("--agents", metavar="JSON|FILE", help="more agents for the task tool")
    add_repeatable("--plugin-dir", metavar="DIR", help="load a Claude Code plugin; may be repeated")
    add("--bare", action="store_true", help="load no hooks, servers, memories or instruction files")


def _add_headless_options(add: Callable[..., object]) -> None:
    add("-p", "--print", action="store_true", help="headless: print the last reply; piped input joins the prompt")
    add("--output-format", choices=("text", "json", "stream-json"), default="text", help="of a headless run")
    add("--input-format", choices=("text", "stream-json"), default="text", help="stream-json: the two-way protocol")
    add("--include-partial-messages", action="store_true", help="stream replies as they are generated")
    add("--json-schema", metavar="JSON|FILE", help="answer with JSON that is valid under this schema")
    add("--permission-prompt-tool", default="", metavar="TOOL", help="the MCP tool that answers permission requests")
    add("--no-session-persistence", action="store_true", help="delete the conversation when the run ends")


def _add_compatibility_options(add: Callable[..., object]) -> None:
    """Add other spellings and rarely typed options. docs/scripts.md lists them."""
    add_list = partial(add, nargs="+", action="extend", default=[])
    add_list("--allowed-tools", dest="allowedTools")
    add_list("--disallowed-tools", dest="disallowedTools")
    add_list("--betas")
    add("--background", action="store_true", dest="bg")
    add("--system-prompt-file")
    add("--append-system-prompt-file")
    add("--resume-session-at", default="")
    add("--permission-prompts", choices=("host", "none"), default="host")
    add("--thinking", choices=("adaptive", "enabled", "disabled"))
    add("--max-thinking-tokens", type=int)
    add("--thinking-display")
    add("-d", "--debug", nargs="?")
    for option in (
        *("--disable-slash-commands", "--replay-user-messages", "--include-hook-events", "--forward-subagent-text"),
        # These ask for what is always so.
        *("--verbose", "--allow-dangerously-skip-permissions", "--await-initialize", "--no-chrome"),
        *("--exclude-dynamic-system-prompt-sections", "--debug-to-stderr"),
    ):
        add(option, action="store_true")


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Parse `argv`. Raises `SettingsError` for a mistyped command, or conflicting or unsupported options."""
    options, prompt_words = _split_arguments(argv)
    may_be_command = _PROMPT_OPTIONS.isdisjoint(argument.partition("=")[0] for argument in argv)
    if may_be_command:
        _check_for_mistyped_command(argv)  # before the parser rejects the command's own options
    args = build_parser().parse_intermixed_args(options)
    if may_be_command and argv[:1] != args.prompt[:1]:
        _check_for_mistyped_command(args.prompt)
    args.prompt = [*args.prompt, *prompt_words] or _pop_trailing_prompt(args)
    if args.input_format == "stream-json":
        args.print = True  # the SDK does not pass -p
        if args.output_format != "stream-json":
            raise SettingsError("--input-format stream-json needs --output-format stream-json.")
    elif args.replay_user_messages or args.permission_prompt_tool == "stdio":
        option = "--replay-user-messages" if args.replay_user_messages else "--permission-prompt-tool stdio"
        raise SettingsError(f"{option} needs --input-format stream-json.")
    if args.output_format != "text" and not args.print:
        raise SettingsError("--output-format is for headless runs; add -p.")
    for name, option in _HEADLESS_OPTIONS.items():
        if getattr(args, name) and not args.print:
            raise SettingsError(f"{option} is for headless runs; add -p.")
    for name, option in _STREAM_OUTPUT_OPTIONS.items():
        if getattr(args, name) and args.output_format != "stream-json":
            raise SettingsError(f"{option} needs -p and --output-format stream-json.")
    _check_conversation_options(args)
    return args


def _split_arguments(argv: list[str]) -> tuple[list[str], list[str]]:
    """Return the arguments before `--` and those after it, which `parse_intermixed_args` may read as options.

    The value of each free-text option is attached, since argparse would take it for an option if it starts with `-`.
    """
    options, arguments = [], iter(argv)
    for argument in takewhile("--".__ne__, arguments):
        if alternative := UNSUPPORTED_OPTIONS.get(option := argument.partition("=")[0]):
            raise SettingsError(f"{option} is not supported; {alternative}.")
        value = next(arguments, None) if argument in _FREE_TEXT_OPTIONS else None
        options.append(argument if value is None else f"{argument}={value}")
    return options, list(arguments)


def _check_for_mistyped_command(words: list[str]) -> None:
    if words and not words[0].startswith("-"):
        from harness_tui.options.command_typos import reject_mistyped_command  # most launches have no prompt

        reject_mistyped_command(words)


def _pop_trailing_prompt(args: argparse.Namespace) -> list[str]:
    """Remove and return a prompt that ends `--allowedTools` or `--tools`, where it would be read as tool names."""
    for values in (args.allowedTools, args.tools or []):
        if len(values) > 1 and args.input_format == "text" and _is_prompt(values[-1]):
            return [values.pop()]
    return []


def _is_prompt(text: str) -> bool:
    """Return whether `text` has a word that cannot be a rule, or only capitalized words that resemble no tool."""
    from harness_tui.core.safety.permissions.rules import split_rules  # `--help` and `--version` do not need these
    from harness_tui.core.safety.tool_names import (
        CLAUDE_ONLY_TOOLS,
        SHARED_TOOLS,
        find_similar_tool,
        to_native_tool_name,
    )

    known_names = {*SHARED_TOOLS, *CLAUDE_ONLY_TOOLS, *_ONE_WORD_NATIVE_TOOLS, "default"}
    words = split_rules([text])
    other_words = [
        word for word in words if to_native_tool_name(word) not in known_names and not re.match(_RULE_PATTERN, word)
    ]
    if not all(re.fullmatch("[A-Z][a-z]+", word) for word in other_words):
        return True
    return bool(words) and other_words == words and not find_similar_tool(text.lower(), SHARED_TOOLS)


def _check_conversation_options(args: argparse.Namespace) -> None:
    is_resuming = args.latest or args.resume is not None
    if args.latest and args.resume is not None:
        raise SettingsError("Pass either --continue or --resume, not both.")
    if args.bg and (args.print or args.resume == ""):
        raise SettingsError("--bg cannot be combined with -p, nor with --resume without an ID.")
    if args.session_id and is_resuming and not args.fork_session:
        raise SettingsError("--session-id names a new conversation; with --continue or --resume, add --fork-session.")
    if args.resume_session_at and not is_resuming:
        raise SettingsError("--resume-session-at needs --resume or --continue.")
    if args.fork_session and args.resume == "":
        raise SettingsError("--fork-session needs --continue, or --resume with an ID.")
