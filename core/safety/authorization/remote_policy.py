"""The interface of a host that applies the permission rules to its own files."""

from abc import ABC, abstractmethod

from harness_tui.core.agent.access import Read, RunAccess, WriteAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.tool import Call
from harness_tui.core.host.worktrees import WorktreeSpec
from harness_tui.core.safety.permissions.decision import PermissionDecision


class RemotePolicy(ABC):
    @abstractmethod
    async def prefetch_call(self, call: Call, worktree: WorktreeSpec | None) -> None:
        """Ask the host at once for what `call` is expected to need, since each question costs a round trip."""

    @abstractmethod
    def is_engine_access(self, access: Read | WriteAccess | RunAccess) -> bool:
        """Return whether `access` is to the engine's files, such as a skill or a stored result."""

    @abstractmethod
    async def decide_access(
        self, agent: Agent, access: Read | WriteAccess | RunAccess, tool: str
    ) -> PermissionDecision:
        """Return the decision of the engine's mode and rules, with paths resolved on the host."""
