"""Lists each lifecycle phase's callbacks in the order in which they run."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from harness_tui.core.agent.lifecycle import LifecycleCallbacks
from harness_tui.core.agent.loop_detection import detect_failure_loop
from harness_tui.core.agent.recovery import check_workspace_and_database
from harness_tui.core.agent.system_prompt import BASE_CONTEXT_PROVIDERS
from harness_tui.core.bootstrap.services import Services
from harness_tui.core.cluster.path_arguments import translate_path_argument
from harness_tui.core.merge.main_checkout_warning import warn_about_main_checkout
from harness_tui.core.team.resume import recover_call
from harness_tui.core.tools.files import normalize_path_argument
from harness_tui.core.worktrees.conversation_setup import ConversationSetup
from harness_tui.core.worktrees.ignored_file_warning import warn_if_ignored

if TYPE_CHECKING:
    from harness_tui.core.scripting.services import ScriptServices
    from harness_tui.core.team.review.service import ReviewService


def add_callbacks(callbacks: LifecycleCallbacks, services: Services) -> None:
    """Add to `callbacks` those of the `services` that every session has."""
    _add_context_providers(callbacks, services)
    _add_session_callbacks(callbacks, services)
    _add_turn_callbacks(callbacks, services)
    _add_tool_callbacks(callbacks, services)


def add_review_callbacks(callbacks: LifecycleCallbacks, reviews: ReviewService) -> None:
    """Called when `reviews` is first needed, so that a session without a review has no overhead from it."""
    dispatcher = reviews.dispatcher
    callbacks.before_request.append(dispatcher.add_review_tool)
    callbacks.wait_for_pending_work.insert(0, dispatcher.wait_for_jobs)
    callbacks.get_incomplete_reasons.append(dispatcher.list_undecided_reviews)
    callbacks.before_close.append(dispatcher.close)


def add_script_callbacks(callbacks: LifecycleCallbacks, scripts: ScriptServices) -> None:
    """Called when `scripts` is first needed, so that a run without a script's flags has no overhead from it."""
    callbacks.before_tool.insert(0, scripts.tool_selection.check_call)
    if scripts.prompt_tool:
        callbacks.after_open.append(scripts.prompt_tool.connect)
    if collector := scripts.structured_output:
        callbacks.before_input.append(collector.on_input)
        callbacks.wait_for_pending_work.append(collector.request_missing_output)  # last: all else has ended


def _add_context_providers(callbacks: LifecycleCallbacks, services: Services) -> None:
    callbacks.context_providers += [
        *BASE_CONTEXT_PROVIDERS,
        services.instructions.context_provider,
        services.skills.context_provider,
        services.custom_agents.context_provider,
        services.memory_retriever.context_provider,
        services.todos.context_provider,
        services.goal.context_provider,
        services.mcp_tools.context_provider,
        services.modes.context_provider,
        services.jobs.context_provider,
        services.team.identity_provider,
        services.tasks.context_provider,
        services.team.context_provider,
        services.pins.context_provider,
    ]


def _add_session_callbacks(callbacks: LifecycleCallbacks, services: Services) -> None:
    callbacks.after_open += [
        services.telemetry.start_export,
        services.hooks.on_session_opened,
        services.symbol_tools.hide_tool_if_unavailable,
        services.worktrees.on_session_opened,
        services.merge_queue.recover_on_startup,
        services.mcp_servers.start_servers,
        services.mcp_prompts.register_all_commands,
        services.schedules.watch_change_marker,
        services.scheduler.open,
        services.jobs.report_lost_jobs,
        services.roster.restore_teammates,  # creates the agents that the following callbacks use
        services.mailbox.forward_unreported_replies,
        services.assignments.restore_assignments,
        services.team_resumer.resume_team,
    ]
    callbacks.recover_call += [services.task_completer.recover_call, recover_call]
    callbacks.after_start += [
        services.scheduler.start,
        services.coordinator.resume_failed_teammates,
        services.resume_reviews,
        services.dependencies.resume_installs,
        services.team_notifier.notify_changed,
    ]
    callbacks.wait_for_pending_work += [
        services.hooks.wait_for_rewake_hooks,
        services.jobs.wait_for_pending_jobs,
        services.dependencies.wait_for_installs,
        services.coordinator.flush_pending_changes,
        services.team_resumer.retry_failed_turn,  # last: only if nothing else has started a turn of the lead
    ]
    callbacks.get_incomplete_reasons += [
        services.jobs.get_incomplete_reasons,
        services.coordinator.get_incomplete_reasons,
    ]
    # These run in reverse order.
    callbacks.before_close += [
        services.telemetry.stop_export,
        services.executor.close,  # runs after the others, which may start processes
        services.close_host,  # runs after the jobs in the sandboxes are stopped
        services.checkpoints.close,
        services.hooks.on_session_closing,
        services.memory_retriever.close,
        services.worktrees.on_session_closing,
        services.close_cluster,  # runs after the jobs are stopped, and brings the worktrees back
        services.mcp_servers.close_servers,
        services.scheduler.close,
        services.jobs.stop_all_jobs,
        services.team_notifier.close,
        services.assignments.wait_for_releases,
    ]


