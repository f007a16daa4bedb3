"""Builds a teammate's role, with the prompt and restrictions of its agent file if it has one."""

from msgspec.structs import replace

from harness_tui.core.agent.role import Role
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import TurnEnded
from harness_tui.core.instructions.agent_files import AgentProfile
from harness_tui.core.instructions.custom_agents import CustomAgents
from harness_tui.core.team.teammate_store import TeammateRecord

READ_ONLY_TEAMMATE_RESTRICTION = "Your agent file makes you read-only: report what should change instead."
_TEAM_TOOLS = frozenset({"list_tasks", "get_task", "claim_task", "complete_task", "send_message", "submit_plan"})
"""A teammate cannot work without these, so it has each one that its agent file does not disallow."""
_EDITING_TOOLS = frozenset({"write_file", "edit_file"})
_TEAMMATE_PROMPT = """\
You are a teammate in a team that the lead runs.
You are given one task at a time, and can only read while you have none. Do the task in your working directory, then \
call complete_task, which checks and lands the work; fix what it reports and call it again. Never commit or merge.
Your last reply goes to the lead, so make it a short report. Only send_message wakes the lead: use it when you are \
stuck, and for nothing that can wait. Never poll: \
end your turn, and mail or the next task will wake you."""


class TeammateRoleBuilder:
    def __init__(self, session: Session, custom_agents: CustomAgents) -> None:
        self._session = session
        self._custom_agents = custom_agents
        session.subscribe(TurnEnded, self._reset_round_count)

    def load_agent_file(self, name: str, has_worktree: bool) -> tuple[AgentProfile, str, str]:
        """Return the profile, model and effort of the agent file `name`, and activate its hooks.

        Raises `HarnessError` if it is unknown or invalid, or if its PreToolUse hooks are not trusted.
        """
        definition = self._custom_agents.get(name)
        self._custom_agents.install_hooks(definition)
        profile = self._custom_agents.build_profile(definition, has_worktree)
        return profile, self._custom_agents.select_model_name(definition), definition.effort

    def build_role(self, member: TeammateRecord) -> Role:
        """Return the role of `member`. If the hooks of its agent file cannot run, it has only the team's tools."""
        role = Role("teammate", _TEAMMATE_PROMPT, auto_resume=True)
        if (profile := member.profile) is None:
            return role
        try:
            if profile.has_hooks:
                self._custom_agents.install_hooks(self._custom_agents.get(profile.name))
        except HarnessError as error:
            self._session.emit_alert(
                f"{member.name} has no tools, since the hooks of its agent file cannot run. {error}"
            )
            profile = replace(profile, allow_lists=((),))
        deny_policy = replace(profile, allow_lists=()).build_policy(self._session.tools)
        granted_tools = frozenset(filter(deny_policy.permits_tool, _TEAM_TOOLS))
        return self._custom_agents.build_role(replace(role, granted_tools=granted_tools), profile)

    def _reset_round_count(self, event: TurnEnded) -> None:
        """`maxTurns` limits each turn of a teammate, which no user message starts."""
        agent = self._session.agents.get(event.agent)
        if agent and agent.role.kind == "teammate" and agent.role.max_rounds:
            agent.round_count = 0


def takes_unowned_tasks(member: TeammateRecord, role: Role) -> bool:
    """Whether `member` is given ready tasks unasked. One that cannot edit files would complete them undone."""
    is_read_only = member.profile is not None and member.profile.read_only
    return not (member.attempt or is_read_only or (role.tools is not None and role.tools.isdisjoint(_EDITING_TOOLS)))
