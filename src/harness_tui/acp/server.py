"""The ACP methods that an editor calls. Each session is an `EditorSession` with its own engine."""

import asyncio
import os
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

import acp
from acp import RequestError, schema

from harness_tui import __version__
from harness_tui.acp.authentication import LOGIN_HINT, MANUAL_METHOD_ID, TERMINAL_METHOD_ID, list_auth_methods
from harness_tui.acp.editor_session import EditorSession
from harness_tui.acp.inputs import read_servers
from harness_tui.core.api.client import EngineClient
from harness_tui.core.api.models import NoModelError
from harness_tui.core.api.runner import EngineRunner
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.settings.config import Config, Flags
from harness_tui.core.settings.paths import Paths
from harness_tui.local_project import open_project

_AUTH_REQUIRED_CODE = -32000
_INVALID_PARAMS_CODE = -32602
_INTERNAL_ERROR_CODE = -32603


async def serve_editor(flags: Flags, trust: bool) -> int:
    """Serve until the editor closes stdin or a signal arrives, and return the exit status."""
    server, received_signals = EditorServer(flags, trust), []
    server_task = asyncio.create_task(acp.run_agent(cast(acp.Agent, server)))

    def handle_signal(signal_number: int) -> None:
        received_signals.append(signal_number)
        server_task.cancel()

    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signal_number, handle_signal, signal_number)
    try:
        with suppress(asyncio.CancelledError, ConnectionError):
            await server_task
    finally:
        await asyncio.gather(*(session.close() for session in server.sessions.values()))
    return 128 + received_signals[0] if received_signals else 0


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert `HarnessError` to `RequestError`. The text goes in the message, since editors hide the data field."""
    try:
        yield
    except NoModelError as error:
        raise RequestError(_AUTH_REQUIRED_CODE, f"{error} {LOGIN_HINT}") from None
    except HarnessError as error:
        raise RequestError(
            _INVALID_PARAMS_CODE if isinstance(error, SettingsError) else _INTERNAL_ERROR_CODE, str(error)
        ) from None


class EditorServer:
    def __init__(self, flags: Flags, trust: bool) -> None:
        self._flags = flags
        self._trust = trust
        self.sessions: dict[str, EditorSession] = {}

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="harness-tui", version=__version__),
            auth_methods=list(list_auth_methods(client_capabilities)),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
                ),
            ),
        )

    async def authenticate(self, method_id: str, **_: Any) -> None:
        """Succeed if a provider is set up now. Each session reads the keys anew."""
        with _translate_errors():
            if method_id not in (TERMINAL_METHOD_ID, MANUAL_METHOD_ID):
                raise SettingsError(f"There is no authentication method {method_id!r}.")
            engine = EngineClient(EngineRunner(lambda _: None))
            await engine.start(Config.load(Path.cwd(), os.environ, self._flags))
            try:
                if not await engine.models.list_providers():
                    raise NoModelError("No provider has a key.")
            finally:
                await engine.close()

    async def new_session(self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any) -> schema.NewSessionResponse:
        with _translate_errors():
            session = await self._open_session(cwd, mcp_servers or [], "")
        config_options = await session.list_config_options()
        # Editors drop updates that arrive before this response.
        asyncio.get_running_loop().call_later(0.05, session.start_sending)
        return schema.NewSessionResponse(
            session_id=session.id, modes=await session.get_mode_state(), config_options=config_options
        )

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _translate_errors():
            if not session_id:
                raise SettingsError("A session id cannot be empty.")
            session = self.sessions.get(session_id) or await self._open_session(cwd, mcp_servers or [], session_id)
            await session.replay_history()
        return schema.LoadSessionResponse(
            modes=await session.get_mode_state(), config_options=await session.list_config_options()
        )

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        with (
            _translate_errors(),
            closing(open_project(Paths.find(_validate_directory(cwd or str(Path.cwd())), os.environ))) as project,
        ):
            found = [
                schema.SessionInfo(
                    session_id=info.id,
                    cwd=cwd or str(Path.cwd()),
                    title=info.title,
                    updated_at=datetime.fromtimestamp(info.updated, UTC).isoformat(),
                )
                for info in project.search_sessions()
            ]
        return schema.ListSessionsResponse(sessions=found)

    async def close_session(self, session_id: str, **_: Any) -> None:
        session = self._get_session(session_id)
        del self.sessions[session_id]
        await session.close()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        with _translate_errors():
            await self._get_session(session_id).set_mode(mode_id)

    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        session = self._get_session(session_id)
        with _translate_errors():
            await session.set_config_option(config_id, str(value))
        return schema.SetSessionConfigOptionResponse(config_options=await session.list_config_options())

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with _translate_errors():
            return schema.PromptResponse(stop_reason=await self._get_session(session_id).run_prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self.sessions.get(session_id):
            await session.cancel()

    async def _open_session(self, cwd: str, servers: list[Any], resume: str) -> EditorSession:
        config = Config.load(_validate_directory(cwd), os.environ, self._flags)
        session = EditorSession(
            self._editor, config.grant_trust() if self._trust else config, read_servers(servers, config.restrictions)
        )
        try:
            await session.open(resume)
        except BaseException:
            await session.close()
            raise
        self.sessions[session.id] = session
        return session

    def _get_session(self, session_id: str) -> EditorSession:
        if session := self.sessions.get(session_id):
            return session
        raise RequestError.session_not_found(session_id)


def _validate_directory(cwd: str) -> Path:
    if not (directory := Path(cwd)).is_absolute() or not directory.is_dir():
        raise SettingsError(f"{cwd} is not the absolute path of a directory.")
    return directory
