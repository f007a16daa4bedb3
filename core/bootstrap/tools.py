"""Lists the built-in tools."""

from harness_tui.core.agent.tool import AnyTool
from harness_tui.core.bootstrap.services import Services
from harness_tui.core.tools.commits import CommitTools
from harness_tui.core.tools.files import FileTools
from harness_tui.core.tools.mcp import McpTools
from harness_tui.core.tools.planning import PlanningTools, PlanSubmissionTools
from harness_tui.core.tools.schedules import ScheduleTools
from harness_tui.core.tools.search import SearchTools
from harness_tui.core.tools.shell import ShellTools
from harness_tui.core.tools.skills_and_memory import SkillAndMemoryTools
from harness_tui.core.tools.subagents import SubagentTools
from harness_tui.core.tools.tasks import TaskTools
from harness_tui.core.tools.team import TeamTools
from harness_tui.core.tools.web import WebTools
from harness_tui.core.web.fetcher import WebFetcher

TOOL_NAMES = frozenset(
    {
        *("read_file", "write_file", "edit_file", "glob", "grep", "bash", "check_background", "stop_background"),
        *("todo_write", "ask_user", "compact", "task", "submit_plan", "load_skill", "remember", "web_fetch"),
        *("create_task", "list_tasks", "get_task", "update_task", "claim_task", "complete_task", "create_worktree"),
        *("spawn_teammate", "list_teammates", "send_message", "request_plan", "review_plan", "request_shutdown"),
        *("schedule_cron", "list_crons", "cancel_cron", "connect_mcp", "commit_tasks", "review_task", "web_search"),
        "find_symbol",
    }
)
"""The names of the built-in tools, for validating files before the tools exist, or without a session."""


def build_tools(services: Services) -> list[AnyTool]:
    """Return the built-in tools in the order of the prompt. Each name must be in `TOOL_NAMES`."""
    return [
        *FileTools(services.read_tracker, services.diagnostics).tools,
        *SearchTools().tools,
        *services.symbol_tools.tools,
        *ShellTools(services.jobs, services.foreground).tools,
        *PlanningTools(services.compactor, services.todos).tools,
        *SubagentTools(services.custom_agents).tools,
        *PlanSubmissionTools(services.modes, services.plans).tools,
        *SkillAndMemoryTools(services.skill_invoker, services.memories).tools,
        *WebTools(WebFetcher(services.executor, services.permissions), services.tool_policies, services.rules).tools,
        *TaskTools(
            services.worktrees,
            services.board,
            services.tasks,
            services.task_completer,
            services.custom_agents,
            services.get_reviews,
            services.create_attempt_launcher,
        ).tools,
        *CommitTools(services.get_task_commits).tools,
        *TeamTools(
            services.worktrees, services.teammate_statuses, services.mailbox, services.plans, services.team
        ).tools,
        *ScheduleTools(services.schedules, services.scheduler).tools,
        *McpTools(services.mcp_tools).tools,
    ]
