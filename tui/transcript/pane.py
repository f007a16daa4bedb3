"""The transcript widget: an agent's stored history, paged in on demand, followed by the streaming reply."""

import time
from collections.abc import Sequence

from textual import events as ui

from harness_tui.core import events
from harness_tui.core.api.runner import DELTA_BATCH_SECONDS
from harness_tui.core.events import Notice, NoticeLevel
from harness_tui.core.models.messages import AssistantMessage
from harness_tui.tui.external_programs import copy_to_clipboard
from harness_tui.tui.rendering.pager import Pager
from harness_tui.tui.rendering.text import (
    DOT_SEPARATOR,
    Line,
    fit,
    format_duration,
    format_hints,
    join_lines,
    measure_line,
)
from harness_tui.tui.state import LEAD, AgentState
from harness_tui.tui.transcript.scrollback import Scrollback
from harness_tui.tui.transcript.selection import Selection, SelectionPoint, select_word_or_line
from harness_tui.tui.transcript.streaming_reply import StreamingReplyView
from harness_tui.tui.transcript.timeline import Timeline
from harness_tui.tui.transcript.welcome import render_welcome
from harness_tui.tui.widgets.canvas import Canvas, Frame
from harness_tui.tui.widgets.progress import get_spinner_frame

_SLOW_COMMAND_SECONDS = 3
_MIN_DETAIL_WIDTH = 12
_MAX_DETAIL_WIDTH = 60


