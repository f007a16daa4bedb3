"""`--json-schema`: collects the lead's final answer as JSON, and validates it."""

import json
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import LEAD_ONLY, Call, Tool, ToolOutcome
from harness_tui.core.errors import SettingsError, TurnHaltedError
from harness_tui.core.models.messages import Json, UserMessage
from harness_tui.core.text import one_line

TOOL_NAME = "StructuredOutput"
LIMIT_NAME = "max_structured_output_retries"
MAX_ATTEMPTS = 5
_MAX_LISTED_ERRORS = 10
_WRAPPER_KEY = "value"
_ROOT_KEYWORDS = ("$schema", "$defs", "definitions")
_FENCED_BLOCK = re.compile(r"```(?:json)?\s*\n(.*)```", re.DOTALL | re.IGNORECASE)
_REMINDER = f"Call the {TOOL_NAME} tool now, with your final answer. A reply in text does not reach the user."


class StructuredOutputCollector:
    """Raises `SettingsError` if `schema` is invalid."""

    def __init__(self, session: Session, schema: Json) -> None:
        validator_type = validator_for(schema, default=Draft202012Validator)
        try:
            validator_type.check_schema(schema)
        except SchemaError as error:
            raise SettingsError(f"--json-schema is invalid at {error.json_path}: {error.message}.") from None
        self._session = session
        self._validator = validator_type(schema, registry=Registry())  # the default registry downloads each `$ref`
        # The APIs accept only a plain object as a tool's arguments.
        self._is_wrapped = schema.get("type") != "object" or not schema.keys().isdisjoint(("anyOf", "oneOf", "allOf"))
        self._is_required = False
        self._failure_count = 0
        self.output_json: str | None = None  # the valid answer to the latest user message
        self.tool: Tool[Any] = Tool(
            TOOL_NAME,
            "Give your final answer, once all work is done. You must call it to finish; it ends your turn.",
            dict,
            "coordinate",
            self._submit_output,
            agent_kinds=LEAD_ONLY,
            small_context=True,
            schema=_wrap_schema(schema) if self._is_wrapped else {"properties": {}} | schema,
        )

    async def on_input(self, agent: Agent, message: UserMessage) -> Sequence[UserMessage]:
        if agent is self._session.lead and message.origin == "user":
            self._is_required = True
            self._failure_count = 0
            self.output_json = None
        return ()

    async def request_missing_output(self) -> bool:
        """Start a turn if the lead has finished without an answer, and return whether it did.

        This runs when no work is pending, since the lead also ends its turn to wait for teammates and jobs.
        """
        lead = self._session.lead
        is_idle = not any(agent.busy for agent in self._session.agents.values())
        is_finished = is_idle and lead.last_turn is not None and lead.last_turn.outcome == "done"
        if not (self._is_required and is_finished) or self.output_json is not None:
            return False
        errors = self._accept_reply_text(lead.last_text)
        if self.output_json is not None:
            return False
        self._failure_count += 1
        if self._failure_count >= MAX_ATTEMPTS:
            return lead.try_start_turn(self._halt_turn)
        lead.post_message(UserMessage(f"{_REMINDER} {errors}".strip(), origin="note", sender=TOOL_NAME))
        return True

    def _accept_reply_text(self, text: str) -> str:
        """Accept `text` if it is valid JSON, as a model that ignores the tool sends. Return any schema errors."""
        fenced = _FENCED_BLOCK.search(text)
        try:
            return self._accept_value(json.loads(fenced[1] if fenced else text))
        except (ValueError, RecursionError):
            return ""

    def _accept_value(self, value: Any) -> str:
        """Keep `value` if it is valid. Otherwise return its errors. Raises `ValueError` for NaN and infinity."""
        try:
            errors = list(islice(self._validator.iter_errors(value), _MAX_LISTED_ERRORS))
        except Unresolvable as error:
            raise TurnHaltedError(f"--json-schema has a `$ref` outside the schema: {error.ref}.", "schema") from None
        if errors:
            details = "; ".join(f"{error.json_path}: {one_line(error.message, 300)}" for error in errors)
            return f"The output does not match the schema: {details}."
        self.output_json = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
        return ""

    async def _submit_output(self, call: Call, arguments: Json) -> ToolOutcome:
        is_wrapped = self._is_wrapped and arguments.keys() == {_WRAPPER_KEY}
        if not (errors := self._accept_value(arguments[_WRAPPER_KEY] if is_wrapped else arguments)):
            call.agent.awaits_message = True
            return ToolOutcome("The output was accepted.")
        self._failure_count += 1
        outcome = call.finish(ToolOutcome(errors, is_error=True, error_code="invalid_argument"))
        if self._failure_count >= MAX_ATTEMPTS:
            await self._halt_turn()
        return outcome

    async def _halt_turn(self) -> str:
        raise TurnHaltedError(
            f"The model gave no output that matches --json-schema in {MAX_ATTEMPTS} attempts.", LIMIT_NAME
        )


def _wrap_schema(schema: Json) -> Json:
    """Return the schema of an object whose one property has `schema`. Definitions stay at the root, for `$ref`."""
    inner = {key: value for key, value in schema.items() if key not in _ROOT_KEYWORDS}
    outer = {key: value for key, value in schema.items() if key in _ROOT_KEYWORDS}
    return outer | {"type": "object", "properties": {_WRAPPER_KEY: inner}, "required": [_WRAPPER_KEY]}