def _add_turn_callbacks(callbacks: LifecycleCallbacks, services: Services) -> None:
    callbacks.before_input += [
        services.mailbox.forward_reply_on_input,
        services.hooks.on_input,  # before those that use the message: a hook may drop it
        services.secrets.prepare_mentions,
        services.rules.load_rules_for_mentions,
        services.mentions.attach_mentioned_files,  # needs the secrets and the rules
        services.memory_retriever.retrieve_for_message,
        services.scheduler.reject_cancelled_prompt,
        services.coordinator.reactivate_on_input,
        services.follow_ups.on_input,  # after a released task is reclaimed
    ]
    callbacks.before_request += [
        check_workspace_and_database,
        detect_failure_loop,
        services.launch_prompt.update_once,  # starts an epoch, like the next
        services.compactor.compact_if_needed,  # starts an epoch, so it precedes those that add notes or tools
        services.todos.send_reminder_if_due,
        services.mcp_tools.sync_agent_tools,
        services.mailbox.forward_pending_reply,  # before a shutdown halts the turn
        services.team.halt_if_shutdown_requested,
        services.team.add_required_tools,
        ConversationSetup(services.permissions).run_once,
        services.assignments.on_before_request,
        services.diagnostics.send_late_errors,  # after the working directory is set
        services.hooks.inject_compaction_context,  # after the summary is complete
        services.prefix_gate.wait_for_cached_prefix,
        services.prompt_cache.record_request,  # after those that change the prompt
        services.cache_keepalive.on_request,
    ]
    callbacks.before_model_call += [services.budgets.check_budgets]
    callbacks.on_request_limit += [services.compactor.reduce_request]
    callbacks.before_compaction += [services.hooks.on_compaction_starting]
    callbacks.before_stop += [
        services.diagnostics.continue_on_late_errors,
        services.goal.check_goal,
        services.mailbox.forward_pending_reply,
        services.hooks.on_agent_stopping,  # after the other reasons to continue
    ]


def _add_tool_callbacks(callbacks: LifecycleCallbacks, services: Services) -> None:
    callbacks.resolve_missing_tool += [
        services.symbol_tools.resolve_missing_tool,
        services.mcp_tools.resolve_missing_tool,
    ]
    callbacks.before_tool += [
        services.assignments.on_before_tool,  # first: it sets the working directory and resets the environment
        services.worktree_backups.on_before_tool,
        services.follow_ups.on_before_tool,
        services.hooks.apply_exported_variables,
        services.checkpoints.on_before_tool,
        partial(translate_path_argument, services.file_policy),
        normalize_path_argument,
        services.hooks.on_before_tool,  # may replace the arguments, which the following callbacks check
        services.secrets.prepare_call,
        services.scheduler.enforce_schedule_mode,  # overrides a hook's approval
        services.tool_policies.check_call,
        services.diagnostics.reject_completion_on_late_errors,
        services.dependencies.on_before_tool,  # needs the final command
    ]
    callbacks.before_user_code.append(services.worktree_backups.on_before_user_code)
    callbacks.before_change += [check_workspace_and_database, services.checkpoints.on_before_change]
    callbacks.after_tool += [
        services.checkpoints.on_after_tool,
        services.hooks.on_after_tool,  # may replace the output, so it precedes those that append warnings
        services.read_tracker.refresh_written_file,  # after the hooks, which may reformat the file
        services.secrets.record_write,
        services.secrets.inspect_result,
        services.diagnostics.append_new_errors,  # also after the hooks
        services.instructions.on_tool_finished,
        services.follow_ups.on_after_tool,
        services.dependencies.on_after_tool,
        services.worktree_backups.on_after_tool,
        partial(warn_if_ignored, services.worktrees),  # uses the backup
        warn_about_main_checkout,
    ]
