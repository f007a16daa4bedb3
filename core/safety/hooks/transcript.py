"""Writes a conversation as the JSON lines that hooks expect at `transcript_path`."""

import json
from contextlib import suppress
from pathlib import Path

from harness_tui.core.agent import claude_code_format
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call
from harness_tui.core.events import AgentLeft, Entry, EntryAppended, HistoryReplaced
from harness_tui.core.models.messages import AssistantMessage, Json, ToolResult, UserMessage
from harness_tui.core.safety.hooks.tool_formats import build_tool_input
from harness_tui.core.safety.tool_names import to_claude_tool_name


class HookTranscriptWriter:
    """Creates a transcript file when a hook first needs it, and then appends to it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._active_transcripts: dict[str, tuple[Agent, Path]] = {}
        session.subscribe(EntryAppended, self._on_entry_appended)
        session.subscribe(HistoryReplaced, lambda event: self._active_transcripts.pop(event.agent, None))
        session.subscribe(AgentLeft, lambda event: self._active_transcripts.pop(event.agent, None))

    def ensure_transcript(self, agent: Agent) -> Path:
        path = agent.get_output_path("transcript").with_suffix(".jsonl")
        if agent.name not in self._active_transcripts:
            with suppress(OSError):  # a full disk must not keep a guard from running
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("w", encoding="utf-8") as file:
                    file.writelines(self._format_entry(agent, *each) for each in agent.conversation.read_history())
                self._active_transcripts[agent.name] = agent, path
        return path

    def _on_entry_appended(self, event: EntryAppended) -> None:
        if found := self._active_transcripts.pop(event.agent, None):
            agent, path = found
            with suppress(OSError):
                with path.open("a", encoding="utf-8") as file:
                    file.write(self._format_entry(agent, event.id, event.entry))
                self._active_transcripts[event.agent] = found

    def _format_entry(self, agent: Agent, entry_id: int, entry: Entry) -> str:
        record: Json
        match entry:
            case AssistantMessage():
                record = claude_code_format.format_assistant_message(entry)
                uses = (block for block in record["message"]["content"] if block["type"] == "tool_use")
                for block, call in zip(uses, entry.calls, strict=True):
                    block.update(name=to_claude_tool_name(call.name), input=build_tool_input(Call(agent, call, 0)))
            case ToolResult():
                record = claude_code_format.format_tool_result(entry)
            case UserMessage() if entry.origin != "note":
                record = {"type": "user", "message": {"role": "user", "content": entry.model_text}}
                record |= {} if entry.origin == "user" else {"isMeta": True}
            case _:
                return ""
        record |= {
            "uuid": f"{self._session.id}-{entry_id}",
            "sessionId": self._session.id,
            "cwd": str(agent.working_directory),
        }
        return self._session.config.redact(to_compact_json(record)) + "\n"


def to_compact_json(record: Json) -> str:
    """Encode `record` without spaces, as scripts that grep for `"role":"assistant"` expect."""
    return json.dumps(record, ensure_ascii=False, separators=(",", ":"))
