"""The `task` tool."""

from typing import Annotated

from msgspec import Meta

from harness_tui.core.agent.tool import TEAM_AGENT_KINDS, AnyTool, Args, Call, Tool
from harness_tui.core.errors import HarnessError
from harness_tui.core.instructions.custom_agents import CustomAgents


class SubagentTaskArgs(Args, frozen=True):
    description: Annotated[str, Meta(description="The whole brief: it sees nothing else")]
    agent: str = ""


class SubagentTools:
    def __init__(self, custom_agents: CustomAgents) -> None:
        self._custom_agents = custom_agents

    @property
    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                "task",
                "Have a fresh subagent do one self-contained job and report back, to keep your context small. "
                'It can edit; agent="explorer" only reads. Several calls run at once.',
                SubagentTaskArgs,
                "coordinate",
                self._run_subagent_task,
                agent_kinds=TEAM_AGENT_KINDS,
                parallel=True,
            ),
        ]

    async def _run_subagent_task(self, call: Call, args: SubagentTaskArgs) -> str:
        if not args.description.strip():
            raise HarnessError("Describe the task in full: the subagent sees nothing else.", "invalid_argument")
        return await self._custom_agents.run_by_name(
            call.agent, args.agent.strip(), args.description, call_id=call.request.id
        )
