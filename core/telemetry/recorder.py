"""Converts a session's events to spans and metrics, named by OpenTelemetry's conventions for generative AI."""

import time
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import Meter
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from harness_tui.core.agent.session import Session
from harness_tui.core.agent.usage import UsageKey
from harness_tui.core.events import Activity, AgentJoined, EntryAppended, Retrying, ToolStarted, TurnEnded
from harness_tui.core.models.exchange import Usage
from harness_tui.core.models.messages import AssistantMessage, ToolCall, ToolResult, UserMessage, encode_json
from harness_tui.core.settings.variables import is_enabled

MAX_CONTENT_LENGTH = 16_000
_OPERATION = "gen_ai.operation.name"


class TelemetryRecorder:
    """A turn's span contains its requests and tool calls. Text of the conversation is exported only on request."""

    def __init__(self, session: Session, tracer: trace.Tracer, meter: Meter) -> None:
        self._session = session
        self._tracer = tracer
        env = session.config.env
        self._has_content = is_enabled(env.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", ""))
        self._has_user_prompts = is_enabled(env.get("OTEL_LOG_USER_PROMPTS", ""))
        carrier = {name: env.get(name.upper(), "") for name in ("traceparent", "tracestate")}
        self._root_context = TraceContextTextMapPropagator().extract(carrier, Context())
        self._turn_spans: dict[str, trace.Span] = {}  # by agent
        self._tool_spans: dict[tuple[str, str], trace.Span] = {}  # by agent and call id
        self._pending_calls: dict[tuple[str, str], ToolCall] = {}
        self._parent_call_ids: dict[str, str] = {}  # by subagent
        self._token_usage = meter.create_histogram("gen_ai.client.token.usage", "{token}")
        self._duration = meter.create_histogram("gen_ai.client.operation.duration", "s")
        self._cost = meter.create_counter("harness.cost.usage", "USD")
        self._tool_calls = meter.create_counter("harness.tool.calls", "{call}")
        session.subscribe(AgentJoined, lambda event: self._parent_call_ids.update({event.agent: event.call_id}))
        session.subscribe(Activity, self._on_activity)
        session.subscribe(TurnEnded, self._on_turn_ended)
        session.subscribe(Retrying, self._on_retrying)
        session.subscribe(ToolStarted, lambda event: self._start_tool_span(event.agent, event.call_id))
        session.subscribe(EntryAppended, self._on_entry_appended)
        session.usage_tracker.listeners.append(self._record_request)

    def end_open_spans(self) -> None:
        for spans in (self._tool_spans, self._turn_spans):
            while spans:
                spans.popitem()[1].end()

    def _start_span(
        self, operation: str, target: str, agent: str, parent: trace.Span | None, **options: Any
    ) -> trace.Span:
        attributes = {_OPERATION: operation, "gen_ai.agent.name": agent, "gen_ai.conversation.id": self._session.id}
        context = trace.set_span_in_context(parent) if parent else self._root_context
        return self._tracer.start_span(f"{operation} {target}", context, attributes=attributes, **options)

    def _on_activity(self, event: Activity) -> None:
        agent = self._session.agents.get(event.agent)
        if agent and agent.busy and agent.name not in self._turn_spans:
            call_id = self._parent_call_ids.get(agent.name, "")
            parent = self._tool_spans.get((agent.parent.name, call_id)) if agent.parent else None
            self._turn_spans[agent.name] = self._start_span("invoke_agent", agent.name, agent.name, parent)

    def _on_turn_ended(self, event: TurnEnded) -> None:
        if span := self._turn_spans.pop(event.agent, None):
            span.set_attribute("harness.outcome", event.outcome)
            if event.outcome == "failed":
                _mark_failed(span, "provider_unavailable" if event.provider_unavailable else "failed")
            span.end()

    def _on_retrying(self, event: Retrying) -> None:
        if span := self._turn_spans.get(event.agent):  # the reason may quote the request
            span.add_event("retry", {"attempt": event.attempt, "delay_seconds": float(event.delay_seconds)})

    def _on_entry_appended(self, event: EntryAppended) -> None:
        entry, turn_span = event.entry, self._turn_spans.get(event.agent)
        if isinstance(entry, ToolResult):
            self._end_tool_span(event.agent, entry)
        elif isinstance(entry, AssistantMessage):
            self._pending_calls |= {(event.agent, call.id): call for call in entry.calls}
            if self._has_content and turn_span and entry.text:
                turn_span.add_event("gen_ai.assistant.message", {"content": self._format_content(entry.text)})
        elif turn_span and isinstance(entry, UserMessage) and self._should_export_message(entry):
            turn_span.add_event("gen_ai.user.message", {"content": self._format_content(entry.text)})

    def _should_export_message(self, message: UserMessage) -> bool:
        return (self._has_content and message.origin != "note") or (self._has_user_prompts and message.origin == "user")

    def _start_tool_span(self, agent: str, call_id: str) -> None:
        if (call := self._pending_calls.get((agent, call_id))) and (agent, call_id) not in self._tool_spans:
            name = self._get_tool_name(call)
            span = self._start_span("execute_tool", name, agent, self._turn_spans.get(agent))
            span.set_attributes({"gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id})
            self._tool_spans[agent, call_id] = span

    def _end_tool_span(self, agent: str, result: ToolResult) -> None:
        self._start_tool_span(agent, result.call_id)  # a denied or invalid call has not started
        call = self._pending_calls.pop((agent, result.call_id), None)
        if not (call and (span := self._tool_spans.pop((agent, result.call_id), None))):
            return
        error_type = (result.error_code or "failed") if result.is_error else ""
        if error_type:
            _mark_failed(span, error_type)
        if self._has_content:
            span.set_attribute("gen_ai.tool.call.arguments", self._format_content(encode_json(call.arguments).decode()))
            span.set_attribute("gen_ai.tool.call.result", self._format_content(result.text))
        span.end()
        error_attributes = {"error.type": error_type} if error_type else {}
        self._tool_calls.add(1, {"gen_ai.tool.name": self._get_tool_name(call), **error_attributes})

    def _get_tool_name(self, call: ToolCall) -> str:
        """The name of an unknown tool is arbitrary text from the model."""
        return call.name if call.name in self._session.tools else "unknown"

    def _record_request(self, agent: str, key: UsageKey, usage: Usage) -> None:
        provider, _, model_id = usage.model.partition(":")
        attributes = {
            _OPERATION: "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model_id,
            "harness.purpose": key.purpose,
        }
        start_time = time.time_ns() - int(usage.seconds * 1e9)
        parent = self._turn_spans.get(agent)
        span = self._start_span("chat", model_id, agent, parent, kind=trace.SpanKind.CLIENT, start_time=start_time)
        span.set_attributes(attributes | ({"harness.task.id": key.task} if key.task else {}))
        span.set_attributes(
            {
                "gen_ai.usage.input_tokens": usage.prompt_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            }
        )
        if usage.cost is not None:
            span.set_attribute("harness.cost_usd", float(usage.cost))
            self._cost.add(float(usage.cost), attributes)
        span.end()
        self._duration.record(usage.seconds, attributes)
        for token_type, token_count in (("input", usage.prompt_tokens), ("output", usage.output_tokens)):
            self._token_usage.record(token_count, attributes | {"gen_ai.token.type": token_type})

    def _format_content(self, text: str) -> str:
        return self._session.config.redactor.redact(text)[:MAX_CONTENT_LENGTH]


def _mark_failed(span: trace.Span, error_type: str) -> None:
    span.set_status(trace.StatusCode.ERROR)
    span.set_attribute("error.type", error_type)
