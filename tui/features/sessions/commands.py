"""/clear, /resume, /rename, /fork, /export and /copy."""

import asyncio
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from harness_tui.core.api.sessions import SessionInfo
from harness_tui.core.errors import HarnessError
from harness_tui.core.models.messages import AssistantMessage
from harness_tui.process.live_sessions import list_session_sockets
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.dialogs.prompts import ask_confirmation, ask_text
from harness_tui.tui.external_programs import copy_to_clipboard
from harness_tui.tui.features.sessions import live_sessions
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.text import format_relative_time
from harness_tui.tui.transcript.timeline import Timeline

_SEARCH_BATCH_SIZE = 50
_CODE_FENCE_PATTERN = re.compile(r"^( *)(`{3,})[^`\n]*\n(.*?)\n *\2", re.DOTALL | re.MULTILINE)


async def clear_conversation(app: BaseApp, arguments: str) -> None:
    await _switch_session(app, "")


async def resume_conversation(app: BaseApp, arguments: str) -> None:
    if selected := arguments or ((info := await app.show_dialog(_build_session_picker(app))) and info.id):
        live_paths = await asyncio.to_thread(list_session_sockets, selected)
        if len(live_paths) == 1 and app.attachment.socket_path not in ("", *live_paths):
            app.attachment.switch_to(live_paths[0])
        else:
            await _switch_session(app, selected)


async def rename_conversation(app: BaseApp, arguments: str) -> None:
    await _rename_session(app, app.state.session_id, app.state.title, arguments)


async def fork_conversation(app: BaseApp, arguments: str) -> None:
    session_id = _require_nonempty_session(app)
    await _switch_session(app, (await app.engine.sessions.fork(session_id)).id)


async def export_conversation(app: BaseApp, arguments: str) -> None:
    app.show_notice(f"Exported to {await _export_session(app, _require_nonempty_session(app), arguments)}", "success")


async def copy_last_reply(app: BaseApp, arguments: str) -> None:
    if arguments.lower() not in ("", "code"):
        raise HarnessError("Use /copy for the last reply, or /copy code for its last code block.")
    name = app.main_screen.target_agent
    entries = await app.engine.agents.read_history(name, limit=500)
    found = [entry.text for _, entry in entries if isinstance(entry, AssistantMessage) and entry.text.strip()]
    if arguments:
        found = [
            re.sub(f"(?m)^{block[1]}", "", block[3]) for reply in found for block in _CODE_FENCE_PATTERN.finditer(reply)
        ]
    if not found:
        raise HarnessError(f"There is no {'code block' if arguments else 'reply'} to copy yet.")
    copy_to_clipboard(app, found[-1])


def _require_nonempty_session(app: BaseApp) -> str:
    if not app.state.title:
        raise HarnessError("This conversation is still empty.")
    return app.state.session_id


async def _switch_session(app: BaseApp, target_id: str) -> None:
    busy_agents = ", ".join(name for name, agent in app.state.agents.items() if agent.is_busy)
    warning = f"Still working: {busy_agents}. Leaving stops them; /resume brings the conversation back."
    if target_id != app.state.session_id and (
        not busy_agents or await ask_confirmation(app, "Leave this conversation?", [warning], "leave")
    ):
        with app.main_screen.progress_indicators.track_operation(
            "Opening the conversation" if target_id else "Starting a conversation"
        ):
            await app.open_session(target_id)


async def _rename_session(app: BaseApp, session_id: str, old_title: str, title: str = "") -> None:
    new_title = title or await ask_text(app, "Rename", text=old_title) or ""
    if new_title.strip():
        await app.engine.sessions.rename(session_id, new_title)


async def _export_session(app: BaseApp, session_id: str, name: str = "") -> Path:

    directory = app.config.paths.workspace
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    unused_path = next(
        path for suffix in suffixes if not (path := directory / f"conversation-{session_id[:8]}{suffix}.md").exists()
    )
    path = app.config.paths.expand_path(name.strip("'\""), directory) if name else unused_path
    if path.exists():
        raise HarnessError(f"{path} exists already; name a new file.")
    content = await app.engine.sessions.export_markdown(session_id)
    await asyncio.to_thread(path.write_text, content, encoding="utf-8")
    return path


def _build_session_picker(app: BaseApp) -> Picker[SessionInfo]:
    async def search_sessions() -> Sequence[SessionInfo]:
        """Search in batches, and start again as soon as the query changes."""
        candidates = await app.engine.sessions.list_sessions()
        while query := picker.filter_text:
            matches: list[SessionInfo] = []
            for start in range(0, len(candidates), _SEARCH_BATCH_SIZE):
                matches += await app.engine.sessions.filter_sessions(
                    candidates[start : start + _SEARCH_BATCH_SIZE], query
                )
                if query != picker.filter_text:
                    break
            else:
                return matches
        return candidates

    async def load_items() -> list[PickerItem[SessionInfo]]:
        infos = await search_sessions()
        return [
            PickerItem(
                info, info.title, "open now" if info.id == app.state.session_id else format_relative_time(info.updated)
            )
            for info in infos
        ]

    async def load_preview(info: SessionInfo) -> DocumentParts:
        timeline = Timeline(lambda _: None, lambda: None)
        timeline.prepend(await app.engine.sessions.read_last_entries(info.id, limit=8))
        return timeline.get_blocks()

    async def rename_selected(info: SessionInfo) -> None:
        await _rename_session(app, info.id, info.title)

    async def fork_selected(info: SessionInfo) -> None:
        picker.close(await app.engine.sessions.fork(info.id))

    async def export_selected(info: SessionInfo) -> None:
        app.show_notice(f"Exported to {await _export_session(app, info.id)}", "success")
        picker.close()

    async def delete_selected(info: SessionInfo) -> None:
        if info.id == app.state.session_id:
            raise HarnessError("That is the open conversation; /clear leaves it, and then it can be deleted.")
        if await ask_confirmation(
            app, "Delete this conversation?", [[(info.title, "bold")], "", "It cannot be undone."], "delete"
        ):
            await app.engine.sessions.delete(info.id)

    actions = {
        "ctrl+r": ("rename", rename_selected),
        "ctrl+f": ("fork", fork_selected),
        "ctrl+e": ("export", export_selected),
        "ctrl+d": ("delete", delete_selected),
    }
    empty_message = "No conversation in this directory yet."
    picker = Picker(
        "Conversations",
        load_items,
        detail=load_preview,
        actions=actions,
        empty_message=empty_message,
        accept_label="resume",
        source_filters=True,
    )
    return picker


COMMANDS = [
    Command("clear", "Start a new conversation", clear_conversation),
    Command("new", "Same as /clear", clear_conversation, is_overridable=True),
    Command("resume", "Search, resume, rename, fork, export or delete conversations", resume_conversation, "[ID]"),
    Command("rename", "Give this conversation a title", rename_conversation, "[TITLE]"),
    Command("fork", "Go on in a copy of this conversation", fork_conversation),
    Command("export", "Save this conversation as Markdown", export_conversation, "[FILE]"),
    Command("copy", "Copy the last reply, or its last code block", copy_last_reply, "[code]"),
    *live_sessions.COMMANDS,
]
