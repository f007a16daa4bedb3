"""Runs `harness-tui live-test`: short cases against the user's real provider. None sends anything of the project."""

import asyncio
import dataclasses
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.engine import Engine
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import Event, Retrying
from harness_tui.core.models.catalog import ModelCatalog
from harness_tui.core.models.live_cases import MODEL_CASES, CaseClient, ModelMismatchError
from harness_tui.core.settings.config import Config, Flags

CASE_NAMES = (*MODEL_CASES, "agent")
_AGENT_TASK = "Create hello.py, a Python script that prints Hello, world!"
_MAX_AGENT_ROUNDS = 4


class LiveCaseResult(Struct, frozen=True):
    """`inconclusive` means that the server accepted every request, but the model did not do what was asked."""

    case: str
    model: str
    outcome: Literal["passed", "inconclusive", "failed"]
    detail: str
    retries: tuple[str, ...]  # the reason for each repeated or adapted request
    seconds: float
    cost_usd: float | None


async def run_live_cases(
    config: Config, names: Collection[str], timeout_seconds: float
) -> AsyncIterator[LiveCaseResult]:
    """Yield the redacted result of each case in `names`. Raises `SettingsError` if there is no default model."""
    spec = ModelCatalog(config).resolve("").spec
    # With itself as its only fallback, no other model can pass a case in its place.
    models = ModelCatalog(dataclasses.replace(config, flags=replace(config.flags, fallback_models=(spec,))))
    cases: dict[str, Callable[[CaseClient], Awaitable[str]]] = {
        **MODEL_CASES,
        "agent": partial(_run_agent, config, models),
    }
    try:
        for name in (name for name in CASE_NAMES if name in names):
            yield await _run_case(config, name, cases[name], CaseClient(models.resolve(spec)), timeout_seconds)
    finally:
        await models.close()


async def _run_case(
    config: Config, name: str, case: Callable[[CaseClient], Awaitable[str]], client: CaseClient, timeout_seconds: float
) -> LiveCaseResult:
    outcome: Literal["passed", "inconclusive", "failed"] = "failed"
    started_at = time.monotonic()
    try:
        async with asyncio.timeout(timeout_seconds):
            detail = await case(client)
        outcome = "passed"
    except ModelMismatchError as mismatch:
        outcome, detail = "inconclusive", str(mismatch)
    except HarnessError as error:
        detail = str(error)
    except TimeoutError:
        detail = f"No result within {timeout_seconds:g} s; raise --timeout for a slow server."
    cost_usd = None if None in client.costs else sum(filter(None, client.costs))
    retries = tuple(map(config.redact, dict.fromkeys(client.retry_reasons)))
    seconds = round(time.monotonic() - started_at, 2)
    return LiveCaseResult(name, client.model.spec, outcome, config.redact(detail), retries, seconds, cost_usd)


async def _run_agent(config: Config, models: ModelCatalog, client: CaseClient) -> str:
    """Run the real prompt and tools in a scratch project and home directory. Commands that need approval are denied."""

    def record_event(event: Event) -> None:
        if isinstance(event, Retrying):
            client.retry_reasons.append(event.reason)

    with tempfile.TemporaryDirectory() as directory:
        workspace, home = Path(directory, "project").resolve(), Path(directory, "home").resolve()
        workspace.mkdir()
        home.mkdir()
        env = {"HOME": str(home), "HARNESS_HOME": str(home / "harness"), "PATH": config.env.get("PATH", "")}
        flags = Flags(permission_mode="acceptEdits", max_turns=_MAX_AGENT_ROUNDS, interactive=False, bare=True)
        engine = Engine(Config.load(workspace, env, flags), record_event)
        engine.models = models
        try:
            session = await engine.open()
            engine.send(_AGENT_TASK)
            await session.settled()
            turn, tool_count = session.lead.last_turn, len(session.lead.conversation.prompt.tools)
            client.costs.append(session.usage_tracker.run_total.cost)
        finally:
            await engine.close()
        if turn and turn.outcome == "failed":
            raise HarnessError(turn.text)
        if not (workspace / "hello.py").is_file():
            raise ModelMismatchError(f"The server accepted {tool_count} tools, but the model did not write hello.py.")
    return f"An agent with {tool_count} tools wrote hello.py."
