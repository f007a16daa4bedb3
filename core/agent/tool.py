"""The definition of a tool, and the context of one call."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from harness_tui.core.agent.access import Access, AccessGrant
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.role import AgentKind
from harness_tui.core.agent.session_context import SessionContext
from harness_tui.core.agent.truncation import truncate_to_file
from harness_tui.core.errors import ErrorCode
from harness_tui.core.events import ToolOutput
from harness_tui.core.host.text import redact_truncated_keys
from harness_tui.core.models.exchange import ToolSpec
from harness_tui.core.models.messages import Image, Json, ToolCall, ToolResult

A = TypeVar("A")
ToolEffect = Literal["read", "write", "execute", "coordinate"]
ALL_AGENT_KINDS: frozenset[AgentKind] = frozenset({"lead", "teammate", "subagent"})
LEAD_ONLY: frozenset[AgentKind] = frozenset({"lead"})
TEAM_AGENT_KINDS: frozenset[AgentKind] = frozenset({"lead", "teammate"})


class Args(Struct, frozen=True, forbid_unknown_fields=True):
    """Describe a field with `Annotated[T, Meta(description=...)]`, and only where its name is not enough."""


class ToolOutcome(Struct, frozen=True):
    """The fields of a `ToolResult` that a tool sets."""

    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    summary: str = ""
    diff: str = ""
    model_only_text: str = ""
    keep_in_context: bool = False
    error_code: ErrorCode | Literal[""] = ""


@dataclass(frozen=True)
class Tool(Generic[A]):
    name: str
    description: str
    args: type[A]
    effect: ToolEffect
    run: Callable[[Call, A], Awaitable[ToolOutcome | str]]
    touches: Callable[[Call, A], Sequence[Access] | Awaitable[Sequence[Access]]] = lambda call, args: ()
    agent_kinds: frozenset[AgentKind] = ALL_AGENT_KINDS  # the kinds of agent that are offered it by default
    small_context: bool = False  # also offered to a model with a small context window
    parallel: bool = False  # runs concurrently with adjacent calls of a reply, as reads always do
    schema: Json | None = None  # only for arguments that no type describes
    is_supported: Callable[[Agent], bool] | None = None  # if set, it is offered only while this holds for the agent

    @cached_property
    def spec(self) -> ToolSpec:
        args: type = self.args  # mypy does not accept `type[A]` as hashable
        return ToolSpec(self.name, self.description, self.schema or derive_schema(args))


@cache
def derive_schema(args: type) -> Json:
    """Return a minimal JSON schema for `args`, since every request includes it. Callers must not modify it."""
    (root,), definitions = msgspec.json.schema_components([args], ref_template="{name}")

    def simplify_schema(schema: Json) -> Json:
        if "$ref" in schema:
            return simplify_schema(
                {key: value for key, value in definitions[schema["$ref"]].items() if key != "description"}
            )
        options = [option for option in schema.get("anyOf", ()) if option.get("type") != "null"]
        if len(options) == 1:
            return simplify_schema(options[0]) | {key: schema[key] for key in ("description",) if key in schema}
        simplified = {key: schema[key] for key in ("type", "enum", "description", "required") if schema.get(key)}
        if "enum" in simplified:
            simplified["type"] = "string"
        if options:
            simplified["anyOf"] = [simplify_schema(option) for option in options]
        if isinstance(schema.get("items"), dict):
            simplified["items"] = simplify_schema(schema["items"])
        if "properties" in schema:
            simplified["properties"] = {name: simplify_schema(value) for name, value in schema["properties"].items()}
        return simplified

    return simplify_schema(root)


class CallRevisedError(Exception):
    """A script approved a call with other arguments, which must be validated and authorized again."""


@dataclass(eq=False)
class Call:
    """The state of one tool call in the dispatcher."""

    agent: Agent
    request: ToolCall
    max_chars: int  # the maximum length of the result; longer output is written to a file
    arguments: Json = field(init=False)  # a hook may replace them
    hook_decision: tuple[Literal["allow", "ask"], str] | None = None  # a hook's decision and its reason
    grant: AccessGrant = field(default_factory=AccessGrant)
    is_approved: bool = False  # a script has approved `arguments`, so authorization asks no further question
    is_authorized: bool = False  # authorization has ended, so a later request concerns something else
    result: ToolResult | None = None

    def __post_init__(self) -> None:
        self.arguments = self.request.arguments

    @property
    def session(self) -> SessionContext[Agent]:
        return self.agent.session

    @property
    def full_output_path(self) -> Path:
        return self.agent.get_output_path(self.request.id)

    def path(self, raw_path: str) -> Path:
        return self.session.paths.expand_path(raw_path, self.agent.working_directory)

    def find_placeholders(self) -> list[str]:
        """Return the placeholders for redacted credentials that the arguments contain."""
        texts = [value for value in self.arguments.values() if isinstance(value, str) and " hidden]" in value]
        return [each for text in texts for each in self.session.config.redactor.find_placeholders(text)]

    def stream_output(self, text: str) -> None:
        """Emit `text` as live output of the running call."""
        self.session.emit(ToolOutput(self.agent.name, self.request.id, self.session.config.redactor.redact(text)))

    def finish(self, output: ToolOutcome | str) -> ToolOutcome:
        """Store `output` as the result, unless one is stored already.

        The dispatcher calls this with the tool's return value. A tool calls it earlier to store its change and its
        result in one transaction, or to keep partial output when it is cancelled.
        """
        output = ToolOutcome(output) if isinstance(output, str) else output
        if self.result is None:
            config = self.session.config
            redact = config.redactor.redact
            fields: Json = {name: redact(v) if isinstance(v, str) else v for name, v in asdict(output).items()}
            fields["error_code"] = output.error_code
            text = fields["text"]
            if "…" in text or " cut]" in text:
                text = redact_truncated_keys(text, [*config.secrets, *config.redactor.known_values])
            fields["text"] = truncate_to_file(text, self.max_chars, self.full_output_path)
            result = ToolResult(self.request.id, self.request.name, **fields)
            self.agent.conversation.append(result)
            self.session.store.call_after_commit(lambda: setattr(self, "result", result))
        return output


AnyTool = Tool[Any]
