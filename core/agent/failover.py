"""Selects the model of each request: the preferred one, a fallback during its outage, or none until a pause ends."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING

from harness_tui.core.agent.agent import Agent
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.events import ModelRecovered, ModelUnavailable, Retrying
from harness_tui.core.models.errors import ModelNotFoundError
from harness_tui.core.models.exchange import OutageError, Prompt, ProviderUnavailableError, StreamListener
from harness_tui.core.models.messages import UserMessage

if TYPE_CHECKING:
    from harness_tui.core.models.model import Model
    from harness_tui.core.models.outages import Outage

_CAUSES = {"credit": "out of credit", "rate_limit": "rate-limited", "overload": "overloaded", "failure": "unavailable"}
_PROBE_TEXT = "Reply with the one word: ready"
_PROBE_TIMEOUT_SECONDS = 60


class ModelSelector:
    """The failover state of one request of `agent`.

    `requested_model` is the model of a side request; by default it is the agent's own, which `select_model` switches.
    Without `may_pause`, the request fails instead of waiting. `probe_listener` receives the usage of probes.
    """

    def __init__(
        self, agent: Agent, probe_listener: StreamListener, requested_model: Model | None = None, may_pause: bool = True
    ) -> None:
        self._agent = agent
        self._session = agent.session
        self._tracker = agent.session.models.outages
        self._probe_listener = probe_listener
        self._requested_model = requested_model
        self._may_pause = may_pause
        self._has_failed = False

    @property
    def _preferred_model(self) -> Model:
        return self._requested_model or self._agent.preferred_model

    async def select_model(self) -> Model:
        """Return the first available model, after a pause if there is none.

        Raises `ProviderUnavailableError` if this request has failed, no model is available, and it may not wait.
        """
        model = self._preferred_model
        if model.spec in self._tracker.outages_by_spec:
            model = await self._wait_for_model()
        if not self._requested_model:
            _switch_model(self._agent, model)
        return model

    def has_fallback(self, model: Model) -> bool:
        """Return whether a model other than `model` is available to this request."""
        return any(each is not model and self._tracker.is_available(each.spec) for each in self._list_candidates())

    def has_outage(self, model: Model) -> bool:
        """Return whether retrying `model` is pointless. A server error may be specific to another agent's request."""
        if self._tracker.is_available(model.spec):
            return False
        return self._tracker.outages_by_spec[model.spec].error.kind != "failure" or self.has_fallback(model)

    def record_failure(self, model: Model, error: HarnessError) -> bool:
        """Record that the request to `model` raised `error`. Return whether `select_model` should be called again.

        A misconfigured fallback is skipped like one with an outage. The same error of the preferred model is final.
        """
        if not isinstance(error, OutageError):
            is_unusable = isinstance(error, ProviderUnavailableError | ModelNotFoundError | SettingsError)
            if not is_unusable or self._tracker.is_available(self._preferred_model.spec):
                return False
            error = OutageError(str(error), "failure")
        self._has_failed = True
        self._tracker.record_failure(model.spec, error)
        return True

    def record_success(self, model: Model) -> None:
        outage = self._tracker.record_success(model.spec)
        if outage and outage.announced_state is not None:
            self._session.lead.add_notice(f"{model.spec} is available again, and the work continues on it.", "success")
            self._session.emit(ModelRecovered(model.spec))
            self._switch_idle_agents(model, model)

    def _list_candidates(self) -> list[Model]:
        fallbacks = self._session.models.list_fallback_models()[0]
        return list(dict.fromkeys([self._preferred_model, *fallbacks, self._agent.preferred_model]))

    async def _wait_for_model(self) -> Model:
        while True:
            candidates = self._list_candidates()
            available = next((model for model in candidates if self._tracker.is_available(model.spec)), None)
            if available is None:
                await self._pause_or_fail(candidates)
                continue
            try:
                await available.ensure_ready()  # its context window decides whether the conversation is compacted
            except HarnessError as error:
                if not self.record_failure(available, error):
                    raise
                continue
            for model in candidates[: candidates.index(available)]:
                if outage := self._tracker.outages_by_spec.get(model.spec):
                    self._announce_outage(model, outage, available)
                    self._start_probe_if_due(model, outage)
            return available

    async def _pause_or_fail(self, candidates: list[Model]) -> None:
        outages = {model: self._tracker.outages_by_spec[model.spec] for model in candidates}
        awaitable_models = [model for model in candidates if self._can_wait_for(outages[model])]
        if not awaitable_models:
            if self._has_failed or not self._may_pause:
                raise self._create_final_error(outages)
            self._tracker.allow_requests(model.spec for model in candidates)  # a new request gets its own attempt
            return
        model = min(awaitable_models, key=lambda each: outages[each].retry_at)
        outage, agent = outages[model], self._agent
        if not outage.is_due:
            for each in outages.values():
                each.has_paused_agent = True
            self._announce_outage(model, outage, None)
            previous_activity = agent.activity
            reason = self._session.config.redact(f"{model.spec} is {_CAUSES[outage.error.kind]}")
            self._session.emit(Retrying(agent.name, reason, outage.failure_count, outage.retry_at - time.time()))
            agent.set_activity("suspended", _CAUSES[outage.error.kind])
            try:
                await self._tracker.wait_for_change(outage.retry_at)
            finally:
                if previous_activity.state == "running":  # the request is a tool's or a hook's
                    agent.set_activity("running", previous_activity.detail)
                elif agent.busy:
                    agent.set_activity("thinking")
        if outage.is_due:
            self._tracker.allow_requests([model.spec])

    def _can_wait_for(self, outage: Outage) -> bool:
        if not (self._may_pause and self._agent.busy):
            return False
        if self._session.requests.interactive:
            return outage.has_reset_time or outage.error.kind != "failure"
        max_wait_seconds = self._session.settings.session.max_quota_wait_minutes * 60
        return outage.has_reset_time and outage.retry_at - outage.started_at <= max_wait_seconds

    def _create_final_error(self, outages: dict[Model, Outage]) -> ProviderUnavailableError:
        preferred, *fallbacks = outages
        sentences = [str(outages[preferred].error)]
        sentences += [f"The fallback {model.spec} failed too: {outages[model].error}" for model in fallbacks]
        sentences += self._session.models.list_fallback_models()[1]
        if not self._session.requests.interactive and any(outage.has_reset_time for outage in outages.values()):
            minutes = self._session.settings.session.max_quota_wait_minutes
            sentences.append(f"A headless run waits at most {minutes:g} minutes (`session.max_quota_wait_minutes`).")
        return OutageError(" ".join(sentences), outages[preferred].error.kind)

    def _announce_outage(self, model: Model, outage: Outage, fallback: Model | None) -> None:
        """Add one notice for the whole team. The event is repeated, for a session that opened during the outage."""
        session, fallback_spec, cause = self._session, fallback.spec if fallback else "", _CAUSES[outage.error.kind]
        # While a pause retries each model in turn, nothing has changed for the user.
        is_retry = fallback_spec in self._tracker.outages_by_spec if fallback else self._is_pause_announced(outage)
        if outage.announced_state != fallback_spec and not is_retry:
            outage.announced_state = fallback_spec
            sentences = [f"{model.spec} is {cause}{self._describe_next_step(outage, fallback_spec)}"]
            sentences += [outage.error.description, *session.models.list_fallback_models()[1]]
            session.lead.add_notice("\n".join(sentences), "warning")
            if fallback:
                self._switch_idle_agents(model, fallback)
        reset_at = outage.retry_at if outage.has_reset_time else None
        session.emit(ModelUnavailable(model.spec, cause, fallback_spec, reset_at))

    def _is_pause_announced(self, outage: Outage) -> bool:
        others = (self._tracker.outages_by_spec[model.spec] for model in self._list_candidates())
        return outage.announced_state is not None and any(each.announced_state == "" for each in others)

    def _describe_next_step(self, outage: Outage, fallback_spec: str) -> str:
        until = f"until {_format_time(outage.retry_at)}" if outage.has_reset_time else ""
        if fallback_spec:
            return f", so {fallback_spec} takes over {until or 'until it responds again'}."
        text = f". Work is paused {until or 'and retried periodically'}; agents keep their tasks."
        is_interactive = self._session.requests.interactive
        return text + (" Send a message to retry now, or switch with /model." if is_interactive else "")

    def _switch_idle_agents(self, preferred_model: Model, model: Model) -> None:
        """A busy agent switches at its next request, since it may have prepared one for its current model."""
        for agent in self._session.agents.values():
            if not agent.busy and agent.preferred_model is preferred_model:
                _switch_model(agent, model)

    def _start_probe_if_due(self, model: Model, outage: Outage) -> None:
        if outage.is_due and not outage.is_probing:
            outage.is_probing = True
            task = self._session.run_in_background(self._probe_model(model))
            task.add_done_callback(lambda _: setattr(outage, "is_probing", False))

    async def _probe_model(self, model: Model) -> None:
        """Send a minimal request, since a real one would cost an agent its thinking and its prompt cache."""
        prompt = Prompt("", (), [UserMessage(_PROBE_TEXT)])
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT_SECONDS):
                await model.complete(prompt, self._agent.gateway_name, "probe", self._probe_listener, fail_fast=True)
        except (HarnessError, TimeoutError) as error:
            if isinstance(error, OutageError) and error.kind != "failure":
                self._tracker.record_failure(model.spec, error)
            elif outage := self._tracker.outages_by_spec.get(model.spec):
                self._tracker.record_failure(model.spec, outage.error)
        else:
            self._tracker.allow_requests([model.spec])


def list_agents_paused_with(agent: Agent) -> list[Agent]:
    """Return the other agents with the preferred model of `agent`, if any agent with that model is paused."""
    agents = [each for each in agent.session.agents.values() if each.preferred_model is agent.preferred_model]
    is_paused = any(each.activity.state == "suspended" for each in agents)
    return [each for each in agents if each is not agent] if is_paused else []


def _switch_model(agent: Agent, model: Model) -> None:
    if agent.model is not model:
        outage = agent.session.models.outages.outages_by_spec.get(model.spec)
        if agent.role.kind != "lead" and agent.busy and (outage is None or outage.has_reset_time):
            agent.add_notice(f"Switched from {agent.model.spec} to {model.spec}.")
        agent.set_active_model(model)


def _format_time(timestamp: float) -> str:
    is_today = time.localtime(timestamp)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M" if is_today else "%Y-%m-%d %H:%M", time.localtime(timestamp))
