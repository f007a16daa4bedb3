"""One headless run, from the prompt to the exit status."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from harness_tui.core.api.client import EngineClient
from harness_tui.core.api.runner import EngineRunner
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.events import Alert, TurnEnded
from harness_tui.core.lazy_imports import end_startup
from harness_tui.core.models.messages import UserMessage
from harness_tui.core.settings.config import Config
from harness_tui.headless.report import HeadlessReporter, RunOutcome, warn_about_untrusted_items
from harness_tui.headless.stdin import join_prompt, read_piped_input

if TYPE_CHECKING:
    from harness_tui.core.api.client import SessionExtensions

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_headless(
    config: Config, prompt: str, resume: str | None, output_format: str, extras: SessionExtensions = ()
) -> int:
    if resume == "":
        raise SettingsError("Headless, --resume needs an ID; `harness-tui sessions` lists them.")
    piped = read_piped_input(wait_for_eof=not prompt and not resume)
    full_prompt = join_prompt(prompt, piped)
    if not full_prompt and not resume:
        raise SettingsError('-p needs a prompt, before any option that takes a list: harness-tui -p "what to do".')
    message = UserMessage(full_prompt, display_text=prompt if piped.strip() else "")
    return asyncio.run(_run_engine(config, message, resume or "", HeadlessReporter(output_format, config), extras))


async def _run_engine(
    config: Config, prompt: UserMessage, resume: str, reporter: HeadlessReporter, extras: SessionExtensions
) -> int:
    engine = EngineClient(EngineRunner(reporter.handle_event, extras))
    await engine.start(config)
    outcome = await supervise_run(engine, config, reporter, _process_prompt(engine, config, prompt, resume, reporter))
    reporter.finish(outcome, dict(await engine.headless.list_run_usage()))
    check_output_error(reporter)
    return outcome.exit_status


async def supervise_run(
    engine: EngineClient, config: Config, reporter: HeadlessReporter, run: Coroutine[Any, Any, RunOutcome]
) -> RunOutcome:
    """Await `run` until it ends, a signal arrives or the output fails, and then close `engine`.

    Raises the `HarnessError` of a run that opened no conversation.
    """
    received_signals: list[int] = []
    run_task = asyncio.create_task(run)

    def handle_signal(signal_number: int) -> None:
        received_signals.append(signal_number)
        run_task.cancel()

    for signal_number in _SIGNALS:
        asyncio.get_running_loop().add_signal_handler(signal_number, handle_signal, signal_number)
    reporter.on_output_error = lambda: handle_signal(signal.SIGPIPE)
    try:
        return await run_task
    except asyncio.CancelledError:
        return RunOutcome(128 + received_signals[0], (f"Stopped by {signal.Signals(received_signals[0]).name}.",))
    except HarnessError as error:
        if not reporter.session_id:
            raise
        return RunOutcome(error.exit_status, errors=(config.redact(str(error)),))
    finally:
        try:
            await engine.close()
        except HarnessError as error:
            reporter.handle_event(Alert(str(error), "error"))


def check_output_error(reporter: HeadlessReporter) -> None:
    """Raise `HarnessError` if writing the output failed, unless its reader has simply left."""
    if reporter.output_error and not isinstance(reporter.output_error, BrokenPipeError):
        raise HarnessError(f"The output could not be written ({reporter.output_error.strerror}); -c goes on from here.")


async def _process_prompt(
    engine: EngineClient, config: Config, prompt: UserMessage, resume: str, reporter: HeadlessReporter
) -> RunOutcome:
    run_info = await engine.headless.open_run(resume)
    end_startup()
    warn_about_untrusted_items(config)
    reporter.start(run_info, await engine.mcp.list_statuses())
    return await collect_outcome(engine, reporter, await submit_prompt(engine, reporter, prompt))


async def submit_prompt(engine: EngineClient, reporter: HeadlessReporter, prompt: UserMessage) -> bool:
    """Run `prompt` as a slash command, or send it to the lead. Return whether the model is to reply to it."""
    await engine.headless.run_due_schedules(prompt.display_text or prompt.text)
    if not prompt.is_verbatim and (command := await engine.commands.parse_invocation(prompt.text)):
        reporter.is_slash_command = True
        await engine.sessions.start_agents()
        await engine.commands.run(*command)
        return False
    if prompt.is_verbatim:
        await engine.scripts.send_verbatim_message(prompt.text, prompt.images)
    else:
        await engine.agents.send_message(prompt.text, images=prompt.images, display_text=prompt.display_text)
    await engine.sessions.start_agents()
    return bool(prompt.text)


async def collect_outcome(
    engine: EngineClient,
    reporter: HeadlessReporter,
    needs_reply: bool,
    previous_turn: TurnEnded | None = None,
    wait_for_jobs: bool = True,
) -> RunOutcome:
    """Wait until no work remains, and return the outcome of the lead's turns after `previous_turn`."""
    errors = list(await engine.headless.wait_until_finished(wait_for_jobs))
    last_turn = await engine.agents.get_last_turn()
    if last_turn and last_turn is not previous_turn and last_turn.outcome != "done":
        return RunOutcome(
            2 if last_turn.misconfigured else 1,
            (last_turn.text, *errors),
            last_turn.limit,
            is_interrupted=last_turn.outcome == "interrupted",
            is_request_failure=last_turn.outcome == "failed",
        )
    if is_prompt_blocked := needs_reply and not reporter.prompt_accepted:
        errors.append("The prompt was blocked by a hook, so it was not carried out.")
    if errors:
        return RunOutcome(1, tuple(errors), reporter.limit, is_prompt_blocked=is_prompt_blocked)
    return RunOutcome(0, output_json=await engine.headless.get_structured_output())
