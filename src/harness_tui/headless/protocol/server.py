"""Serves one script: queues its user messages, runs each as a turn, and routes control messages both ways."""

from __future__ import annotations

import asyncio
import uuid
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from harness_tui.core.api.agents import LEAD
from harness_tui.core.api.client import EngineClient
from harness_tui.core.api.runner import EngineRunner
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.events import Activity, Event
from harness_tui.core.lazy_imports import end_startup
from harness_tui.core.models.messages import Json, UserMessage
from harness_tui.core.scripting.events import ClientRequestCancelled, ClientRequestOpened
from harness_tui.core.settings.config import Config
from harness_tui.headless.protocol import inputs, records
from harness_tui.headless.protocol.control import execute_control_request
from harness_tui.headless.protocol.reporter import ProtocolReporter
from harness_tui.headless.report import RunOutcome, print_warning, warn_about_untrusted_items
from harness_tui.headless.run import check_output_error, collect_outcome, submit_prompt, supervise_run

_INTERRUPTED = RunOutcome(1, ("Interrupted.",), is_interrupted=True)


@dataclass
class _Turn:
    message: Json | None  # None if the lead woke by itself, as when a background job ends
    interruption: asyncio.Event = field(default_factory=asyncio.Event)
    message_id: str = field(default_factory=lambda: str(uuid.uuid4()))


def serve_protocol(config: Config, resume: str) -> int:
    """Serve until standard input ends and its messages are answered. Return the exit status of the last turn."""
    return asyncio.run(ProtocolServer(config, resume, input_fd=0).serve())


