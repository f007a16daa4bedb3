"""Serves the session's socket, for `attach`, `ps`, `send` and `stop`, and ends a detached session that is idle."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import time
from typing import TYPE_CHECKING

from harness_tui.core.errors import HarnessError, format_os_error
from harness_tui.core.events import EntryAppended, Event, SessionOpened
from harness_tui.core.models.messages import UserMessage
from harness_tui.core.text import one_line
from harness_tui.process import sockets
from harness_tui.process.confinement import is_sandboxed
from harness_tui.process.installation import take_pending_snapshot
from harness_tui.process.live_sessions import format_socket_name
from harness_tui.tui.attachment import TerminalAttachment
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.prompt.submission import submit_script_message
from harness_tui.tui.rendering.scheduling import call_later

if TYPE_CHECKING:
    from harness_tui.process.channel import Channel, Message
    from harness_tui.process.live_sessions import SessionStatus


class SessionServer:
    def __init__(self, app: BaseApp, attachment: TerminalAttachment) -> None:
        self._app = app
        self._attachment = attachment
        self._listener: sockets.Listener | None = None
        self._channels: set[Channel] = set()
        self._updated_at = time.time()
        self._last_activity_time = time.monotonic()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._is_protected_from_logout = False
        app.event_bus.subscribe(None, Event, self._handle_event)
        attachment.after_detach += [self._restart_idle_timer, self._protect_from_logout]

    def start(self) -> None:
        """Start reading the launching client's messages. The socket is created when a conversation opens."""
        if client := self._attachment.client:
            self._add_channel(client)
            self._dispatch_messages(client)

    def close(self) -> None:
        """Remove the socket. Connections stay open, since their peers wait for this process to end."""
        if self._listener:
            self._listener.unpublish()

    def build_status(self) -> SessionStatus:
        app, state = self._app, self._app.state
        waiting_for = self._describe_pending_input()
        statuses = [status for status in state.task_statuses.values() if status != "cancelled"]
        return {
            "id": state.session_id,
            "pid": os.getpid(),
            "directory": str(app.config.paths.workspace),
            "origin_directory": str(origin.paths.workspace) if (origin := app.config.paths.origin) else "",
            "title": state.title,
            "state": "needs_input" if waiting_for else "working" if state.describe_running_work() else "idle",
            "cost_usd": state.usage.total_cost if state.usage else 0.0,
            "tasks_done": statuses.count("completed"),
            "tasks_total": len(statuses),
            "waiting_for": one_line(app.config.redact(waiting_for or state.describe_awaited_work()), 200),
            "attached": self._attachment.is_attached,
            "updated": self._updated_at,
            "is_closing": app.is_exiting,
            "launch_options": app.config.flags.compute_digest(),
            "socket_path": self._attachment.socket_path,
        }

    def _describe_pending_input(self) -> str:
        requests = self._app.pending_requests
        if not requests.requests_by_id:
            return ""
        dialog = requests.create_dialog(min(requests.requests_by_id))
        more = f" (+{len(requests.requests_by_id) - 1} more)" if len(requests.requests_by_id) > 1 else ""
        return f"{dialog.requester_names}: {one_line(self._app.config.redact(dialog.get_summary()), 150)}{more}"

    def _handle_event(self, event: Event) -> None:
        self._last_activity_time = time.monotonic()
        if isinstance(event, SessionOpened):
            self._updated_at = time.time()
            self._publish_socket(event.id)
            self._app.spawn_task(asyncio.to_thread(take_pending_snapshot))
        elif isinstance(event, EntryAppended) and isinstance(event.entry, UserMessage) and event.entry.origin == "user":
            self._updated_at = time.time()

    def _publish_socket(self, session_id: str) -> None:
        try:
            if not self._listener:
                self._listener = sockets.Listener(sockets.find_socket_directory())
                asyncio.get_running_loop().add_reader(self._listener, self._accept_connection, self._listener)
            self._listener.publish(format_socket_name(session_id))
        except OSError as error:
            self._attachment.socket_path = ""
            self._attachment.socket_error = f"its socket could not be created ({format_os_error(error).rstrip('.')})"
        else:
            self._attachment.socket_path = self._listener.path
        if self._app.config.settings.session.on_hangup == "detach":
            self._protect_from_logout()

    def _accept_connection(self, listener: sockets.Listener) -> None:
        if channel := listener.accept():
            # The sandbox hides the socket. This holds too where its settings expose it, or for another HARNESS_HOME.
            if sys.platform == "linux" and is_sandboxed(channel.get_peer_ids()[0]):
                channel.close()
            else:
                self._add_channel(channel)

    def _add_channel(self, channel: Channel) -> None:
        self._channels.add(channel)
        asyncio.get_running_loop().add_reader(channel, self._read_channel, channel)

    def _read_channel(self, channel: Channel) -> None:
        channel.read_available()
        self._dispatch_messages(channel)

    def _dispatch_messages(self, channel: Channel) -> None:
        try:
            while message := channel.pop_message():
                with self._app.activate_context():
                    self._handle_message(channel, message)
        finally:
            if not channel.is_open:
                asyncio.get_running_loop().remove_reader(channel)
                self._channels.discard(channel)
                self._attachment.handle_disconnect(channel)
                channel.close()

    def _handle_message(self, channel: Channel, message: Message) -> None:
        match message["kind"]:
            case "get_status":
                channel.send("status", status=self.build_status())
            case "stop":
                channel.send("closing")
                self._attachment.handle_signal(signal.SIGTERM)
            case "attach" | "send_message" if self._app.is_exiting:
                channel.send("closing")
            case "attach":
                self._attachment.attach(channel, message)
            case "send_message":
                self._app.spawn_task(self._deliver_message(channel, message["text"]))
            case _:
                self._attachment.handle_message(channel, message)

    async def _deliver_message(self, channel: Channel, text: str) -> None:
        self._last_activity_time = time.monotonic()
        reply = {"error": "The session could not store the message; attach to see why."}
        try:
            await submit_script_message(self._app, text)
            reply = {}
        except HarnessError as error:
            reply = {"error": self._app.config.redact(str(error))}
        finally:
            channel.send("result", **reply)

    def _restart_idle_timer(self) -> None:
        self._last_activity_time = time.monotonic()
        self._exit_if_idle()

    def _exit_if_idle(self) -> None:
        app = self._app
        if self._idle_timer:
            self._idle_timer.cancel()
        timeout_seconds = app.config.settings.session.idle_timeout_minutes * 60
        if self._attachment.client or not timeout_seconds:
            return
        if app.pending_requests.requests_by_id or app.state.describe_running_work() or app.state.schedule_count:
            self._last_activity_time = time.monotonic()
        if (remaining_seconds := self._last_activity_time + timeout_seconds - time.monotonic()) > 0:
            self._idle_timer = call_later(app, remaining_seconds, self._exit_if_idle)
        else:
            app.prompt.save_draft()
            app.exit()

    def _protect_from_logout(self) -> None:
        if not self._is_protected_from_logout:
            from harness_tui.process.logout import leave_login_scope

            self._is_protected_from_logout = True
            self._app.spawn_task(asyncio.to_thread(leave_login_scope))
