"""Compare the task board and mailbox with a reference model, over arbitrary sequences of operations and restarts."""

import asyncio
import itertools

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from harness_tui.core.engine import Engine
from harness_tui.core.errors import HarnessError
from harness_tui.core.models.messages import UserMessage
from harness_tui.core.team.change_notifier import TeamChangeNotifier
from harness_tui.core.team.events import TasksChanged
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.task_service import TaskService
from harness_tui.core.team.tasks import TaskChanges
from tests.support.model_server import ModelServer, Reply
from tests.support.project import Project

AGENT_NAMES = ("lead", "ada", "lin")
agent_names, task_indexes = st.sampled_from(AGENT_NAMES), st.integers(0, 5)


class SimulatedCrashError(Exception):
    pass


class TeamStateMachine(RuleBasedStateMachine):
    def __init__(self, project):
        super().__init__()
        self.project, self.runner, self.serial = project, asyncio.Runner(), itertools.count()
        self.tasks = {}  # number: [status, owner, blockers]
        self.sent_messages = {name: [] for name in AGENT_NAMES}
        self.runner.run(self.open_engine(""))

    async def open_engine(self, resume):
        self.emitted_tasks = {}
        self.engine = Engine(self.project.load_config(permission_mode="bypass"), self.handle_event)
        self.session = await self.engine.open(resume, start=False)
        self.task_service, self.board = self.session.part(TaskService), self.session.part(LiveTaskBoard)
        self.session.mark_updated("A team")
        for name in () if resume else AGENT_NAMES[1:]:
            self.session.part(TeamRoster).add_teammate(name, "builder", "")
        self.session.part(TeamChangeNotifier).notify_changed()

    def handle_event(self, event):
        if isinstance(event, TasksChanged):
            self.emitted_tasks.update((task.number, task) for task in event.tasks)

    def try_step(self, is_allowed, step, crash=False):
        """True if the step took effect. With `crash`, its transaction never commits."""

        async def run():
            try:
                with self.session.store.transaction():
                    step()
                    assert is_allowed
                    if crash:
                        raise SimulatedCrashError
            except HarnessError:
                assert not is_allowed
            except SimulatedCrashError:
                pass

        self.runner.run(run())
        return is_allowed and not crash

    def select_task_number(self, index):
        return index % len(self.tasks) + 1

    def is_blocked(self, number):
        return any(self.tasks[each][0] != "completed" for each in self.tasks[number][2])

    def has_dependency_path(self, start, target):
        return start == target or any(self.has_dependency_path(each, target) for each in self.tasks[start][2])

    @rule(blockers=st.lists(task_indexes, max_size=2), crash=st.booleans())
    def create_task(self, blockers, crash):
        numbers = {self.select_task_number(each) for each in blockers if self.tasks}
        if self.try_step(True, lambda: self.task_service.create("lead", "a task", "", map(str, numbers)), crash):
            self.tasks[len(self.tasks) + 1] = ["pending", "", numbers]

    @precondition(lambda self: self.tasks)
    @rule(index=task_indexes, blockers=st.lists(task_indexes, max_size=2))
    def set_blockers(self, index, blockers):
        number, numbers = self.select_task_number(index), {self.select_task_number(each) for each in blockers}
        allowed = self.tasks[number][0] != "completed" and not any(
            self.has_dependency_path(each, number) for each in numbers
        )
        if self.try_step(
            allowed,
            lambda: self.task_service.update(str(number), "lead", TaskChanges(blockers=tuple(map(str, numbers)))),
        ):
            self.tasks[number][2] = numbers

    @precondition(lambda self: self.tasks)
    @rule(index=task_indexes, name=agent_names)
    def claim_task(self, index, name):
        task = self.tasks[number := self.select_task_number(index)]
        has_no_task = not any(each[:2] == ["in_progress", name] for each in self.tasks.values())
        allowed = task[:2] == ["in_progress", name] or (
            task[0] == "pending" and has_no_task and not self.is_blocked(number)
        )
        if self.try_step(allowed, lambda: self.task_service.claim(str(number), name)):
            task[:2] = "in_progress", name

    @precondition(lambda self: self.tasks)
    @rule(index=task_indexes, as_owner=st.booleans(), name=agent_names)
    def complete_task(self, index, as_owner, name):
        task = self.tasks[number := self.select_task_number(index)]
        name = task[1] if as_owner and task[1] else name
        allowed = task[:2] == ["in_progress", name] and not self.is_blocked(number)
        if self.try_step(
            allowed,
            lambda: self.board.complete(self.board.get_completable_task(str(number), self.session.id, name), name),
        ):
            task[0] = "completed"

    @precondition(lambda self: self.tasks)
    @rule(index=task_indexes, status=st.sampled_from(["pending", "cancelled"]))
    def set_status(self, index, status):
        task = self.tasks[number := self.select_task_number(index)]
        if self.try_step(
            task[0] != "completed", lambda: self.task_service.update(str(number), "lead", TaskChanges(status=status))
        ):
            task[:2] = status, ""

    @rule(sender=agent_names, to=st.sampled_from([*AGENT_NAMES, "*", "nobody"]), crash=st.booleans())
    def send_message(self, sender, to, crash):
        recipients, text = (
            [name for name in AGENT_NAMES if name != sender and to in (name, "*")],
            f"#{next(self.serial)}",
        )
        if self.try_step(
            bool(recipients), lambda: self.session.part(Mailbox).send(self.session.agents[sender], to, text), crash
        ):
            for name in recipients:
                self.sent_messages[name].append((sender, text))

    @rule(name=agent_names)
    def run_turn(self, name):
        async def run():
            self.session.agents[name].start_turn()
            await self.session.agents[name].wait_until_idle()

        self.runner.run(run())
        assert not self.session.agents[name].inbox.pending_messages

    @rule()
    def restart_engine(self):
        self.runner.run(self.engine.close())
        self.runner.run(self.open_engine(self.session.id))

    @invariant()
    def assert_tasks_match_model(self):
        self.runner.run(asyncio.sleep(0))
        stored = {task.number: task for task in self.board.list_tasks()}
        assert {n: [task.status, task.owner, set(task.blockers)] for n, task in stored.items()} == self.tasks
        assert self.emitted_tasks == stored
        ready = [n for n, task in self.tasks.items() if task[0] == "pending" and not self.is_blocked(n)]
        assert [number for number, _ in self.board.list_ready_tasks(self.session.id)] == ready

    @invariant()
    def assert_messages_match_model(self):
        for name, agent in self.session.agents.items():
            messages = (
                each
                for each in (*agent.conversation.messages, *agent.inbox.pending_messages)
                if isinstance(each, UserMessage)
            )
            assert [(each.sender, each.text) for each in messages if each.text.startswith("#")] == self.sent_messages[
                name
            ]

    def teardown(self):
        self.runner.run(self.engine.close())
        self.runner.close()


@pytest.mark.slow
@pytest.mark.parametrize("example_count", [3, pytest.param(8, marks=pytest.mark.campaign)])
def test_board_and_mail_follow_their_model(tmp_path_factory, example_count):
    with ModelServer(lambda request: Reply("Noted.")) as server:
        run_state_machine_as_test(
            lambda: TeamStateMachine(Project(tmp_path_factory.mktemp("team"), server)),
            settings=settings(max_examples=example_count, stateful_step_count=50),
        )
    assert not server.violations
