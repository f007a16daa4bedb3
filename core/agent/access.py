"""The resources that a tool call accesses, which are the input of the permission check."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from msgspec import Struct

from harness_tui.core.errors import DeniedError
from harness_tui.core.host.commands import SandboxRequest
from harness_tui.core.models.messages import Json


class Read(Struct, frozen=True):
    path: Path  # absolute, with symlinks unresolved


class WriteAccess(Struct, frozen=True):
    paths: tuple[Path, ...]  # absolute, with symlinks unresolved
    diff: Callable[[], Awaitable[str]]  # called only if the user is asked
    is_merge: bool = False  # a task's merge into the workspace, which its author may not write to otherwise


class RunAccess(Struct, frozen=True):
    command: str
    working_directory: Path
    unsandboxed: bool = False
    approved: bool = False  # this exact command was authorised earlier, as a task's check is at creation


class FetchAccess(Struct, frozen=True):
    url: str
    private: bool = False  # the host is this machine or a private address


class SearchAccess(Struct, frozen=True):
    query: str
    host: str  # the search endpoint or the model provider


class ToolAccess(Struct, frozen=True):
    """A call to a tool with unknown effects, such as an MCP server's."""

    tool: str
    arguments: Json


class ConfirmationAccess(Struct, frozen=True):
    """An action that needs the user's approval in every mode but `bypass`, unless a rule allows the tool."""

    tool: str
    description: str
    reason: str


Access = Read | WriteAccess | RunAccess | FetchAccess | SearchAccess | ToolAccess | ConfirmationAccess


class AccessGrant(Struct, frozen=True):
    confinement: SandboxRequest | None = None  # the sandbox in which a `RunAccess` must run


class UserDeniedError(DeniedError):
    """The user denied the call. The transcript already shows this, and the result is kept in the agent's context."""
