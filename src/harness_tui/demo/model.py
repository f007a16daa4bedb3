"""The scripted model. It streams the replies of `DemoScriptRunner`, and uses no network."""

import asyncio
import re
import time
from typing import Any

from harness_tui.core.agent.session import Session
from harness_tui.core.events import EntryAppended
from harness_tui.core.models.connection import ProviderConnection
from harness_tui.core.models.exchange import ModelError, ModelReply, Prompt, RequestPurpose, StreamListener, Usage
from harness_tui.core.models.messages import AssistantMessage, Text, encode_json
from harness_tui.core.models.model import Model
from harness_tui.demo.script_runner import DemoScriptRunner, ScriptedReply

MODEL = "demo:scripted-demo"
SETTINGS = {
    "providers": {"demo": {"base_url": "http://scripted.invalid"}},  # a provider requires a base URL
    "models": {MODEL: {"context_window": 200_000, "prices": {"input": 0, "output": 0}}},
}
DEMO_NOTICE = (
    "This is a demo. The model is a script: it needs no key and no network, and costs nothing. "
    "The tools, worktrees, checks and approvals are real, in a scratch repository."
)
_THINKING_DELAY_SECONDS = 0.6
_WORD_DELAY_SECONDS = 0.05
_CALL_DELAY_SECONDS = 0.15
_CHAR_DELAY_SECONDS = 0.002
_BATCH_POLL_SECONDS = 0.02
_BATCH_TIMEOUT_SECONDS = 30  # the viewer may have interrupted a teammate


class DemoModelInstaller:
    """Installs the scripted model in each session. `delay_scale` multiplies its delays."""

    def __init__(self, delay_scale: float) -> None:
        self._delay_scale = delay_scale
        self.script_runner = DemoScriptRunner()

    def install(self, session: Session) -> None:
        null_connection = _NullConnection(session.models.resolve(MODEL).provider)
        session.models.override_model(
            ScriptedModel(session, null_connection, self.script_runner, self._delay_scale), null_connection
        )
        session.lead.set_model(MODEL)
        session.subscribe(EntryAppended, self.script_runner.handle_event)
        session.lead.add_notice(DEMO_NOTICE, "warning")


class _NullConnection(ProviderConnection):
    """A connection that lists no models and rejects every request."""

    async def ensure_ready(self) -> None:
        """There is no SDK to load."""

    async def fetch_json(self, path: str, body: object = None) -> Any:
        return []

    async def stream_response(self, *_: object, **__: object) -> None:
        raise ModelError(f"The demo has only its scripted model; go back to it with /model {MODEL}.")


class ScriptedModel(Model):
    def __init__(
        self, session: Session, connection: ProviderConnection, script_runner: DemoScriptRunner, delay_scale: float
    ) -> None:
        super().__init__(session.config, connection, MODEL.partition(":")[2])
        self._session = session
        self._script_runner = script_runner
        self._delay_scale = delay_scale

    async def ensure_ready(self) -> None:
        """There is no model metadata to fetch."""

    async def complete(
        self,
        prompt: Prompt,
        agent: str,
        purpose: RequestPurpose,
        listener: StreamListener,
        fail_fast: bool = False,
        effort: str = "",
    ) -> ModelReply:
        await self._wait_for_batch(agent)
        await self._sleep_scaled(_THINKING_DELAY_SECONDS)
        text, calls = self._get_scripted_reply(agent, purpose)
        for word in re.findall(r"\S+\s*", text):
            listener.on_text(word)
            await self._sleep_scaled(_WORD_DELAY_SECONDS)
        for call in calls:
            listener.on_tool_call(call.name, size := len(encode_json(call.arguments)))
            await self._sleep_scaled(_CALL_DELAY_SECONDS + size * _CHAR_DELAY_SECONDS)
        message = AssistantMessage((Text(text), *calls) if text else tuple(calls), self.spec)
        prompt_size = len(encode_json((prompt.system, prompt.tools, prompt.messages)))
        listener.on_usage(usage := Usage(self.spec, prompt_size // 4, len(encode_json(message)) // 4, cost=0))
        return ModelReply(message, "done", usage)

    async def _wait_for_batch(self, name: str) -> None:
        deadline = time.monotonic() + _BATCH_TIMEOUT_SECONDS
        while (agent := self._session.agents.get(name)) and self._script_runner.is_waiting_for_batch(agent):
            if time.monotonic() > deadline:
                return
            await asyncio.sleep(_BATCH_POLL_SECONDS)

    def _get_scripted_reply(self, agent: str, purpose: RequestPurpose) -> ScriptedReply:
        if purpose == "turn" and agent in self._session.agents:
            return self._script_runner.get_next_reply(self._session.agents[agent])
        if purpose == "summary":
            return "A scripted team is adding rate limiting to a small service. The board shows how far it is.", []
        if purpose == "memory":
            return "", []
        raise ModelError("The demo's scripted model cannot do that; it takes a real one.")

    async def _sleep_scaled(self, seconds: float) -> None:
        await asyncio.sleep(seconds * self._delay_scale)
