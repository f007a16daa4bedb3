"""One ACP session: owns an engine, sends its events to the editor in order, and forwards its requests."""

import asyncio
import logging
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import acp
from acp import schema
from msgspec.structs import replace

from harness_tui.acp.choices import EditorChoice, FreeTextAnswer, build_choice, build_trust_choice, format_text_question
from harness_tui.acp.config_options import DEFAULT_EFFORT, build_config_options, list_model_specs
from harness_tui.acp.inputs import EditorPrompt, read_prompt
from harness_tui.acp.updates import EventTranslator, Update, make_message_chunk
from harness_tui.core.api.agents import LEAD, QuestionRequest
from harness_tui.core.api.client import EngineClient
from harness_tui.core.api.mcp import McpServerDeclaration
from harness_tui.core.api.runner import EngineRunner
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.events import Activity, Event, ModeChanged, ModelChanged, RequestClosed, RequestOpened
from harness_tui.core.models.messages import ToolCall
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.modes import parse_mode

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]
_STOP_REASONS_BY_LIMIT: dict[str, StopReason] = {
    "max_turns": "max_turn_requests",
    "max_tokens": "max_tokens",
    "refusal": "refusal",
}
_MODE_DESCRIPTIONS = {
    "ask": "Ask before each edit and command",
    "auto": "Edit, and run commands in the sandbox, without asking",
    "plan": "Only read, and propose a plan",
}


