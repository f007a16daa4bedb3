"""Validates the parsed command line, and converts it to `Flags`."""

import argparse
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from harness_tui.core.errors import SettingsError
from harness_tui.core.safety.permissions.rules import split_rules
from harness_tui.core.settings.flags import SETTING_SOURCES, Flags, SettingSource
from harness_tui.core.settings.modes import parse_mode
from harness_tui.options.documents import read_document, read_mcp_config, read_option_file, resolve_path

_EFFORT_BY_MIN_THINKING_TOKENS = {31_999: "max", 24_576: "xhigh", 16_384: "high", 8192: "medium", 1: "low"}


def build_flags(args: argparse.Namespace, warn: Callable[[str], object]) -> Flags:
    """Return the flags for `args`, and pass `warn` a sentence for each option that is not applied as written.

    Raises `SettingsError` for an invalid value or an unreadable file.
    """
    parse_mode(args.permission_mode or "auto")
    for option, value in (("--betas", args.betas), ("--thinking-display", args.thinking_display)):
        if value:
            warn(f"{option} has no effect.")
    settings = tuple(read_document("--settings", value) for value in args.settings)
    settings_models = [model for each in settings if isinstance(model := each.content.get("model"), str)]
    has_approver = args.input_format == "stream-json" or args.permission_prompt_tool
    return Flags(
        model=args.model or "".join(settings_models[-1:]),
        permission_mode="bypass" if args.dangerously_skip_permissions else args.permission_mode,
        allowed_tools=tuple(args.allowedTools),
        max_turns=args.max_turns,
        max_budget_usd=args.max_budget_usd,
        context_window=args.context_window,
        trust=args.trust,
        interactive=not args.print,
        default_mode="ask" if has_approver else "",  # such a script expects to approve each edit and command
        effort=args.effort or _convert_thinking_options(args, warn),
        fallback_models=tuple(split_rules(args.fallback_model)),
        disallowed_tools=tuple(split_rules(args.disallowedTools)),
        additional_directories=tuple(map(str, _resolve_directories("--add-dir", args.add_dir, warn))),
        settings=settings,
        mcp_configs=tuple(map(read_mcp_config, args.mcp_config)),
        plugin_directories=tuple(map(_resolve_plugin_directory, args.plugin_dir)),
        setting_sources=_parse_setting_sources(args.setting_sources),
        strict_mcp_config=args.strict_mcp_config,
        bare=args.bare,
        disable_slash_commands=args.disable_slash_commands,
        agents=tuple(read_document("--agents", value) for value in args.agents),
        system_prompt=_read_prompt("--system-prompt", args.system_prompt, args.system_prompt_file),
        append_system_prompt=_read_prompt(
            "--append-system-prompt", args.append_system_prompt, args.append_system_prompt_file
        )
        or "",
        tools=None if args.tools is None or "default" in split_rules(args.tools) else tuple(split_rules(args.tools)),
        json_schema=None if args.json_schema is None else read_document("--json-schema", args.json_schema).content,
        permission_prompt_tool=args.permission_prompt_tool if args.permission_prompts == "host" else "",
        session_id=_select_session_id(args),
        fork_session=args.fork_session or args.no_session_persistence,  # the copy is deleted, and the original stays
        resume_session_at=args.resume_session_at and _parse_uuid("--resume-session-at", args.resume_session_at),
        session_name=args.name,
        persist_session=not args.no_session_persistence,
        has_client=args.input_format == "stream-json",
        include_partial_messages=args.include_partial_messages,
        include_hook_events=args.include_hook_events,
        replay_user_messages=args.replay_user_messages,
        forward_subagent_text=args.forward_subagent_text,
    )


def _convert_thinking_options(args: argparse.Namespace, warn: Callable[[str], object]) -> str:
    """Return the highest effort whose thinking budget is within `--max-thinking-tokens`, or an empty string."""
    if (max_tokens := 0 if args.thinking == "disabled" else args.max_thinking_tokens) is None:
        return ""
    effort = next((name for tokens, name in _EFFORT_BY_MIN_THINKING_TOKENS.items() if max_tokens >= tokens), "none")
    if max_tokens > 0:
        warn(f"--max-thinking-tokens {max_tokens} is applied as --effort {effort}, which is not an exact limit.")
    return effort


def _read_prompt(option: str, text: str | None, path: str | None) -> str | None:
    if text is not None and path is not None:
        raise SettingsError(f"Pass either {option} or {option}-file, not both.")
    return text if path is None else read_option_file(f"{option}-file", path)


def _resolve_directories(option: str, values: list[str], warn: Callable[[str], object]) -> Iterator[Path]:
    """Skip a missing directory, as Claude Code does. A value that is none may be a comma-separated list."""
    for value in values:
        for name in [value] if os.path.isdir(resolve_path(value)) else value.split(","):  # noqa: PTH112
            if name.strip() and os.path.isdir(path := resolve_path(name.strip())):  # noqa: PTH112
                yield path.resolve()
            else:
                warn(f"{option}: {name[:200]!r} is not a directory, and is ignored. A prompt goes before that option.")


def _resolve_plugin_directory(value: str) -> Path:
    """A missing plugin is an error, since its hooks may be guards."""
    if not value or not os.path.isdir(path := resolve_path(value)):  # noqa: PTH112
        raise SettingsError(f"--plugin-dir: {value[:200]!r} is not a directory.")
    return path.resolve()


def _parse_setting_sources(value: str | None) -> tuple[SettingSource, ...]:
    names = SETTING_SOURCES if value is None else split_rules([value.lower()])
    if unknown := [name for name in names if name not in SETTING_SOURCES]:
        raise SettingsError(f"--setting-sources: {unknown[0]!r} is not one of {', '.join(SETTING_SOURCES)}.")
    return tuple(source for source in SETTING_SOURCES if source in names)


def _select_session_id(args: argparse.Namespace) -> str:
    """A run that is not persisted gets an id in advance, so that it can delete no other conversation."""
    if args.session_id:
        return _parse_uuid("--session-id", args.session_id)
    return str(uuid.uuid4()) if args.no_session_persistence else ""


def _parse_uuid(option: str, value: str) -> str:
    try:
        return str(uuid.UUID(value.strip()))
    except ValueError:
        raise SettingsError(f"{option}: {value[:200]!r} is not a UUID.") from None
