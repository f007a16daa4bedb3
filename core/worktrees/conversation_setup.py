"""Runs `worktrees.setup` in a conversation's own worktree, until it has passed once."""

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.errors import HarnessError
from harness_tui.core.models.messages import create_note
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.settings.paths import read_git_directory
from harness_tui.core.worktrees import task_commands


class ConversationSetup:
    def __init__(self, permissions: PermissionAuthorizer) -> None:
        self._permissions = permissions
        self._has_run = False

    async def run_once(self, agent: Agent) -> None:
        """Run the command before the lead's first request outside plan mode. A failure is reported to it."""
        session = agent.session
        origin = session.paths.origin
        if not origin or self._has_run or agent.role.kind != "lead" or session.mode == "plan":
            return
        marker = read_git_directory(origin.worktree_root) / "harness-setup-passed"
        if not (command := session.settings.worktrees.setup.strip()) or marker.exists():
            return
        self._has_run = True
        agent.set_activity("running", "setting up the worktree")
        access = RunAccess(command, session.paths.workspace, approved=True)
        try:
            result = await task_commands.run_setup_command(self._permissions, agent, access, agent.env)
            failure, output = task_commands.describe_failure(result), result.text
        except HarnessError as error:
            failure, output = "was not run", str(error)
        if not failure:
            marker.touch()
            return
        text = f"The setup command `{task_commands.abbreviate_command(command)}` {failure}.\n{output}".strip()
        agent.add_notice(text, "warning")
        agent.conversation.append(create_note(text))