class EditorSession:
    def __init__(self, editor: acp.Client, config: Config, servers: Sequence[McpServerDeclaration]) -> None:
        self.id = ""
        self._editor = editor
        self._config = config
        self._translator = EventTranslator(config.paths.workspace)
        self._engine = EngineClient(EngineRunner(self._handle_event, mcp_servers=servers))
        self._outbox: asyncio.Queue[Update] = asyncio.Queue()
        self._sender_task: asyncio.Task[None] | None = None
        self._request_tasks: dict[int, asyncio.Task[None]] = {}
        self._turn_task: asyncio.Task[StopReason] | None = None
        self._question_request_id: int | None = None  # the request that the next prompt answers
        self._question_sent = asyncio.Event()
        self._modes: dict[str, str] = dict(_MODE_DESCRIPTIONS)
        self._trust_asked = False
        self._has_model_choice = False  # it overrides --model and the settings that trust adds
        self._model_specs: list[str] = []  # empty until the editor has received the config options
        self._options_task: asyncio.Task[None] | None = None

    async def open(self, resume: str) -> None:
        """Open the conversation `resume` with no agent started: editors show activity only during a prompt."""
        await self._engine.start(self._config)
        self.id = await self._engine.sessions.open(resume, start=False)
        self._modes.setdefault(await self._engine.sessions.get_mode(), "As set when the agent was started")

    def start_sending(self) -> None:
        """Start sending queued updates. Call it once the editor has the session's id."""
        self._sender_task = self._sender_task or asyncio.create_task(self._send_updates())

    async def replay_history(self) -> None:
        for _, entry in await self._engine.agents.read_history():
            for update in self._translator.translate_entry(LEAD, entry, replaying=True):
                await self._editor.session_update(session_id=self.id, update=update)
        self.start_sending()
        await self._outbox.join()

    async def get_mode_state(self) -> schema.SessionModeState:
        modes = [
            schema.SessionMode(id=id_, name=id_, description=description) for id_, description in self._modes.items()
        ]
        return schema.SessionModeState(current_mode_id=await self._engine.sessions.get_mode(), available_modes=modes)

    async def set_mode(self, name: str) -> None:
        if (mode := parse_mode(name)) not in self._modes:
            raise SettingsError(f"The mode {name} can be had only with --permission-mode, or in the user's settings.")
        await self._engine.sessions.set_mode(mode)

    async def list_config_options(self) -> list[schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean]:
        if not self._model_specs:
            configured_specs = [name for name in self._config.settings.models if ":" in name]
            initial_spec = await self._engine.models.get_lead_model()
            self._model_specs = await list_model_specs(self._engine, [initial_spec, *configured_specs])
        return await build_config_options(self._engine, self._model_specs, self._modes)

    async def set_config_option(self, option_id: str, value: str) -> None:
        """Raises `HarnessError` if there is no such option, or `value` is invalid for it."""
        if option_id == "mode":
            await self.set_mode(value)
        elif option_id == "model":
            await self._engine.models.set_lead_model(value)
            self._has_model_choice = True
        elif option_id == "effort":
            await self._engine.models.set_agent_effort(LEAD, "" if value == DEFAULT_EFFORT else value)
        else:
            raise SettingsError(f"There is no config option {option_id!r}; there are mode, model and effort.")

    async def _send_config_options(self) -> None:
        with suppress(HarnessError):  # raised while the engine restarts
            self._outbox.put_nowait(schema.ConfigOptionUpdate(config_options=await self.list_config_options()))

    async def run_prompt(self, blocks: Sequence[Any]) -> StopReason:
        if self._turn_task:
            raise HarnessError("A prompt is still running in this session; wait for it, or cancel it.")
        self.start_sending()
        turn = self._turn_task = asyncio.create_task(self._run_turn(blocks))
        try:
            await asyncio.wait([turn])
            if turn.cancelled():
                await self._engine.agents.wait_until_idle()
            await self._outbox.join()
            return "cancelled" if turn.cancelled() else turn.result()
        except asyncio.CancelledError:
            await self.cancel()
            raise
        finally:
            self._turn_task = None

    async def cancel(self) -> None:
        """Cancel the prompt and interrupt all agents, since an editor has only one stop button."""
        if self._turn_task:
            self._turn_task.cancel()
        with suppress(HarnessError):  # raised while the engine restarts
            await self._engine.agents.interrupt_all()

    async def close(self) -> None:
        for task in (self._turn_task, self._options_task, *self._request_tasks.values()):
            if task:
                task.cancel()
        await self._engine.close()
        if self._sender_task:
            await self._outbox.join()
            self._sender_task.cancel()

    async def _run_turn(self, blocks: Sequence[Any]) -> StopReason:
        editor_prompt = await asyncio.to_thread(read_prompt, blocks, self._translator.workspace)
        await self._ask_for_trust(editor_prompt.text)
        previous_turn = await self._engine.agents.get_last_turn()
        self._question_sent.clear()
        self._translator.reply_separator = ""
        await self._submit_prompt(editor_prompt)
        waiters = [
            asyncio.ensure_future(each) for each in (self._engine.agents.wait_until_idle(), self._question_sent.wait())
        ]
        try:
            await asyncio.wait(waiters, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for waiter in waiters:
                waiter.cancel()
        if (end := await self._engine.agents.get_last_turn()) is None or end is previous_turn or end.outcome == "done":
            return "end_turn"
        if end.outcome == "failed":
            raise HarnessError(end.text)
        self._outbox.put_nowait(make_message_chunk(f"\n\n{end.text}"))
        return _STOP_REASONS_BY_LIMIT.get(end.limit, "end_turn")

    async def _submit_prompt(self, editor_prompt: EditorPrompt) -> None:
        engine = self._engine
        for message in editor_prompt.attachments:
            await engine.agents.attach_message(message)
        if self._question_request_id is not None:
            await engine.sessions.answer_request(self._question_request_id, editor_prompt.text)
        elif command := await engine.commands.parse_invocation(editor_prompt.text):
            await engine.sessions.start_agents()
            await engine.commands.run(*command)
        else:
            await engine.agents.send_message(editor_prompt.text, images=editor_prompt.images)
            await engine.sessions.start_agents()

    async def _ask_for_trust(self, title: str) -> None:
        config = self._config
        if self._trust_asked or not config.untrusted_items:
            return
        is_trusted = await self._request_choice(build_trust_choice(config.untrusted_items), "")
        self._trust_asked = is_trusted is not None
        if is_trusted:
            await asyncio.shield(self._restart_engine(config.grant_trust(), title))

    async def _restart_engine(self, config: Config, title: str) -> None:
        sessions = self._engine.sessions
        mode, choice = await sessions.get_mode(), await self._engine.models.get_model_choice(LEAD)
        await sessions.set_default_title(title or "Untitled")
        self._config = config
        await self._engine.start(config)
        await sessions.open(self.id, start=False)
        await sessions.set_mode(mode)
        if self._has_model_choice:
            await self._engine.models.set_lead_model(choice.spec)

    def _handle_event(self, event: Event) -> None:
        match event:
            case RequestOpened() if event.id not in self._request_tasks:
                self._request_tasks[event.id] = asyncio.create_task(self._answer_request(event))
            case RequestClosed():
                self._question_request_id = None if self._question_request_id == event.id else self._question_request_id
                if task := self._request_tasks.pop(event.id, None):
                    task.cancel()
            case ModeChanged() | ModelChanged(agent="lead") if self._model_specs:
                self._options_task = asyncio.create_task(self._send_config_options())
            case Activity() if event.agent != LEAD:
                self._translator.working_directories[event.agent] = Path(event.working_directory)
        for update in self._translator.translate(event):
            self._outbox.put_nowait(update)

    async def _send_updates(self) -> None:
        while update := await self._outbox.get():
            try:
                if isinstance(update, schema.AvailableCommandsUpdate) and update is not self._translator.commands:
                    continue  # superseded by a later command list
                with suppress(ConnectionError):
                    await self._editor.session_update(session_id=self.id, update=update)
            except Exception:
                logging.getLogger(__name__).exception("An update did not reach the editor")
            finally:
                self._outbox.task_done()

    async def _answer_request(self, event: RequestOpened) -> None:
        request, (requester, _) = event.request, event.requesters[0]
        call_id, call = self._find_pending_call(requester, getattr(request, "subject", ""))
        choice = build_choice(request, self._translator.workspace, self._translator.resolve_call_path(requester, call))
        answer: object = None
        if isinstance(request, QuestionRequest) and not request.options:
            answer = FreeTextAnswer
        elif choice:
            title = choice.title if requester == LEAD else f"{requester}: {choice.title}"
            answer = await self._request_choice(replace(choice, title=title), call_id)
        else:
            await self._engine.sessions.emit_warning("A request that only the terminal app can answer was declined.")
        if answer is FreeTextAnswer and self._question_request_id is None:
            self._outbox.put_nowait(make_message_chunk(f"\n\n{format_text_question(request)}"))
            self._question_request_id = event.id
            self._question_sent.set()
        else:
            await self._engine.sessions.answer_request(event.id, answer)

    def _find_pending_call(self, requester: str, subject: str) -> tuple[str, ToolCall | None]:
        """Return the call that most likely caused a request.

        Requests carry no call id, so `subject` distinguishes concurrent reads.
        """
        calls = [(id_, call) for id_, (agent, call) in self._translator.pending_calls.items() if agent == requester]
        subject_matches = [(id_, call) for id_, call in calls if call.subject and subject.endswith(call.subject)]
        same_tool_matches = [(id_, call) for id_, call in subject_matches if call.name == calls[0][1].name]
        return next(iter(same_tool_matches or calls), ("", None))

    async def _request_choice(self, choice: EditorChoice, call_id: str) -> object:
        """Return the selected option's answer, or None. If `call_id` is empty, a placeholder tool call is shown."""
        id_ = call_id or f"request-{uuid.uuid4().hex}"
        if not call_id:
            self._outbox.put_nowait(schema.ToolCallStart(tool_call_id=id_, title=choice.title, status="pending"))
        options = {f"{option.kind}-{index}": option for index, option in enumerate(choice.options)}
        selected_option = None
        try:
            await self._outbox.join()
            with suppress(acp.RequestError, ConnectionError, ValueError):
                response = await self._editor.request_permission(
                    session_id=self.id,
                    tool_call=schema.ToolCallUpdate(tool_call_id=id_, title=choice.title, content=choice.content),
                    options=[
                        schema.PermissionOption(option_id=k, name=o.label, kind=o.kind) for k, o in options.items()
                    ],
                )
                selected_option = options.get(getattr(response.outcome, "option_id", ""))
        finally:
            if not call_id:
                self._outbox.put_nowait(schema.ToolCallProgress(tool_call_id=id_, status="completed"))
        return selected_option.answer if selected_option else None
