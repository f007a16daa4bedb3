"""Presents subagents and teammates as Claude Code's tasks."""

import time
from dataclasses import dataclass, field

from harness_tui.core.events import TurnEnded
from harness_tui.core.models.messages import Json
from harness_tui.core.text import one_line

_STATUS_BY_OUTCOME = {"done": "completed", "interrupted": "stopped"}


@dataclass
class AgentTask:
    """Formats the system messages about one agent other than the lead."""

    name: str
    kind: str
    call_id: str  # the parent of its messages
    description: str = ""  # empty until it has started
    tool_call_count: int = 0
    token_count: int = 0
    started_at: float = field(default_factory=time.monotonic)

    def format_start(self, prompt: str) -> Json:
        self.description = one_line(prompt, 80) or self.name
        task_type = "local_agent" if self.kind == "subagent" else "in_process_teammate"
        return self._format_record("task_started", description=self.description, task_type=task_type, prompt=prompt)

    def format_progress(self, tool_name: str) -> Json:
        self.tool_call_count += 1
        return self._format_record(
            "task_progress", description=self.description, last_tool_name=tool_name, usage=self._format_usage()
        )

    def format_end(self, turn: TurnEnded) -> list[Json]:
        self.description = ""  # a teammate's next turn starts the task again
        status = _STATUS_BY_OUTCOME.get(turn.outcome, "failed")
        patch = {"status": "killed" if status == "stopped" else status, "end_time": round(time.time() * 1000)}
        return [
            self._format_record("task_updated", patch=patch),
            self._format_record(
                "task_notification", status=status, output_file="", summary=turn.text, usage=self._format_usage()
            ),
        ]

    def _format_usage(self) -> Json:
        duration_ms = round((time.monotonic() - self.started_at) * 1000)
        return {"total_tokens": self.token_count, "tool_uses": self.tool_call_count, "duration_ms": duration_ms}

    def _format_record(self, subtype: str, **fields: object) -> Json:
        return {"type": "system", "subtype": subtype, "task_id": self.name, "tool_use_id": self.call_id, **fields}
