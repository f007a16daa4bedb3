"""Constructs a session's services in dependency order."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING

from harness_tui.core.agent.budgets import BudgetEnforcer
from harness_tui.core.agent.compaction.compactor import ContextCompactor
from harness_tui.core.agent.file_reads import FileReadTracker
from harness_tui.core.agent.goal import GoalMonitor
from harness_tui.core.agent.launch_prompt import LaunchPromptUpdater
from harness_tui.core.agent.prompt_cache import PromptCacheTracker
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.slash_commands import SlashCommandRegistry
from harness_tui.core.agent.todos import TodoTracker
from harness_tui.core.bootstrap.host_services import HostServices, open_worker_service
from harness_tui.core.checkpoints.recorder import CheckpointRecorder
from harness_tui.core.checkpoints.rewind import Rewinder
from harness_tui.core.diagnostics.reporter import DiagnosticsReporter
from harness_tui.core.instructions.custom_agents import CustomAgents
from harness_tui.core.instructions.include_policy import IncludePolicy
from harness_tui.core.instructions.loader import InstructionLoader
from harness_tui.core.instructions.skill_invocation import SkillInvoker
from harness_tui.core.instructions.skills import SkillRegistry
from harness_tui.core.instructions.trusted_parts import TrustedParts
from harness_tui.core.jobs.foreground import ForegroundCommands
from harness_tui.core.jobs.manager import JobManager
from harness_tui.core.jobs.schedule_store import ScheduleStore
from harness_tui.core.jobs.scheduler import Scheduler
from harness_tui.core.mcp.manager import McpServerManager
from harness_tui.core.mcp.prompts import McpPromptCommands
from harness_tui.core.mcp.tool_registry import McpToolRegistry
from harness_tui.core.memory.extraction import MemoryExtractor
from harness_tui.core.memory.retrieval import MemoryRetriever
from harness_tui.core.memory.store import MemoryStore
from harness_tui.core.merge.branch_guard import BranchGuard
from harness_tui.core.merge.project_check import ProjectCheckMonitor
from harness_tui.core.merge.queue import MergeQueue
from harness_tui.core.safety.authorization.modes import PermissionModeTracker
from harness_tui.core.safety.hooks.hooks import Hooks
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.team.cache_keepalive import LeadCacheKeepalive
from harness_tui.core.team.change_notifier import TeamChangeNotifier
from harness_tui.core.team.coordinator import TeamCoordinator
from harness_tui.core.team.follow_ups import FollowUpTracker
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.pins import PinnedDecisions
from harness_tui.core.team.plan_review import PlanReviewService
from harness_tui.core.team.prefix_sharing import PrefixCacheGate
from harness_tui.core.team.request_store import TeamRequestStore
from harness_tui.core.team.resume import TeamResumer
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.task_completion import TaskCompleter
from harness_tui.core.team.task_history import TaskHistoryRecorder
from harness_tui.core.team.task_hosts import TaskHosts
from harness_tui.core.team.task_reopening import TaskReopener
from harness_tui.core.team.task_service import TaskService
from harness_tui.core.team.tasks import is_attempt_id
from harness_tui.core.team.team_service import TeamService
from harness_tui.core.team.teammate_roles import TeammateRoleBuilder
from harness_tui.core.team.wait_reasons import TeammateStatusReader
from harness_tui.core.team.worktree_assignments import WorktreeAssignments
from harness_tui.core.telemetry.service import TelemetryService
from harness_tui.core.tools.mentions import MentionAttacher
from harness_tui.core.tools.symbols import SymbolTools
from harness_tui.core.worktrees.backups import WorktreeBackups
from harness_tui.core.worktrees.overlap_detector import OverlapDetector

if TYPE_CHECKING:
    from harness_tui.core.cluster.slots import SlotAllocator
    from harness_tui.core.host.network import ConnectionRequest, ConnectionVerdict
    from harness_tui.core.merge.checks.runner import CheckRunner
    from harness_tui.core.safety.authorization.network_authorizer import NetworkAuthorizer
    from harness_tui.core.scripting.services import ScriptServices
    from harness_tui.core.team.attempts.launcher import AttemptLauncher
    from harness_tui.core.team.attempts.supervisor import AttemptSupervisor
    from harness_tui.core.team.review.service import ReviewService
    from harness_tui.core.team.task_commits import TaskCommitService


class Services(HostServices):
    """The services of one session, in dependency order.

    A service subscribes to events in its constructor, so this is also the order in which an event's handlers run.
    """

    def __init__(
        self,
        session: Session,
        tool_names: frozenset[str],
        on_reviews_built: Callable[[ReviewService], None],
        on_script_services_built: Callable[[ScriptServices], None],
    ) -> None:
        super().__init__(session, PermissionRuleSet(session), self.authorize_connection)
        self._tool_names = tool_names
        self._on_reviews_built = on_reviews_built
        self._on_script_services_built = on_script_services_built
        self._get_network_authorizer = cache(self._build_network_authorizer)
        self._slots: SlotAllocator | None = None
        self.get_slots = cache(self._build_slot_allocator)
        self.slash_commands = SlashCommandRegistry(session)
        self.checkpoints = CheckpointRecorder(
            session, self.executor, self.file_policy, lambda: self.jobs.has_running_jobs
        )
        self.rewinder = Rewinder(session, self.checkpoints)
        self.read_tracker = FileReadTracker(session)
        self.diagnostics = DiagnosticsReporter(session)
        self.symbol_tools = SymbolTools(session, self.diagnostics)
        self.mentions = MentionAttacher(self.permissions, self.read_tracker)
        self.hooks = Hooks(session, self.executor, self.permissions)
        self._build_instructions(session)
        self._build_merge_queue(session)
        self.prompt_cache = PromptCacheTracker(session)
        self.compactor = ContextCompactor(session, self.slash_commands, self.read_tracker, self.prompt_cache)
        self.budgets = BudgetEnforcer(session)
        self.telemetry = TelemetryService(session)
        self.prefix_gate = PrefixCacheGate(session, self.prompt_cache)
        self.cache_keepalive = LeadCacheKeepalive(session, self.prompt_cache, self.budgets)
        self.todos = TodoTracker(session)
        self.goal = GoalMonitor(session, self.slash_commands)
        self.mcp_servers = McpServerManager(session, self.executor)
        self.mcp_tools = McpToolRegistry(session, self.tool_policies, self.mcp_servers)
        self.mcp_prompts = McpPromptCommands(session, self.slash_commands, self.mcp_servers)
        self.modes = PermissionModeTracker(session, self.sandbox)
        self.schedules = ScheduleStore(session)
        self.scheduler = Scheduler(session, self.schedules)
        self.jobs = JobManager(session)
        self.foreground = ForegroundCommands(session, self.jobs)
        self._build_team(session)
        self.launch_prompt = LaunchPromptUpdater(session)
        self.get_script_services = cache(self._build_script_services)

    def _build_network_authorizer(self) -> NetworkAuthorizer:
        from harness_tui.core.safety.authorization.network_authorizer import NetworkAuthorizer
        from harness_tui.core.safety.sandbox.download_hosts import RegistryHosts

        registries = RegistryHosts(self.executor, self._session.paths.home)
        return NetworkAuthorizer(self._session, self.rules, self.permissions, registries)

    async def authorize_connection(self, request: ConnectionRequest) -> ConnectionVerdict:
        return await self._get_network_authorizer().authorize_connection(request)

    def _build_slot_allocator(self) -> SlotAllocator | None:
        """Return None if tasks stay on this machine. Without a cluster, none of its code is imported."""
        session = self._session
        if not (address := session.settings.cluster.address):
            return None
        from harness_tui.core.cluster.eligibility import find_local_reason
        from harness_tui.core.cluster.policy_export import PolicyExporter
        from harness_tui.core.cluster.remote_host import ClusterHostFactory
        from harness_tui.core.cluster.slots import SlotAllocator
        from harness_tui.core.host.cluster.transport.cluster import DaskCluster

        if reason := find_local_reason(session, self._tool_names):
            session.emit_alert(f"Tasks and checks do not use the cluster, since {reason}.")
            return None
        host_factory = ClusterHostFactory(
            session,
            DaskCluster(address, session.paths.cluster_credentials_file),
            open_worker_service,
            self.worktrees,
            PolicyExporter(session, self.rules, self.tool_policies),
            self.file_policy,
            self.authorize_connection,
        )
        self._slots = SlotAllocator(session, host_factory, self.worktrees, self.merge_queue.live_queue.entries)
        return self._slots

    async def close_cluster(self) -> None:
        if self._slots:
            await self._slots.close()

    def _build_instructions(self, session: Session) -> None:
        def get_tool_names() -> frozenset[str]:
            return self._tool_names.union(session.tools)  # the first load precedes the tools, which need its services

        self.include_policy = IncludePolicy(session, self.permissions)
        trusted_parts = TrustedParts(session, self.hooks, self.include_policy)
        self.instructions = InstructionLoader(session, self.include_policy)
        self.skills = SkillRegistry(session, self.permissions, self.include_policy, trusted_parts, get_tool_names)
        self.custom_agents = CustomAgents(
            session, self.tool_policies, self.include_policy, trusted_parts, self.skills, get_tool_names
        )
        self.skill_invoker = SkillInvoker(
            session,
            self.permissions,
            self.tool_policies,
            self.slash_commands,
            trusted_parts,
            self.skills,
            self.custom_agents,
        )
        self.memories = MemoryStore(session, self.include_policy)
        self.memory_retriever = MemoryRetriever(session, self.permissions, self.include_policy, self.memories)
        self.memory_extractor = MemoryExtractor(session, self.memories, self.memory_retriever)

    def _build_merge_queue(self, session: Session) -> None:
        def create_check_runner() -> CheckRunner:
            from harness_tui.core.merge.checks.runner import CheckRunner  # slow to import

            return CheckRunner(
                session, self.permissions, self.worktrees, self.get_slots(), self.dependencies.tree_installer
            )

        branch_guard = BranchGuard(session, self.worktrees)
        project_check = ProjectCheckMonitor(session, self.rules.reload)
        self.merge_queue = MergeQueue(
            session,
            self.permissions,
            self.checkpoints,
            self.worktrees,
            branch_guard,
            project_check,
            create_check_runner,
        )
        self.overlap_detector = OverlapDetector(session, self.worktrees, is_exempt=is_attempt_id)
        self.worktree_backups = WorktreeBackups(
            session, self.worktrees, self.overlap_detector.on_backup, lambda agent: self.jobs.has_jobs(agent)
        )

    def _build_team(self, session: Session) -> None:
        """The notifier's listeners run in this order too: the board, assignments, the coordinator, then plans."""
        self.team_notifier = notifier = TeamChangeNotifier(session)
        self.board = board = LiveTaskBoard(session, notifier)
        self.roster = roster = TeamRoster(session, notifier, TeammateRoleBuilder(session, self.custom_agents))
        self.team_requests = requests = TeamRequestStore(session, notifier)
        self.teammate_statuses = statuses = TeammateStatusReader(session, self.jobs, notifier, board, roster, requests)
        self.mailbox = mailbox = Mailbox(session, notifier, roster, requests, statuses)
        reopener = TaskReopener(session, self.worktrees.records, board, roster, requests)
        self.tasks = TaskService(session, self.permissions, board, roster, requests, mailbox, reopener)
        self.follow_ups = FollowUpTracker(session, self.worktrees, board, roster, mailbox, reopener, self.tasks)
        self.assignments = WorktreeAssignments(
            session,
            self.sandbox,
            self.worktrees,
            self.merge_queue,
            notifier,
            board,
            roster,
            mailbox,
            self.follow_ups,
            TaskHosts(self.worktrees, self.jobs, self.get_slots),
        )
        self.get_reviews = cache(partial(self._build_reviews, session))
        self.task_completer = TaskCompleter(
            session,
            self.hooks,
            self.worktrees,
            self.merge_queue,
            self.jobs,
            board,
            self.tasks,
            self.assignments,
            self.get_reviews,
        )
        self.task_history = TaskHistoryRecorder(session, self.worktrees, board, requests, mailbox)
        self.get_attempt_supervisor = cache(partial(self._build_attempt_supervisor, session))
        self.coordinator = TeamCoordinator(
            session, notifier, board, roster, requests, statuses, mailbox, self.tasks, self.get_attempt_supervisor
        )
        self.plans = PlanReviewService(session, self.jobs, notifier, roster, requests, mailbox)
        self.team = TeamService(session, board, roster, requests, mailbox, self.tasks, self.plans)
        self.pins = PinnedDecisions(session, self.slash_commands)
        self.team_resumer = TeamResumer(session, board, roster, requests, mailbox)

        def get_task_commits() -> TaskCommitService:
            from harness_tui.core.team.task_commits import TaskCommitService  # slow to import

            return TaskCommitService(session.config, self.executor, board, self.worktrees.records)

        self.get_task_commits = get_task_commits

    def _build_reviews(self, session: Session) -> ReviewService:
        from harness_tui.core.team.review.service import ReviewService

        reviews = ReviewService(
            session,
            self.custom_agents,
            self.worktrees,
            self.merge_queue,
            self.team_notifier,
            self.board,
            self.roster,
            self.mailbox,
        )
        self.coordinator.work_predicates.append(reviews.dispatcher.has_active_work)
        self._on_reviews_built(reviews)
        return reviews

    def _build_script_services(self) -> ScriptServices:
        from harness_tui.core.scripting.services import ScriptServices

        session = self._session
        scripts = ScriptServices(session, self.rules, self.permissions, self.hooks, self.mcp_servers, self.mcp_tools)
        self._on_script_services_built(scripts)
        return scripts

    def create_attempt_launcher(self) -> AttemptLauncher:
        from harness_tui.core.team.attempts.launcher import AttemptLauncher

        return AttemptLauncher(
            self._session, self.permission_policy, self.worktrees, self.board, self.roster, self.mailbox
        )

    def _build_attempt_supervisor(self, session: Session) -> AttemptSupervisor:
        from harness_tui.core.team.attempts.comparison import AttemptComparer
        from harness_tui.core.team.attempts.supervisor import AttemptSupervisor

        reviews = self.get_reviews()
        return AttemptSupervisor(
            session,
            self.team_notifier,
            self.board,
            self.roster,
            self.teammate_statuses,
            self.mailbox,
            self.tasks,
            AttemptComparer(session, self.worktrees, self.board, reviews.ledger, reviews.patches),
            reviews.promoter,
        )

    def resume_reviews(self) -> None:
        if self._session.resumed and self.board.has_reviews(self._session.id):
            self.get_reviews().dispatcher.retry_stalled_reviews()
