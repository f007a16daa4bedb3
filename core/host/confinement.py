"""The interface between the executor and a sandbox."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol, runtime_checkable

from msgspec import Struct


class LaunchSpec(Struct, frozen=True):
    argv: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str]
    pass_fds: tuple[int, ...] = ()


class Confinement(Protocol):
    def wrap_launch(self, launch: LaunchSpec) -> AbstractAsyncContextManager[LaunchSpec]:
        """Yield the spec to start instead of `launch`. The context exits as soon as the process has started."""

    async def review_result(self, status: int | None, output: str, is_job: bool) -> str:
        """Called after the command exits. Return a notice about the confinement for the model, or "".

        `is_job` is true if the command ended in the background.
        """


class OutputFilter(Protocol):
    @property
    def is_active(self) -> bool:
        """Whether output must pass through `filter_output`."""

    async def filter_output(self, output: bytes) -> bytes: ...

    def close(self) -> None: ...


@runtime_checkable
class FilteringConfinement(Protocol):
    """A confinement that removes from a shell command's output what it could not hide from the command."""

    def create_output_filter(self) -> OutputFilter:
        """Called before `wrap_launch`."""


@runtime_checkable
class PausingConfinement(Protocol):
    """A confinement that can hold a command while the user decides. That time does not count towards its timeout."""

    @property
    def paused_seconds(self) -> float: ...
