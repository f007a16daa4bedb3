"""Parses hook settings in Claude Code's nested form and in the flat form."""

import difflib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from harness_tui.core.errors import HarnessError
from harness_tui.core.models.messages import Json
from harness_tui.core.safety.hooks.matcher import HookMatcher, parse_matcher
from harness_tui.core.settings.section import canonicalize_key, format_validation_error, to_list
from harness_tui.core.text import one_line

TOOL_EVENTS = ("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure")
HOOK_EVENTS = (
    *("SessionStart", "UserPromptSubmit", *TOOL_EVENTS, "Notification", "SubagentStart", "SubagentStop"),
    *("TaskCompleted", "TeammateIdle", "PreCompact", "PostCompact", "Stop", "StopFailure", "SessionEnd"),
)
GUARD_EVENTS = ("PreToolUse", "UserPromptSubmit", "TaskCompleted")
"""Events whose action proceeds unless a hook blocks it. An invalid hook on one of them blocks the action."""

SHUTDOWN_TIMEOUT_SECONDS = 1.5
_MAX_SHUTDOWN_SECONDS = 60
_DEFAULT_TIMEOUT_SECONDS = {"prompt": 30.0, "agent": 60.0}
_MIN_TIMEOUT_MILLISECONDS = 100  # nothing starts in less, so such a timeout was meant in seconds
_TEXT_FIELD = {"command": "command", "prompt": "prompt", "agent": "prompt", "http": "url"}
_METADATA_KEYS = ("description", "name", "id", "comment", "shell", "powershell", "commandwindows")

HookCallback = Callable[[Json], Any]
"""Takes a hook's input and returns None or its JSON output. It may be async."""


class HookHandler(Struct, frozen=True, kw_only=True, rename={"in_background": "async", "condition_rule": "if"}):
    type: str = ""
    command: str = ""
    args: tuple[str, ...] | None = None
    prompt: str = ""
    model: str = ""
    url: str = ""
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    allowed_env_vars: tuple[str, ...] = msgspec.field(default=(), name="allowedEnvVars")
    timeout: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    in_background: bool = False
    async_rewake: bool = msgspec.field(default=False, name="asyncRewake")
    once: bool = False
    condition_rule: str = ""
    on_failure: Literal["block", "continue"] = msgspec.field(default="continue", name="onFailure")
    status_message: str = msgspec.field(default="", name="statusMessage")

    @property
    def text(self) -> str:
        return " ".join([self.command or self.prompt or self.url, *(self.args or ())])


class Hook(Struct, frozen=True):
    event: str
    matcher: HookMatcher
    handler: HookHandler
    source: str
    agent_type: str = ""  # the custom agent that it alone is for
    callback: HookCallback | None = None
    root: Path | None = None  # the project directory that declares it; None for the user's own
    error: str = ""  # why it cannot run; only a hook on one of `GUARD_EVENTS` is kept with an error
    variables: tuple[tuple[str, str], ...] = ()  # the environment variables of its plugin

    @property
    def timeout_seconds(self) -> float:
        configured_timeout = self.handler.timeout
        if self.event == "SessionEnd":
            return min(configured_timeout or SHUTDOWN_TIMEOUT_SECONDS, _MAX_SHUTDOWN_SECONDS)
        return configured_timeout or _DEFAULT_TIMEOUT_SECONDS.get(
            self.handler.type, 30 if self.event == "UserPromptSubmit" else 600
        )

    @property
    def title(self) -> str:
        return f"The {self.event} hook `{one_line(self.handler.text, 60)}`"


def parse_hooks(
    data: Mapping[str, Any], source: str, agent_type: str = "", root: Path | None = None
) -> tuple[list[Hook], list[str]]:
    """Return the hooks in `data`, a `hooks` section of the file `source`, and a message for each problem."""
    hooks, errors = [], []
    for name, groups in data.items():
        for number, group in enumerate(to_list(groups), 1):
            warnings: list[str] = []
            for event, matcher, handler, error in _parse_hook_group(str(name), group, warnings):
                location = f"{source}, {name} hook {number}"
                event = "SubagentStop" if agent_type and event == "Stop" else event
                hooks.append(
                    Hook(event, matcher, handler, source, agent_type, root=root, error=error and f"{location}: {error}")
                )
            errors += [f"{source}, {name} hook {number}: {warning}" for warning in warnings]
    return hooks, errors


def resolve_event_name(name: str) -> str:
    events = {canonicalize_key(event): event for event in HOOK_EVENTS}
    if event := events.get(canonicalize_key(name)):
        return event
    close_matches = difflib.get_close_matches(canonicalize_key(name), events, n=1, cutoff=0.75)
    hint = f"did you mean {events[close_matches[0]]}?" if close_matches else "docs/hooks.md lists the events."
    raise HarnessError(f"harness-tui has no event {name}; {hint}", "invalid_settings")


