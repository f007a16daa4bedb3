"""Every slash command, side panel and request dialog of the app. A new one is added here.

This module imports every feature, so it is loaded after the first frame.
"""

from collections.abc import Callable
from typing import Any

from harness_tui.core.api.agents import BudgetRequest, QuestionRequest
from harness_tui.core.api.mcp import FormElicitation, UrlElicitation
from harness_tui.core.api.review import AttemptChoiceRequest, ReviewRequest
from harness_tui.core.api.skills import ExternalFilesRequest
from harness_tui.core.events import UserRequest
from harness_tui.core.merge.events import ProjectCheckRequest
from harness_tui.core.safety.requests import PermissionRequest, PlanRequest
from harness_tui.core.team.events import PlanReviewRequest
from harness_tui.core.worktrees.events import BranchSwitchRequest
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.request import RequestDialog
from harness_tui.tui.features.commits.commands import COMMANDS as COMMITS_COMMANDS
from harness_tui.tui.features.general.goal_status import install_goal_status
from harness_tui.tui.features.general.help import COMMANDS as HELP_COMMANDS
from harness_tui.tui.features.general.inbox import COMMANDS as INBOX_COMMANDS
from harness_tui.tui.features.general.keyboard import COMMANDS as KEYBOARD_COMMANDS
from harness_tui.tui.features.general.question_dialog import QuestionDialog
from harness_tui.tui.features.general.side_question import COMMANDS as SIDE_QUESTION_COMMANDS
from harness_tui.tui.features.general.status import COMMANDS as STATUS_COMMANDS
from harness_tui.tui.features.general.theme import COMMANDS as THEME_COMMANDS
from harness_tui.tui.features.hooks.commands import COMMANDS as HOOKS_COMMANDS
from harness_tui.tui.features.jobs.commands import COMMANDS as JOBS_COMMANDS
from harness_tui.tui.features.jobs.panel import JobsPanel
from harness_tui.tui.features.jobs.shell_output import install_shell_output
from harness_tui.tui.features.mcp.commands import COMMANDS as MCP_COMMANDS
from harness_tui.tui.features.mcp.elicitation_dialogs import FormDialog, UrlElicitationDialog
from harness_tui.tui.features.memory.commands import COMMANDS as MEMORY_COMMANDS
from harness_tui.tui.features.models.commands import COMMANDS as MODEL_COMMANDS
from harness_tui.tui.features.models.outage_status import install_outage_status
from harness_tui.tui.features.models.setup_command import COMMANDS as SETUP_COMMANDS
from harness_tui.tui.features.permissions.commands import COMMANDS as PERMISSIONS_COMMANDS
from harness_tui.tui.features.permissions.permission_dialog import PermissionDialog
from harness_tui.tui.features.permissions.plan_dialog import PlanDialog
from harness_tui.tui.features.permissions.sandbox_status import install_sandbox_status
from harness_tui.tui.features.review.commands import COMMANDS as REVIEW_COMMANDS
from harness_tui.tui.features.review.request_dialogs import AttemptChoiceDialog, ReviewRequestDialog
from harness_tui.tui.features.rewind.commands import COMMANDS as REWIND_COMMANDS
from harness_tui.tui.features.sessions.commands import COMMANDS as SESSIONS_COMMANDS
from harness_tui.tui.features.sessions.live_sessions import install_work_tracking
from harness_tui.tui.features.skills.commands import COMMANDS as SKILLS_COMMANDS
from harness_tui.tui.features.tasks.commands import COMMANDS as TASKS_COMMANDS
from harness_tui.tui.features.tasks.panel import TasksPanel
from harness_tui.tui.features.team.commands import COMMANDS as TEAM_COMMANDS
from harness_tui.tui.features.team.panel import TeamPanel
from harness_tui.tui.features.team.plan_review_dialog import PlanReviewDialog
from harness_tui.tui.features.trust.external_files_dialog import ExternalFilesDialog
from harness_tui.tui.features.trust.project_check_dialog import ProjectCheckDialog
from harness_tui.tui.features.usage.budget_dialog import BudgetDialog
from harness_tui.tui.features.usage.commands import COMMANDS as USAGE_COMMANDS
from harness_tui.tui.features.worktrees.branch_dialog import BranchDialog
from harness_tui.tui.features.worktrees.commands import COMMANDS as WORKTREES_COMMANDS

COMMANDS: list[Command[BaseApp]] = [
    *SESSIONS_COMMANDS,
    *COMMITS_COMMANDS,
    *HELP_COMMANDS,
    *HOOKS_COMMANDS,
    *INBOX_COMMANDS,
    *JOBS_COMMANDS,
    *KEYBOARD_COMMANDS,
    *MCP_COMMANDS,
    *MEMORY_COMMANDS,
    *MODEL_COMMANDS,
    *PERMISSIONS_COMMANDS,
    *REVIEW_COMMANDS,
    *REWIND_COMMANDS,
    *SETUP_COMMANDS,
    *SIDE_QUESTION_COMMANDS,
    *SKILLS_COMMANDS,
    *STATUS_COMMANDS,
    *USAGE_COMMANDS,
    *TASKS_COMMANDS,
    *TEAM_COMMANDS,
    *THEME_COMMANDS,
    *WORKTREES_COMMANDS,
]

PANELS = (JobsPanel, TasksPanel, TeamPanel)

INSTALLERS: tuple[Callable[[BaseApp], None], ...] = (
    install_goal_status,
    install_outage_status,
    install_sandbox_status,
    install_shell_output,
    install_work_tracking,
)
"""Each subscribes to events on behalf of a feature that has no panel."""

REQUEST_DIALOGS: dict[type[UserRequest], type[RequestDialog[Any]]] = {
    AttemptChoiceRequest: AttemptChoiceDialog,
    BranchSwitchRequest: BranchDialog,
    BudgetRequest: BudgetDialog,
    FormElicitation: FormDialog,
    ExternalFilesRequest: ExternalFilesDialog,
    PermissionRequest: PermissionDialog,
    PlanRequest: PlanDialog,
    PlanReviewRequest: PlanReviewDialog,
    ProjectCheckRequest: ProjectCheckDialog,
    QuestionRequest: QuestionDialog,
    ReviewRequest: ReviewRequestDialog,
    UrlElicitation: UrlElicitationDialog,
}
