"""Chooses each agent's next reply from the actual tool results, so that the script tolerates user intervention."""

import itertools
from collections.abc import Sequence

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.events import EntryAppended
from harness_tui.core.models.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.request_store import TeamRequestStore
from harness_tui.demo import script
from harness_tui.demo.script import ScriptStep

ScriptedReply = tuple[str, list[ToolCall]]


class DemoScriptRunner:
    def __init__(self) -> None:
        self._call_id_counter = itertools.count(1)
        self._steps_by_call_id: dict[str, tuple[ScriptStep, int]] = {}  # the step and the call's index in it
        self._results: dict[tuple[ScriptStep, int], ToolResult] = {}
        self._last_steps_by_agent: dict[str, ScriptStep] = {}
        self._sent_messages: set[str] = set()
        self.is_finished = False
        self.has_succeeded = False  # every task has landed

    def handle_event(self, event: EntryAppended) -> None:
        """Record a tool result. An interrupted call is not recorded, so it is repeated."""
        entry = event.entry
        if isinstance(entry, ToolResult) and entry.call_id in self._steps_by_call_id and not _is_interrupted(entry):
            self._results[self._steps_by_call_id[entry.call_id]] = entry

    def get_next_reply(self, agent: Agent) -> ScriptedReply:
        messages = reversed(agent.conversation.messages)
        new_messages = itertools.takewhile(lambda message: not isinstance(message, AssistantMessage), messages)
        user_messages = [message for message in new_messages if isinstance(message, UserMessage)]
        has_user_input = any(message.origin == "user" and message.text != script.PROMPT for message in user_messages)
        if any(message.origin == "cron" for message in user_messages):
            return "The schedule fired. A real model would now do what it says.", []
        text, calls = self._get_lead_reply(agent) if agent.name == LEAD else self._get_teammate_reply(agent)
        return (f"{script.SCRIPTED_MODEL_NOTICE}\n\n{text}" if has_user_input else text), calls

    def _get_lead_reply(self, lead: Agent) -> ScriptedReply:
        session = lead.session
        if self.is_finished:
            return script.CLOSING_HINT, []
        if session.mode == "plan":
            return "Plan mode changes nothing. Leave it with Shift+Tab and say anything, and I go on.", []
        is_interactive = session.requests.interactive
        final_task_step = script.FINAL_TASK_STEPS["user" if is_interactive else LEAD]
        if step := self._find_next_step((*script.INITIAL_STEPS, final_task_step)):
            return self._continue_lead_steps(step)
        if plans := session.part(TeamRequestStore).get_open_requests("plan"):
            reviews = [{"request_id": plan.id, "approve": True} for plan in plans.values()]
            return script.PLAN_REVIEW_MESSAGE, [self._make_tool_call("review_plan", review) for review in reviews]
        tasks = [session.part(LiveTaskBoard).get(id_) for id_ in script.STEPS_BY_TASK]
        if abandoned_task := next((task for task in tasks if task.on_hold or task.status == "cancelled"), None):
            return self._finish_script(f"{abandoned_task.id} was not done, so the script ends here. What landed stays.")
        if any(task.is_in_review for task in tasks):
            if is_interactive:
                return self._build_single_reply(script.USER_REVIEW_MESSAGE)
            if step := self._find_next_step(script.LEAD_REVIEW_STEPS):
                return self._continue_lead_steps(step)
        # The last steps wait for the report that the team is idle, which would otherwise follow the summary.
        if any(task.is_open for task in tasks) or session.part(Mailbox).is_idle_report_pending:
            return self._build_single_reply(script.WAITING_MESSAGE)
        has_job = not self._has_step_failed(script.START_TRAFFIC_STEP)
        steps = [script.RUN_TESTS_STEP, *[script.CHECK_TRAFFIC_STEP, script.STOP_TRAFFIC_STEP] * has_job]
        if step := self._find_next_step(steps if is_interactive else [*steps, script.COMMIT_STEP]):
            return self._continue_lead_steps(step)
        self.has_succeeded = True
        self.is_finished = True
        return script.SUMMARY + (script.UNCOMMITTED_MESSAGE if is_interactive else script.COMMITTED_MESSAGE), []

    def _continue_lead_steps(self, step: ScriptStep) -> ScriptedReply:
        return self._abort_script(step) if self._has_step_failed(step) else self._build_step_reply(step)

    def _build_single_reply(self, text: str) -> ScriptedReply:
        """Return `text` the first time, and an empty reply after that."""
        is_new = text not in self._sent_messages
        self._sent_messages.add(text)
        return text if is_new else "", []

    def _get_teammate_reply(self, agent: Agent) -> ScriptedReply:
        session = agent.session
        if (task := session.part(LiveTaskBoard).find_task_by_owner(session.id, agent.name)) is None:
            last_step = self._last_steps_by_agent.pop(agent.name, None)
            return last_step.report if last_step and not self._has_step_failed(last_step) else "", []
        if agent.name in session.part(TeamRequestStore).get_open_requests("plan"):
            return "", []  # any text would reach the lead only after the review
        if session.mode == "plan":
            return "Plan mode changes nothing, so I wait.", []
        is_reviewed = task.id == script.REVIEWED_TASK
        step = self._find_next_step([*script.STEPS_BY_TASK.get(task.id, ()), *script.REWORK_STEPS * is_reviewed])
        if step is None and is_reviewed:
            completion_call = self._make_tool_call(*script.REWORK_STEPS[-1].calls[0])
            return "My script has no other change, so I hand in the same work.", [completion_call]
        if step is None or self._has_step_failed(step):
            reason = "That did not go through" if step else "This is not in my script"
            return f"{reason}, so I give the task back.", [
                self._make_tool_call("update_task", {"task_id": task.id, "status": "pending"})
            ]
        if agent.restriction and step.calls[0][0] not in ("read_file", "grep", "submit_plan"):
            return "The plan again: it is the only one that I have.", [
                self._make_tool_call("submit_plan", {"plan": script.PLAN})
            ]
        self._last_steps_by_agent[agent.name] = step
        return self._build_step_reply(step)

    def is_waiting_for_batch(self, agent: Agent) -> bool:
        """Return whether the next step of `agent` hands in a batched task, while another has steps left before that."""
        board = agent.session.part(LiveTaskBoard)
        is_ready_by_owner = {
            task.owner: self._find_next_step(script.STEPS_BY_TASK[task.id]) is script.BATCHED_STEPS[task.id]
            for task in map(board.find, script.BATCHED_STEPS)
            if task and task.status == "in_progress"
        }
        return is_ready_by_owner.get(agent.name, False) and not all(is_ready_by_owner.values())

    def _abort_script(self, step: ScriptStep) -> ScriptedReply:
        return self._finish_script(
            f"{step.calls[0][0]} did not go through, and I do not get round that. The script ends here."
        )

    def _finish_script(self, reason: str) -> ScriptedReply:
        running = (script.START_TRAFFIC_STEP, 0) in self._results and not self._has_step_failed(
            script.START_TRAFFIC_STEP
        )
        if running and self._find_next_step([script.STOP_TRAFFIC_STEP]):
            return self._build_step_reply(script.STOP_TRAFFIC_STEP)
        self.is_finished = True
        return reason, []

    def _find_next_step(self, steps: Sequence[ScriptStep]) -> ScriptStep | None:
        """Return the first of `steps` that is incomplete, or that failed and is not optional."""
        for step in steps:
            is_complete = all((step, index) in self._results for index in range(len(step.calls)))
            if not is_complete or (self._has_step_failed(step) and not step.optional):
                return step
        return None

    def _has_step_failed(self, step: ScriptStep) -> bool:
        results = filter(None, (self._results.get((step, index)) for index in range(len(step.calls))))
        return any(result.is_error and (result.summary == "denied" or not step.expects_failure) for result in results)

    def _build_step_reply(self, step: ScriptStep) -> ScriptedReply:
        calls = {
            index: self._make_tool_call(*call)
            for index, call in enumerate(step.calls)
            if (step, index) not in self._results
        }
        self._steps_by_call_id |= {call.id: (step, index) for index, call in calls.items()}
        return step.text, list(calls.values())

    def _make_tool_call(self, tool: str, arguments: dict[str, object]) -> ToolCall:
        return ToolCall(f"demo_{next(self._call_id_counter)}", tool, arguments)


def _is_interrupted(result: ToolResult) -> bool:
    return result.is_error and (result.summary == "interrupted" or result.text.startswith("Interrupted"))
