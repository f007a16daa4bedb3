"""Runs a subagent: a new agent with a round limit that does one job and reports to its parent."""

from dataclasses import dataclass
from pathlib import Path

from harness_tui.core.agent import agent_store
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.role import Role
from harness_tui.core.errors import HarnessError
from harness_tui.core.models.messages import UserMessage

MAX_ROUNDS = 100
SUBAGENT_PROMPT = (
    "You are a subagent. Only your last reply reaches the agent that started you, so make it a complete report."
)
READ_ONLY_RESTRICTION = "You are a read-only subagent: report what should change instead."

GENERAL_ROLE = Role("subagent", SUBAGENT_PROMPT, max_rounds=MAX_ROUNDS, name="general-purpose")
EXPLORER_ROLE = Role(
    "subagent",
    f"{SUBAGENT_PROMPT} You can only read. Find what was asked, and answer with paths and line numbers.",
    frozenset({"read_file", "glob", "grep", "find_symbol", "bash"}),
    MAX_ROUNDS,
    name="explorer",
)


@dataclass(eq=False)
class SubagentAssignment:
    """The task on which the engine starts a subagent, such as a reviewer."""

    task: str  # its usage is billed to it
    working_directory: Path
    restriction: str
    granted_tools: frozenset[str]
    agent: Agent | None = None  # set when it starts


async def run_subagent(
    parent: Agent,
    role: Role,
    prompt: str,
    model: str = "",
    restriction: str = "",
    call_id: str = "",
    assignment: SubagentAssignment | None = None,
    effort: str = "",
) -> str:
    """Run `prompt` in a subagent and return its last reply.

    It has the directory and restrictions of `parent`, or those of `assignment`. Without `effort`, it has the effort of
    `parent` if it has the same model.
    """
    session = parent.session
    restriction = restriction or (READ_ONLY_RESTRICTION if role is EXPLORER_ROLE else "")
    with session.store.transaction():
        name = f"subagent-{agent_store.count_subagents(session.store, session.id) + 1}"
        agent = session.add_agent(name, role, model or parent.preferred_model.spec, parent.working_directory, call_id)
        agent.parent = parent
        agent.set_effort(effort or (parent.effort if agent.preferred_model is parent.preferred_model else ""))
        agent.env = parent.env
        agent.restriction = parent.restriction or restriction
        if assignment:
            assignment.agent = agent
            agent.task = assignment.task
            agent.working_directory = assignment.working_directory
            agent.env = {}
            agent.restriction = assignment.restriction
        agent.post_message(UserMessage(prompt, origin="parent", sender=parent.name), trigger_turn=True)
    try:
        if not agent.busy:
            agent.start_turn()  # a hook's agent may run before the session does
        end = await agent.wait_until_idle()
    finally:
        await session.remove_agent(agent)
    if end and end.outcome == "done":
        return end.text or "The subagent ended without a report."
    reason = "The user stopped it." if not end or end.outcome == "interrupted" else end.text
    last_reply = f"\nIt last said: {agent.last_text}" if agent.last_text else ""
    raise HarnessError(f"The subagent did not finish. {reason}{last_reply}", "subagent_failed")