class Transcript(Canvas):
    DEFAULT_CSS = "Transcript { height: 1fr; }"

    def __init__(self, agent_name: str) -> None:
        super().__init__()
        self.agent = self._heading = agent_name
        self.hints: Sequence[tuple[str, str]] = ()
        self._active = False
        self._drawn_at = 0.0
        self._selection: Selection | None = None
        self._mouse_down_point: SelectionPoint | None = None
        self._reset_view()

    @property
    def heading(self) -> str:
        return self._heading

    @heading.setter
    def heading(self, heading: str) -> None:
        self._heading = heading
        self.repaint()

    @property
    def active(self) -> bool:
        return self._active

    @active.setter
    def active(self, active: bool) -> None:
        self._active = active
        self.repaint()

    def on_mount(self) -> None:
        self.harness_app.event_bus.subscribe(self, events.AgentEvent, self._handle_agent_event)
        self.harness_app.event_bus.subscribe(self, events.SessionOpened, lambda _: self._load_history())
        self.harness_app.event_bus.subscribe(self, events.SessionTitled, lambda _: self.repaint())
        if self.harness_app.state.session_id:
            self._load_history()

    def show_notice(self, text: str, level: NoticeLevel) -> None:
        self._scrollback.add(0, Notice(text, level), is_following=True)
        self.repaint()

    def toggle_block_expansion(self) -> None:
        """Expand or collapse every tool call and thinking block."""
        self.timeline.toggle_block_expansion()
        self._selection = None
        self.repaint()

    def scroll_by_key(self, key: str) -> bool:
        """Scroll by the pager key `key`, and return whether it is one."""
        moved = self.pager.process_key(key)
        if key == "home" and not self._scrollback.has_first_page:
            self._scrollback.jump_to_edge(to_first=True)
            self._pending_jump_key = key
        elif key == "end" and not self._scrollback.has_last_page:
            self._scrollback.jump_to_edge(to_first=False)
            self._pending_jump_key = key
        self.repaint()
        return moved

    def handle_wheel(self, rows: int) -> None:
        self.pager.scroll(rows)
        self.repaint()

    def handle_tick(self) -> None:
        # Otherwise streaming already repaints the spinner.
        if time.monotonic() > self._drawn_at + 2 * DELTA_BATCH_SECONDS:
            self.harness_app.repaint_scheduler.request_repaint(self)

    def draw_rows(self, width: int, height: int) -> list[Line]:
        self._drawn_at = time.monotonic()
        pager, scrollback = self.pager, self._scrollback
        pager.is_following &= scrollback.has_last_page
        if pager.is_following and not self._selection:
            scrollback.trim()
        stored = self.timeline.get_blocks()
        streaming_blocks = (
            self._streaming_reply.get_blocks(self._agent_state, self.timeline.is_expanded)
            if scrollback.has_last_page
            else []
        )
        pager.set_blocks(stored + streaming_blocks if stored else streaming_blocks[1:])
        should_overscroll = self._agent_state.is_busy and not self.harness_app.config.settings.ui.smooth_scroll
        rows = pager.render_viewport(width, height, height // 4 if should_overscroll else 0)
        if pager.top[0] < height:
            scrollback.load_older_page()
        if pager.top[0] + 2 * height > len(stored):
            scrollback.load_newer_page()
        if not rows and self.agent == LEAD and not self.harness_app.state.title:
            return render_welcome(self.harness_app.config.paths, width, height)
        return list(map(self._selection.highlight_row, self.pager.visible_positions, rows)) if self._selection else rows

    def get_frame(self) -> Frame:
        title = [(self._heading, "bold accent" if self._active else "bold")]
        if self.agent == LEAD and self.harness_app.state.title:
            title += [DOT_SEPARATOR, (self.harness_app.state.title, "muted")]
        style = "warning" if self._agent_state.activity.state == "needs_you" else "accent" if self._active else "faint"
        if self.pager.is_following or not self.pager.blocks:
            return Frame(title, style, self._format_activity(), format_hints(self.hints))
        return Frame(
            title,
            style,
            self._format_activity(),
            format_hints(self.hints) or [("↓ more", "accent")],
            self.pager.scroll_fraction,
        )

    def on_mouse_down(self, event: ui.MouseDown) -> None:
        self._mouse_down_point = self._get_mouse_point(event) if event.button == 1 else None
        self._selection = None
        self.repaint()

    def on_mouse_move(self, event: ui.MouseMove) -> None:
        if (
            self._mouse_down_point
            and event.button
            and (self._selection or self._get_mouse_point(event) != self._mouse_down_point)
        ):
            self.capture_mouse()
            if not 0 < event.y < self.outer_size.height - 1:
                self.pager.scroll(1 if event.y > 0 else -1)
            self.pager.is_following = False
            self._selection = Selection(self._mouse_down_point, self._get_mouse_point(event) or self._mouse_down_point)
            self.repaint()

    def on_mouse_up(self, event: ui.MouseUp) -> None:
        mouse_down_point = self._mouse_down_point
        self._mouse_down_point = None
        self.release_mouse()
        if self._selection:
            self._copy_selection(self._selection)
        elif (
            mouse_down_point
            and 0 < event.y <= len(self.pager.visible_positions)
            and (point := self._get_mouse_point(event))
        ):
            block = self.pager.blocks[point.position[0]]
            if block.on_click:
                block.on_click(block.get_lines(self.pager.width)[point.position[1]])

    def on_click(self, event: ui.Click) -> None:
        """Select a word on a double click, and a line on a triple click."""
        if (
            event.chain > 1
            and 0 < event.y <= len(self.pager.visible_positions)
            and (point := self._get_mouse_point(event))
        ):
            rows = self.pager.blocks[point.position[0]].get_lines(self.pager.width)
            if selection := select_word_or_line(point, rows, whole_line=event.chain > 2):
                self._selection = selection
                self._copy_selection(selection)
                self.repaint()

    def on_resize(self) -> None:
        self._selection = self._mouse_down_point = None

    def _copy_selection(self, selection: Selection) -> None:
        if text := selection.extract_text(self.pager.blocks, self.pager.width):
            copy_to_clipboard(self.harness_app, text)
        self.pager.is_following = self.pager.at_end

    @property
    def _agent_state(self) -> AgentState:
        return self.harness_app.state.get_agent(self.agent)

    def _get_mouse_point(self, event: ui.MouseEvent) -> SelectionPoint | None:
        positions = self.pager.visible_positions
        return (
            SelectionPoint(positions[max(min(event.y, len(positions)) - 1, 0)], max(event.x - 2, 0))
            if positions
            else None
        )

    def _reset_view(self) -> None:
        self.timeline = Timeline(self._get_call_output, self._handle_item_toggled)
        self.pager = Pager(follow=True)
        self._streaming_reply = StreamingReplyView()
        self._scrollback = Scrollback(self.harness_app, self.agent, self.timeline, self._handle_page_loaded)
        self._selection = self._mouse_down_point = None
        self._pending_jump_key = ""  # "home" or "end" while that page is loading

    def _load_history(self) -> None:
        self._reset_view()
        self._scrollback.jump_to_edge(to_first=False)
        self._pending_jump_key = "end"
        self._update_spinner()

    def _handle_page_loaded(self) -> None:
        if key := self._pending_jump_key:
            self.pager = Pager(follow=True)
            self._pending_jump_key = ""
            self.pager.is_following = key == "end"
        self._selection = self._mouse_down_point = None
        self.repaint()

    def _handle_item_toggled(self) -> None:
        """Repaint without following the end, so that the clicked row stays in position."""
        self.pager.is_following = False
        self.repaint_now()
        self.pager.is_following = self.pager.at_end
        self.repaint()

    def _handle_agent_event(self, event: events.AgentEvent) -> None:
        if event.agent != self.agent:
            if not isinstance(event, events.Activity) or not (
                call := self.harness_app.state.get_agent(event.agent).call_id
            ):
                return
            self.timeline.invalidate_call(call)
        elif isinstance(event, events.ToolStarted | events.ToolOutput):
            self.timeline.invalidate_call(event.call_id)
        elif isinstance(event, events.HistoryReplaced):
            self._load_history()
        elif isinstance(event, events.Activity | events.AgentLeft):
            self._update_spinner()
        elif isinstance(event, events.EntryAppended):
            hidden = not self.outer_size.width
            self._selection = self._selection if self._mouse_down_point else None
            self._scrollback.add(event.id, event.entry, is_following=self.pager.is_following)
            if hidden and self.pager.is_following:
                self._scrollback.trim()
            if isinstance(event.entry, AssistantMessage):
                self._streaming_reply = StreamingReplyView()
        elif isinstance(event, events.PartialReplyDiscarded | events.Retrying):
            self._streaming_reply = StreamingReplyView()
        self.harness_app.repaint_scheduler.request_repaint(self)

    def _update_spinner(self) -> None:
        state = self._agent_state.activity.state
        ticker = self.harness_app.spinner_ticker if self.agent == LEAD else self.harness_app.ticker
        ticker.set_subscribed(self, state not in ("idle", "needs_you"))

    def _get_call_output(self, call_id: str) -> str | None:
        """Return the live output of `call_id`, or the subagent's activity if the call started one."""
        output = self._agent_state.output_by_call_id.get(call_id)
        if output == "":
            subagent_activities = (
                agent.activity for agent in self.harness_app.state.agents.values() if agent.call_id == call_id
            )
            return "\n".join(
                f"{activity.agent}: {activity.detail or activity.state}" for activity in subagent_activities
            )
        return output

    def _format_activity(self) -> Line:
        app, state = self.harness_app, self._agent_state
        activity, now = state.activity, time.time()
        if not state.is_busy:
            return []
        if activity.state == "needs_you":
            return [("! needs you", "bold warning")]
        activity_text = activity.detail or ("writing" if state.text_deltas else activity.state)
        elapsed_text = f" {format_duration(now - activity.started_at)}"
        if activity.state == "retrying" and state.retry:
            remaining_seconds = state.retry_deadline - now
            activity_text = f"retry {state.retry.attempt}"
            elapsed_text = f" in {remaining_seconds:.0f} s" if remaining_seconds >= 0.5 else ""
        elif activity.state == "suspended":
            elapsed_text = f", resumes in {format_duration(state.retry_deadline - now + 1)}"
        hints = [] if app.main_screen.target_agent != self.agent or self.hints else [("interrupt", "interrupts")]
        if hints and activity.detail.startswith(("bash ", "!")) and now - activity.started_at > _SLOW_COMMAND_SECONDS:
            hints.append(("background", "sends it to the background"))
        keys = ([(f"{app.commands.get_shortcut_label(name)} {effect}", "muted")] for name, effect in hints)
        suffix = join_lines([[(elapsed_text, "muted")], *keys])
        detail_width = min(max(self.outer_size.width - measure_line(suffix) - 8, _MIN_DETAIL_WIDTH), _MAX_DETAIL_WIDTH)
        icon = ("◷ ", "warning") if activity.state == "suspended" else (f"{get_spinner_frame()} ", "accent")
        return [icon, *fit([(activity_text, "")], detail_width), *suffix]
