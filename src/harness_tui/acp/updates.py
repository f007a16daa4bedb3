"""Translates engine events to ACP session updates."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from acp import schema

from harness_tui.core import events
from harness_tui.core.api.agents import LEAD, TodosChanged
from harness_tui.core.api.commands import CommandsChanged
from harness_tui.core.merge.patches import parse_patch
from harness_tui.core.models.messages import AssistantMessage, Image, ToolCall, ToolResult, UserMessage
from harness_tui.core.text import format_code_block

Update = Any
_TOOL_KINDS: dict[str, Literal["read", "edit", "search", "execute", "think", "fetch", "switch_mode"]] = {
    "read_file": "read",
    "write_file": "edit",
    "edit_file": "edit",
    "glob": "search",
    "grep": "search",
    "find_symbol": "search",
    "bash": "execute",
    "web_fetch": "fetch",
    "web_search": "fetch",
    "task": "think",
    "todo_write": "think",
    "submit_plan": "switch_mode",
}
_MAX_LIVE_OUTPUT_CHARS = 4000


def make_message_chunk(text: str) -> Update:
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))


def make_text_content(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=text))


def make_code_content(text: str) -> schema.ContentToolCallContent:
    """Wrap `text` in a code fence, since editors render text as Markdown."""
    return make_text_content(format_code_block(text))


def parse_diff_edits(diff: str, directory: Path, path: Path | None = None) -> list[schema.FileEditToolCallContent]:
    """Return one edit with the old and new text for each hunk of the unified `diff`."""
    edits = []
    for file in parse_patch(diff):
        for hunk in file.hunks:
            old, new = ("".join(f"{line[1:]}\n" for line in hunk.lines if line[0] in signs) for signs in (" -", " +"))
            edit_path = str(path or directory / file.path)
            edits.append(schema.FileEditToolCallContent(path=edit_path, old_text=old or None, new_text=new))
    return edits


class EventTranslator:
    """Translates the lead's messages, and only the tool calls of other agents, prefixed with their names."""

    def __init__(self, workspace: Path) -> None:
        self.workspace = workspace
        self.working_directories: dict[str, Path] = {}
        self.pending_calls: dict[str, tuple[str, ToolCall]] = {}  # calls with no result yet, each with its agent
        self.output_by_call_id: dict[str, str] = {}  # of running calls
        self.commands: schema.AvailableCommandsUpdate | None = None  # the latest list
        self.reply_separator = ""  # editors concatenate chunks, so this separates two replies to one prompt
        self._has_streamed_text = False

    def translate(self, event: events.Event) -> Iterator[Update]:
        match event:
            case events.EntryAppended():
                yield from self.translate_entry(event.agent, event.entry, replaying=False)
            case events.ToolStarted() | events.ToolOutput() if (
                id_ := _qualify_call_id(event.agent, event.call_id)
            ) in self.pending_calls:
                delta = event.text if isinstance(event, events.ToolOutput) else ""
                self.output_by_call_id[id_] = text = (self.output_by_call_id.get(id_, "") + delta)[
                    -_MAX_LIVE_OUTPUT_CHARS:
                ]
                content: list[Any] | None = [make_code_content(text)] if text else None
                yield schema.ToolCallProgress(tool_call_id=id_, status="in_progress", content=content)
            case events.AgentEvent() if event.agent == LEAD:
                yield from self._translate_lead_event(event)
            case events.Alert():
                yield _make_notice_chunk(event.text)
            case events.ModeChanged():
                yield schema.CurrentModeUpdate(current_mode_id=event.mode)
            case events.SessionTitled():
                yield schema.SessionInfoUpdate(title=event.title)
            case CommandsChanged():
                commands = [
                    schema.AvailableCommand(
                        name=each.name, description=each.description, input=_make_command_input(each.hint)
                    )
                    for each in event.commands
                ]
                if (update := schema.AvailableCommandsUpdate(available_commands=commands)) != self.commands:
                    self.commands = update
                    yield update

    def translate_entry(self, agent: str, entry: events.Entry, replaying: bool) -> Iterator[Update]:
        match entry:
            case AssistantMessage():
                if agent == LEAD:
                    if entry.text and (replaying or not self._has_streamed_text):
                        yield make_message_chunk(self.reply_separator + entry.text)
                    self._has_streamed_text = False
                    self.reply_separator = "" if entry.calls else "\n\n"
                yield from (self._start_tool_call(agent, call) for call in entry.calls)
            case ToolResult():
                yield self._finish_tool_call(agent, entry)
            case UserMessage(origin="user") if replaying:
                self.reply_separator = ""
                yield schema.UserMessageChunk(content=schema.TextContentBlock(text=entry.display_text or entry.text))
                yield from (schema.UserMessageChunk(content=_make_image_block(image)) for image in entry.images)
            case events.Notice() if agent == LEAD and (replaying or not (entry.ends_turn or entry.echo)):
                yield _make_notice_chunk(entry.text)

    def resolve_call_path(self, agent: str, call: ToolCall | None) -> Path | None:
        raw_path = call.arguments.get("path") if call else None
        return self.working_directories.get(agent, self.workspace) / raw_path if isinstance(raw_path, str) else None

    def _translate_lead_event(self, event: events.AgentEvent) -> Iterator[Update]:
        match event:
            case events.TextDelta():
                yield make_message_chunk(self.reply_separator + event.text)
                self._has_streamed_text = True
                self.reply_separator = ""
            case events.ThinkingDelta():
                yield schema.AgentThoughtChunk(content=schema.TextContentBlock(text=event.text))
            case events.Retrying():
                self._has_streamed_text = False
                yield _make_notice_chunk(f"{event.reason.rstrip('.')}. Trying again.")
            case TodosChanged():
                steps = [schema.PlanEntry(content=t.content, status=t.status, priority="medium") for t in event.todos]
                yield schema.AgentPlanUpdate(entries=steps)
            case events.UsageUpdated():
                cost = None if event.total_cost is None else schema.Cost(amount=event.total_cost, currency="USD")
                yield schema.UsageUpdate(used=event.context_tokens, size=event.context_window, cost=cost)

    def _start_tool_call(self, agent: str, call: ToolCall) -> Update:
        id_, path = _qualify_call_id(agent, call.id), self.resolve_call_path(agent, call)
        self.pending_calls[id_] = (agent, call)
        return schema.ToolCallStart(
            tool_call_id=id_,
            title=call.display_title if agent == LEAD else f"{agent}: {call.display_title}",
            kind=_TOOL_KINDS.get(call.name, "other"),
            status="pending",
            locations=[schema.ToolCallLocation(path=str(path))] if path else None,
            raw_input=call.arguments,
        )

    def _finish_tool_call(self, agent: str, result: ToolResult) -> Update:
        id_ = _qualify_call_id(agent, result.call_id)
        _, call = self.pending_calls.pop(id_, (agent, None))
        self.output_by_call_id.pop(id_, None)
        content: list[Any] = parse_diff_edits(result.diff, self.workspace, self.resolve_call_path(agent, call))
        content = content or [make_code_content(result.text)]
        content += [schema.ContentToolCallContent(content=_make_image_block(image)) for image in result.images]
        return schema.ToolCallProgress(
            tool_call_id=id_, status="failed" if result.is_error else "completed", content=content
        )


def _qualify_call_id(agent: str, call_id: str) -> str:
    return call_id if agent == LEAD else f"{agent}/{call_id}"


def _make_notice_chunk(text: str) -> Update:
    return make_message_chunk("\n\n> " + text.replace("\n", "\n> ") + "\n\n")


def _make_image_block(image: Image) -> schema.ImageContentBlock:
    return schema.ImageContentBlock(data=image.data, mime_type=image.media_type)


def _make_command_input(hint: str) -> schema.AvailableCommandInput | None:
    return schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=hint)) if hint else None
