"""The queue of approvals and questions that wait for the user."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

from harness_tui.core.events import Activity, ActivityState, Event, RequestClosed, RequestOpened, UserRequest
from harness_tui.core.host.interface import Host
from harness_tui.core.host.remote import RemoteHost

T = TypeVar("T")


class Requester(Protocol):
    """The members of an `Agent` that the queue uses."""

    name: str
    working_directory: Path
    activity: Activity

    @property
    def host(self) -> Host: ...

    def set_activity(self, state: ActivityState, detail: str = "") -> None: ...


def _describe_location(agent: Requester) -> str:
    """On a worker, the path up to the worktree is only that of the worker's cache."""
    directory = str(agent.working_directory)
    if not isinstance(agent.host, RemoteHost):
        return directory
    return f"{directory[directory.rfind('/.worktrees/') + 1 :]} on {agent.host.name}"


@dataclass
class _PendingRequest:
    request: UserRequest
    answer: asyncio.Future[object]
    requesters: list[Requester] = field(default_factory=list)


class UserRequestQueue:
    def __init__(self, interactive: bool, emit: Callable[[Event], None]) -> None:
        self.interactive = interactive
        # Answers in place of the user, in a run that is not interactive.
        self.delegate: Callable[[Requester, UserRequest], Awaitable[object]] | None = None
        self._emit = emit
        self._pending_requests: dict[int, _PendingRequest] = {}
        self._id_counter = itertools.count(1)

    @property
    def can_ask(self) -> bool:
        return self.interactive or self.delegate is not None

    async def ask(
        self, agent: Requester, request: UserRequest, answer_type: type[T], blocking: bool = True
    ) -> T | None:
        """Return the user's answer to `request`, or None if it was dismissed or nobody can be asked.

        Equal requests are answered together. Cancelling the caller withdraws its request. `blocking` is whether `agent`
        is shown as waiting meanwhile.
        """
        if not self.interactive:
            delegated_answer = await self.delegate(agent, request) if self.delegate else None
            return delegated_answer if isinstance(delegated_answer, answer_type) else None
        id_ = next((id_ for id_, each in self._pending_requests.items() if each.request == request), 0) or next(
            self._id_counter
        )
        pending = self._pending_requests.setdefault(
            id_, _PendingRequest(request, asyncio.get_running_loop().create_future())
        )
        pending.requesters.append(agent)
        self._emit_request_state(id_)
        previous_activity = agent.activity
        if blocking:
            agent.set_activity("needs_you")
        try:
            answer = await asyncio.shield(pending.answer)
        finally:
            pending.requesters.remove(agent)
            self._emit_request_state(id_)
            if agent.activity.state == "needs_you" and not any(
                agent in each.requesters for each in self._pending_requests.values()
            ):
                agent.set_activity(
                    "running" if previous_activity.state == "needs_you" else previous_activity.state,
                    previous_activity.detail,
                )
        return answer if isinstance(answer, answer_type) else None

    def answer(self, id_: int, answer: object) -> None:
        """Resolve the request `id_` with `answer`. A withdrawn request is ignored."""
        if pending := self._pending_requests.pop(id_, None):
            pending.answer.set_result(answer)
            self._emit(RequestClosed(id_))

    def _emit_request_state(self, id_: int) -> None:
        if (pending := self._pending_requests.get(id_)) is None:
            return
        if pending.requesters:
            requesters = tuple(dict.fromkeys((agent.name, _describe_location(agent)) for agent in pending.requesters))
            self._emit(RequestOpened(id_, pending.request, requesters))
        else:
            self.answer(id_, None)


class QuestionRequest(UserRequest, frozen=True):
    """Answered with a text, which need not be one of the options."""

    question: str
    options: tuple[str, ...]