class ProtocolServer:
    def __init__(self, config: Config, resume: str, input_fd: int) -> None:
        self._input_fd = input_fd
        self._config = config
        self._resume = resume
        self._reporter = ProtocolReporter(config)
        self._engine = EngineClient(EngineRunner(self._handle_event))
        self._turns: deque[_Turn] = deque()  # the first one is running
        self._input_changed = asyncio.Event()
        self._is_input_closed = False
        self._input_error: Exception | None = None
        self._open_task: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._pending_request_ids: set[str] = set()
        self._init_record: Json = {}
        self._exit_status = 0

    async def serve(self) -> int:
        try:
            outcome = await supervise_run(self._engine, self._config, self._reporter, self._run_turns())
        except HarnessError as error:  # no conversation opened; the SDK raises a result's error, and hides stderr
            outcome = RunOutcome(error.exit_status, (self._config.redact(str(error)),))
        if outcome.errors:
            self._reporter.start_turn()
            self._reporter.finish_turn(outcome, dict(await self._engine.headless.list_run_usage()), {})
            print_warning(" ".join(outcome.errors))
        check_output_error(self._reporter)
        return outcome.exit_status

    async def _run_turns(self) -> RunOutcome:
        self._start_task(self._read_input())
        try:
            while self._turns or not self._is_input_closed:
                if self._open_task:
                    await self._open_task
                if self._turns:
                    await self._run_turn(self._turns[0])
                elif not self._is_input_closed:
                    await self._input_changed.wait()
                    self._input_changed.clear()
            if self._open_task:
                await self._open_task
            if self._tasks:
                await asyncio.wait(self._tasks)
            if self._input_error:
                raise self._input_error
            return RunOutcome(self._exit_status)
        finally:
            self._is_input_closed = True
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            with suppress(HarnessError):  # no conversation is open
                await self._engine.scripts.close_channel()

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)

    def _ensure_opening(self) -> asyncio.Task[None]:
        """Open the conversation at the first message, since `initialize` adds to its configuration."""
        self._open_task = self._open_task or asyncio.create_task(self._open_conversation())
        self._input_changed.set()
        return self._open_task

    async def _open_conversation(self) -> None:
        await self._engine.start(self._config)
        await self._engine.headless.open_run(self._resume)
        end_startup()
        warn_about_untrusted_items(self._config)

    async def _read_input(self) -> None:
        try:
            async for message in inputs.read_messages(self._input_fd):
                await self._route_message(message)
        except Exception as error:  # it is raised after the earlier messages are answered
            self._input_error = error
        finally:
            self._is_input_closed = True
            self._input_changed.set()
        for request_id in list(self._pending_request_ids):
            await self._resolve_request(request_id, None)

    async def _route_message(self, message: Json) -> None:
        match message:
            case {"type": "user"}:
                turn = _Turn(message)
                turn.message_id = message["uuid"] if isinstance(message.get("uuid"), str) else turn.message_id
                self._turns.append(turn)
                self._ensure_opening()
            case {"type": "control_request", "request_id": str(request_id), "request": dict(request)}:
                try:
                    self._prepare_control_request(request)
                except HarnessError as error:
                    self._write_response(request_id, error)
                    if not self._open_task:
                        raise  # without its hooks, the script's conversation would be unguarded
                else:
                    self._ensure_opening()
                    self._start_task(self._answer_control_request(request_id, request))
            case {"type": "control_response", "response": {"request_id": str(request_id)} as response}:
                is_success = response.get("subtype") == "success" and isinstance(response.get("response", {}), dict)
                error_text = str(response.get("error") or "The script sent an error or an invalid response.")
                await self._resolve_request(request_id, response.get("response", {}) if is_success else error_text)
            case {"type": "keep_alive" | "control_cancel_request"}:
                pass
            case _:
                print_warning(f"An input message of type {message['type'][:80]} is unknown or incomplete, and ignored.")

    def _prepare_control_request(self, request: Json) -> None:
        """Apply the part of `request` that must precede the next input line. Raises `HarnessError`."""
        if request.get("subtype") == "interrupt" and self._turns:
            self._turns[0].interruption.set()
        elif request.get("subtype") == "initialize":
            if self._open_task:
                raise SettingsError("`initialize` must be the first message.", "invalid_state")
            fields = inputs.convert_fields(request, inputs.InitializeRequest, "`initialize` request")
            self._reporter.forwards_subagent_text |= fields.forward_subagent_text
            config = self._config
            self._config = Config.load(config.paths.workspace, config.process_env, fields.apply_to_flags(config.flags))

    async def _answer_control_request(self, request_id: str, request: Json) -> None:
        open_task = self._ensure_opening()
        await asyncio.wait([open_task])
        if open_task.cancelled() or open_task.exception():
            return  # the error result follows
        try:
            if request.get("subtype") == "initialize":
                response = records.format_server_info(await self._engine.scripts.get_catalog())
            elif request.get("subtype") == "interrupt":
                response = {}
            else:
                response = await execute_control_request(self._engine, self._config, self._reporter, request)
        except (HarnessError, OSError) as error:
            self._write_response(request_id, error)
        else:
            self._write_response(request_id, response)

    def _write_response(self, request_id: str, response: Json | Exception) -> None:
        body = (
            {"subtype": "error", "error": str(response)}
            if isinstance(response, Exception)
            else {"subtype": "success", "response": response}
        )
        self._reporter.write_control({"type": "control_response", "response": {**body, "request_id": request_id}})

    async def _resolve_request(self, request_id: str, response: Json | str | None) -> None:
        """Pass `response` to the engine. None says that the input has ended."""
        self._pending_request_ids.discard(request_id)
        with suppress(HarnessError):  # the conversation has closed
            scripts = self._engine.scripts
            await (scripts.close_channel() if response is None else scripts.resolve_request(request_id, response))

    def _handle_event(self, event: Event) -> None:
        match event:
            case ClientRequestOpened() if self._is_input_closed:
                self._start_task(self._resolve_request(event.id, None))
            case ClientRequestOpened():
                self._pending_request_ids.add(event.id)
                if event.request["subtype"] == "can_use_tool":
                    self._reporter.asked_call_ids.add(event.request["tool_use_id"])
                self._reporter.write_control(
                    {"type": "control_request", "request_id": event.id, "request": event.request}
                )
            case ClientRequestCancelled() if event.id in self._pending_request_ids:
                self._pending_request_ids.remove(event.id)
                self._reporter.write_control({"type": "control_cancel_request", "request_id": event.id})
            case Activity() if event.agent == LEAD and event.state != "idle" and not self._turns:
                self._turns.append(_Turn(None))
                self._reporter.start_turn()
                self._write_turn_start()
                self._input_changed.set()
        self._reporter.handle_event(event)

    async def _run_turn(self, turn: _Turn) -> None:
        engine, reporter = self._engine, self._reporter
        if turn.message:
            reporter.start_turn()
        work = asyncio.create_task(self._process_turn(turn))
        interruption = asyncio.create_task(turn.interruption.wait())
        try:
            await asyncio.wait([work, interruption], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            interruption.cancel()
        await asyncio.wait([work])
        try:
            outcome = _INTERRUPTED if work.cancelled() else work.result()
        except HarnessError as error:
            outcome = RunOutcome(error.exit_status, (str(error),))
        if outcome.is_interrupted or outcome.limit:
            await engine.agents.interrupt_all()
        await engine.agents.wait_until_idle()
        fields: Json = {"origin": {"kind": "task-notification"}}
        if turn.message:
            fields = {"user_message_uuid": turn.message_id, "user_message_uuids": [turn.message_id]}
            if reporter.prompt_accepted:
                await engine.scripts.save_message_id(turn.message_id, reporter.prompt_entry_id)
        self._turns.popleft()
        usage_by_key = dict(await engine.headless.list_run_usage())
        self._exit_status = reporter.finish_turn(
            outcome, usage_by_key, fields | {"queued_turn_count": len(self._turns)}
        )
        if outcome.errors and not outcome.is_interrupted:
            print_warning(" ".join(outcome.errors))
        if not self._turns:
            self._write_session_state("idle")

    async def _process_turn(self, turn: _Turn) -> RunOutcome:
        engine = self._engine
        previous_turn = await engine.agents.get_last_turn() if turn.message else None
        needs_reply = await self._submit_message(turn, turn.message) if turn.message else False
        await engine.scripts.wait_for_lead()
        # A script that can still send messages gets its result while a background job, such as a server, runs on.
        is_last_turn = self._is_input_closed and len(self._turns) == 1
        return await collect_outcome(engine, self._reporter, needs_reply, previous_turn, wait_for_jobs=is_last_turn)

    async def _submit_message(self, turn: _Turn, message: Json) -> bool:
        """Start the turn for `message`. Return whether the model is to reply to it."""
        engine, reporter = self._engine, self._reporter
        text, images = await asyncio.to_thread(inputs.parse_content, message)
        is_verbatim = bool(message.get("client_composed"))
        if is_reset := text.strip() == "/clear" and not is_verbatim:
            await engine.headless.open_run("")
            reporter.write_record({"type": "conversation_reset", "new_conversation_id": reporter.session_id})
        self._init_record = records.format_init(await engine.scripts.get_catalog(), await engine.mcp.list_statuses())
        self._write_turn_start()
        if self._config.flags.replay_user_messages:
            replay = {"type": "user", "message": message["message"], "uuid": turn.message_id, "isReplay": True}
            reporter.write_message(replay)
        prompt = UserMessage(text, images=images, is_verbatim=is_verbatim)
        return not is_reset and await submit_prompt(engine, reporter, prompt)

    def _write_turn_start(self) -> None:
        self._write_session_state("running")
        self._reporter.write_record(self._init_record)

    def _write_session_state(self, state: str) -> None:
        """The SDK keeps the input open until `idle`, and hides these records from its caller."""
        if self._config.env.get("CLAUDE_CODE_SDK_READS_SESSION_STATE") == "1":
            record = {"type": "system", "subtype": "session_state_changed", "state": state, "sdk_host_only": True}
            self._reporter.write_record(record)
