"""The base class of every facade, and the decorator that declares an operation."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

if TYPE_CHECKING:
    from harness_tui.core.agent.session import Session
    from harness_tui.core.api.runner import EngineRunner
    from harness_tui.core.bootstrap import Services
    from harness_tui.core.engine import Engine

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound="Facade")


class Facade:
    """The operations of one feature. The properties are valid only inside an operation."""

    def __init__(self, runner: EngineRunner) -> None:
        self._runner = runner

    @property
    def _engine(self) -> Engine:
        return self._runner.engine

    @property
    def _session(self) -> Session:
        return self._engine.session

    @property
    def _services(self) -> Services:
        return self._engine.services


def operation(method: Callable[Concatenate[F, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[F, P], Awaitable[T]]:
    """Make a facade's method run on the engine's event loop, whichever thread calls it.

    An operation never calls another: shared code goes in a plain method.
    """

    @functools.wraps(method)
    def submit(self: F, /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        return self._runner.submit(method(self, *args, **kwargs))

    return submit