def _parse_hook_group(
    name: str, group: Any, warnings: list[str]
) -> Iterator[tuple[str, HookMatcher, HookHandler, str]]:
    """Yield the event, matcher, handler and error of each hook in `group`, and append problems to `warnings`."""
    fields = _normalize_fields(group) if isinstance(group, dict) else {"hooks": [group]}
    pattern = "|".join(map(str, to_list(fields.pop("matcher", None))))
    is_flat = "hooks" not in fields
    entries = [fields] if is_flat else to_list(fields.pop("hooks"))
    if not is_flat:
        warnings += [f"`{key}` has no effect beside `hooks`." for key in fields if key not in _METADATA_KEYS]
    for entry in entries:
        try:
            event = resolve_event_name(name)
            handler = _parse_handler(
                _normalize_fields({"command": entry} if isinstance(entry, str) else entry), warnings
            )
            handler = _convert_timeout_to_seconds(handler, warnings) if is_flat else handler
            yield event, _build_matcher(event, pattern, handler, warnings), handler, ""
        except HarnessError as error:
            if guard := _build_blocking_guard(name, pattern, entry):
                warnings.append(f"{error} It cannot run, so it blocks what it guards.")
                yield *guard, str(error)
            else:
                warnings.append(f"{error} It will not run.")


def _build_blocking_guard(name: str, pattern: str, entry: Any) -> tuple[str, HookMatcher, HookHandler] | None:
    """Return the event, matcher and handler that replace an invalid `entry`, or None if it could not have blocked."""
    events = {canonicalize_key(event): event for event in HOOK_EVENTS}
    closest = difflib.get_close_matches(canonicalize_key(name), events, n=1, cutoff=0.85)
    fields = _normalize_fields(entry) if isinstance(entry, dict) else {}
    if not closest or (event := events[closest[0]]) not in GUARD_EVENTS:
        return None
    if fields.get("async") is True or fields.get("asyncrewake") is True or (fields.get("if") and event != "PreToolUse"):
        return None
    matcher = HookMatcher(pattern)  # matches everything, unless `pattern` is valid
    with suppress(HarnessError):
        matcher = _build_matcher(event, pattern, HookHandler(), [])
        matcher = _build_matcher(event, pattern, HookHandler(condition_rule=str(fields.get("if", ""))), [])
    return (
        event,
        matcher,
        HookHandler(type="invalid", command=str(fields.get("command") or fields.get("type") or entry)),
    )


def _build_matcher(event: str, pattern: str, handler: HookHandler, warnings: list[str]) -> HookMatcher:
    matcher = parse_matcher(pattern, handler.condition_rule, event in TOOL_EVENTS)
    if event in TOOL_EVENTS and (intended_tool := matcher.find_misspelled_tool()):
        if event not in GUARD_EVENTS:
            warnings.append(f"The matcher `{pattern}` does not match {intended_tool}; did you mean it to?")
            return matcher
        warnings.append(
            f"The matcher `{pattern}` does not match {intended_tool}, which it resembles, so it guards that too."
        )
        while intended_tool := matcher.find_misspelled_tool():
            matcher = msgspec.structs.replace(matcher, names=matcher.names | {intended_tool.lower()})
    return matcher


def _parse_handler(fields: Json, warnings: list[str]) -> HookHandler:
    if agent := fields.pop("agent", None):
        agent_fields = (
            _normalize_fields(agent) if isinstance(agent, dict) else {"prompt": fields.get("prompt") or agent}
        )
        fields = fields | agent_fields | {"type": "agent"}
    names = {canonicalize_key(field.encode_name): field.encode_name for field in msgspec.structs.fields(HookHandler)}
    warnings += [
        f"`{key}` is no field of a hook, and is ignored." for key in fields if key not in (*names, *_METADATA_KEYS)
    ]
    valid_fields = {names[key]: value for key, value in fields.items() if key in names}
    kinds = [kind for kind in ("command", "prompt", "http") if valid_fields.get(_TEXT_FIELD[kind])]
    if not valid_fields.get("type") and len(kinds) != 1:
        raise HarnessError("It needs exactly one of `command`, `prompt`, `agent` and `url`.", "invalid_settings")
    kind = str(valid_fields.get("type") or kinds[0]).strip().lower()
    if kind not in _TEXT_FIELD:
        raise HarnessError(
            f"harness-tui has no hook type `{kind}`; the types are {', '.join(_TEXT_FIELD)}.", "invalid_settings"
        )
    try:
        handler = msgspec.convert(valid_fields | {"type": kind}, HookHandler, strict=False)
    except msgspec.ValidationError as error:
        raise HarnessError(f"{format_validation_error(error)}.", "invalid_settings") from None
    if not getattr(handler, _TEXT_FIELD[kind]).strip():
        raise HarnessError(f"A hook of type {kind} needs `{_TEXT_FIELD[kind]}`.", "invalid_settings")
    if "\xa0" in handler.command:
        warnings.append("Its command holds a no-break space, which the shell does not take for a space; retype it.")
    return handler


def _convert_timeout_to_seconds(handler: HookHandler, warnings: list[str]) -> HookHandler:
    if handler.timeout is None:
        return handler
    if handler.timeout < _MIN_TIMEOUT_MILLISECONDS:
        warnings.append(f"In the flat form `timeout` is in milliseconds; {handler.timeout:g} is taken as seconds.")
        return handler
    return msgspec.structs.replace(handler, timeout=handler.timeout / 1000)


def _normalize_fields(entry: Any) -> Json:
    if not isinstance(entry, dict):
        raise HarnessError("A hook is an object with a `command`, `prompt` or `agent`.", "invalid_settings")
    non_null_fields = {str(key): value for key, value in entry.items() if value is not None}
    return {
        canonicalize_key(key): value for key, value in non_null_fields.items() if not key.startswith(("_", "$", "//"))
    }
