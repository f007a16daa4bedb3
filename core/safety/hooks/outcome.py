"""Parses a hook's decision from Claude Code's exit statuses and JSON output."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.models.messages import Json
from harness_tui.core.safety.hooks.stdout_parser import DENIAL_KEYWORDS, parse_stdout, recover_restrictions
from harness_tui.core.settings.section import canonicalize_key

MAX_TEXT_CHARS = 10_000
BLOCKING_STATUS = 2
_STDOUT_CONTEXT_EVENTS = ("UserPromptSubmit", "SessionStart")
_DECISION_ALIASES = {"allow": "allow", "approve": "allow", "ask": "ask", "defer": "ask"} | dict.fromkeys(
    DENIAL_KEYWORDS, "deny"
)
_DECISION_KEY = re.compile(r'(?:decision|permission)\\*"\s*:', re.IGNORECASE)
_NO_REASON = "It gave no reason."


class HookOutcome(Struct, frozen=True, kw_only=True):
    block_reason: str = ""  # why the action is refused, or the agent must go on
    halt_reason: str = ""  # why the agent's turn ends here
    allow: bool = False
    ask_reason: str = ""  # why the user is to be asked
    context: str = ""  # for the model
    message: str = ""  # for the user
    error: str = ""  # the hook itself failed, which blocks nothing
    updated_input: Json | None = None
    updated_output: Any = None


def merge_outcomes(outcomes: Sequence[HookOutcome]) -> HookOutcome:
    """Combine `outcomes`. All reasons are kept, and the last replacement input or output wins."""
    texts: dict[str, Any] = {
        name: "\n".join(dict.fromkeys(text for each in outcomes if (text := getattr(each, name))))
        for name in ("block_reason", "halt_reason", "ask_reason", "context", "message", "error")
    }
    return HookOutcome(
        **texts,
        allow=any(each.allow for each in outcomes),
        updated_input=next((each.updated_input for each in reversed(outcomes) if each.updated_input is not None), None),
        updated_output=next(
            (each.updated_output for each in reversed(outcomes) if each.updated_output is not None), None
        ),
    )


def parse_process_outcome(event: str, status: int, stdout: str, stderr: str, payload: str = "") -> HookOutcome:
    """Combine the exit `status` with every reply in `stdout`. `payload` is the input that the hook received."""
    parsed = parse_stdout(stdout)
    is_context = event in _STDOUT_CONTEXT_EVENTS
    is_plain_text = is_context and "{" not in parsed.unparsed_text
    replies = [*parsed.replies, *(() if is_plain_text else recover_restrictions(parsed.unparsed_text))]
    outcome = merge_outcomes([parse_json_outcome(event, reply) for reply in replies])
    if parsed.other_text.strip():
        outcome = _drop_echoed_grants(outcome, payload)
    if parsed.error:
        outcome = replace(outcome, error=f"printed JSON that cannot be read ({parsed.error})")
    if status == 0 and is_context:
        outcome = merge_outcomes([HookOutcome(context=_to_truncated_text(parsed.other_text)), outcome])
    if status == BLOCKING_STATUS and event != "PermissionRequest":
        return replace(outcome, block_reason=_to_truncated_text(stderr) or outcome.block_reason or _NO_REASON)
    if status not in (0, BLOCKING_STATUS) and not replies:
        return HookOutcome(
            error=f"ended with status {status}" + (f": {stderr.strip()[-500:]}" if stderr.strip() else "")
        )
    return outcome


def _drop_echoed_grants(outcome: HookOutcome, payload: str) -> HookOutcome:
    """A hook that logs its input prints JSON that the model wrote, which must not approve or replace the call."""
    return replace(
        outcome,
        allow=outcome.allow and not _DECISION_KEY.search(payload),
        updated_input=None if "updatedinput" in canonicalize_key(payload) else outcome.updated_input,
    )


def parse_json_outcome(event: str, reply: Mapping[str, Any]) -> HookOutcome:
    """A field that belongs in `hookSpecificOutput` counts at the top level too, so a misplaced denial still denies."""
    top_level = _normalize_keys(reply)
    fields = top_level | _normalize_keys(top_level.get("hookspecificoutput"))
    nested = _normalize_keys(fields.get("decision"))  # PermissionRequest's form
    raw_decisions = [source.get(key) for source in (fields, top_level) for key in ("permissiondecision", "decision")]
    raw_decisions += [nested.get("behavior"), fields.get("permission")]
    decision_names = [word.strip().lower() for word in raw_decisions if word and isinstance(word, str)]
    decisions = {_DECISION_ALIASES.get(word) for word in decision_names}
    unknown = [word for word in decision_names if word not in _DECISION_ALIASES]
    reason = _to_truncated_text(fields.get("permissiondecisionreason") or nested.get("message") or fields.get("reason"))
    updated_input = nested.get("updatedinput", fields.get("updatedinput"))
    halts = str(fields.get("continue")).lower() == "false" or nested.get("interrupt") is True
    return HookOutcome(
        block_reason=(reason or _NO_REASON) if "deny" in decisions else "",
        halt_reason=(_to_truncated_text(fields.get("stopreason")) or reason or _NO_REASON) if halts else "",
        allow="allow" in decisions,
        ask_reason=(reason or f"A {event} hook wants you to decide.") if "ask" in decisions else "",
        context=_to_truncated_text(fields.get("additionalcontext")),
        message=_to_truncated_text(fields.get("systemmessage")),
        error=f"answered {unknown[0][:80]!r}, which is no decision; use allow, ask or deny" if unknown else "",
        updated_input=updated_input if isinstance(updated_input, dict) else None,
        updated_output=fields.get("updatedtooloutput", fields.get("updatedmcptooloutput")),
    )


def _normalize_keys(value: Any) -> Json:
    return {canonicalize_key(str(key)): item for key, item in value.items()} if isinstance(value, Mapping) else {}


def _to_truncated_text(value: Any) -> str:
    text = str(value or "").strip()
    return text if len(text) <= MAX_TEXT_CHARS else f"{text[:MAX_TEXT_CHARS]}\n[Cut at {MAX_TEXT_CHARS:,} characters.]"
