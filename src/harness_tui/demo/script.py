"""The demo script: one step for each reply of the lead and of each task's owner."""

from typing import Any

from msgspec import Struct

from harness_tui.core.models.messages import Json
from harness_tui.demo import repository as files

PROMPT = "Have a team add rate limiting, with tests and docs."
TEST_COMMAND = "python3 -m unittest"
TRAFFIC_COMMAND = "python3 traffic.py"
ALLOWED_COMMANDS = (TEST_COMMAND, TRAFFIC_COMMAND, "git commit *")
TEAMMATES = ("ada", "kai", "lin")
REVIEWED_TASK = "task_4"


class ScriptStep(Struct, frozen=True, eq=False):
    text: str
    calls: tuple[tuple[str, Json], ...]
    expects_failure: bool = False  # the script continues if this step fails
    optional: bool = False  # the script continues if this step is denied
    report: str = ""  # the agent's last reply, if this step ends its task


def _make_step(
    text: str, *calls: tuple[str, Json], expects_failure: bool = False, optional: bool = False, report: str = ""
) -> ScriptStep:
    return ScriptStep(text, calls, expects_failure, optional, report)


def _make_call(tool: str, /, **arguments: Any) -> tuple[str, Json]:
    return tool, arguments


def _make_write_call(path: str, content: str) -> tuple[str, Json]:
    return _make_call("write_file", path=path, content=content)


def _make_edit_call(path: str, old_text: str, new_text: str) -> tuple[str, Json]:
    return _make_call("edit_file", path=path, old_text=old_text, new_text=new_text)


def _make_task_call(subject: str, description: str, **options: Any) -> tuple[str, Json]:
    return _make_call("create_task", subject=subject, description=description, **options)


def _make_completion_step(text: str, task: str, report: str) -> ScriptStep:
    return _make_step(text, _make_call("complete_task", task_id=task), report=report)


def _make_spawn_call(name: str, role: str, task: str, require_plan: bool = False) -> tuple[str, Json]:
    prompt = f"Start with {task}."
    return _make_call("spawn_teammate", name=name, role=role, prompt=prompt, task_id=task, require_plan=require_plan)


START_TRAFFIC_STEP = _make_step(
    "A background job keeps sending traffic, so that we can see the limit take hold.",
    _make_call("bash", command=TRAFFIC_COMMAND, run_in_background=True),
    optional=True,
)

INITIAL_STEPS = (
    _make_step(
        "Let me see what there is.", _make_call("read_file", path="notes/app.py"), _make_call("glob", pattern="**/*.py")
    ),
    _make_step(
        "Three tasks can start now. None lands until the project's tests pass.",
        _make_task_call("Add a token bucket", "notes/bucket.py, with a clock that tests can set."),
        _make_task_call(
            "Read the limit settings", "notes/limits.py reads the burst and the rate from the environment."
        ),
        _make_task_call("Document the limits", "docs/limits.md, linked from the README."),
    ),
    START_TRAFFIC_STEP,
    _make_step(
        "Each teammate gets a worktree of its own. Settings are hard to change later, so I want kai's plan first.",
        _make_spawn_call("ada", "algorithms", "task_1"),
        _make_spawn_call("kai", "configuration", "task_2", require_plan=True),
        _make_spawn_call("lin", "documentation", "task_3"),
    ),
)

FINAL_TASK_STEPS = {
    reviewer: _make_step(
        f"The last task builds on two of those. It changes what clients see, so {subject} review it.",
        _make_task_call(
            "Answer 429 past the limit",
            "One bucket for each client in notes/app.py.",
            blockedBy=["task_1", "task_2"],
            owner="ada",
            review=reviewer,
        ),
    )
    for reviewer, subject in (("user", "you will"), ("lead", "I will"))
}

WAITING_MESSAGE = "They are at work, and I am woken when I am needed."
USER_REVIEW_MESSAGE = "task_4 has passed its check, and waits for your review. It holds up nobody."
PLAN_REVIEW_MESSAGE = "kai's plan is small, has defaults and refuses nonsense. Approved."
PLAN = """\
1. `limits()` in `notes/limits.py` reads `NOTES_BURST` (default 5) and `NOTES_RATE` (default 1).
2. Zero or less is an error at once, not a service that refuses everybody.
3. It takes the environment as an argument, so tests need no patching."""

STEPS_BY_TASK = {
    "task_1": (
        _make_step("First, how this project writes its tests.", _make_call("read_file", path="tests/test_app.py")),
        _make_step(
            "A bucket holds tokens and refills with time. The clock is an argument, so the tests never sleep.",
            _make_write_call("notes/bucket.py", files.BUCKET_SOURCE),
        ),
        _make_step(
            "Two tests: a burst, and a burst after a long rest.",
            _make_write_call("tests/test_bucket.py", files.BUCKET_TESTS),
        ),
        _make_step("That should do it.", _make_call("complete_task", task_id="task_1"), expects_failure=True),
        _make_step(
            "The check caught a real bug, and nothing landed: after a rest the bucket holds more than its size. "
            "I cap the refill.",
            _make_edit_call("notes/bucket.py", files.REFILL_WITHOUT_CAP, files.REFILL),
        ),
        _make_completion_step("Once more.", "task_1", "The bucket has landed, with its refill capped."),
    ),
    "task_2": (
        _make_step(
            "Until my plan is approved I can only read.", _make_call("grep", pattern="import|environ", glob="*.py")
        ),
        _make_step("Nothing here reads settings yet, so this sets the pattern.", _make_call("submit_plan", plan=PLAN)),
        _make_step(
            "Approved. Two variables, each with a default.", _make_write_call("notes/limits.py", files.LIMITS_SOURCE)
        ),
        _make_step("And their tests.", _make_write_call("tests/test_limits.py", files.LIMITS_TESTS)),
        _make_step(
            "lin needs the final names.",
            _make_call("send_message", to="lin", content="The settings are NOTES_BURST and NOTES_RATE."),
        ),
        _make_completion_step("Handing it in.", "task_2", "The settings have landed, as planned."),
    ),
    "task_3": (
        _make_step("I match the tone of the README.", _make_call("read_file", path="README.md")),
        _make_step(
            "One short page: what happens at the limit, and what can be set.",
            _make_write_call("docs/limits.md", files.DOCS_PAGE),
        ),
        _make_step(
            "A page that nothing links to is never read.",
            _make_edit_call("README.md", "hands out notes.", "hands out notes, within [rate limits](docs/limits.md)."),
        ),
        _make_completion_step("Ready.", "task_3", "The page has landed, and the README links to it."),
    ),
    "task_4": (
        _make_step(
            "The bucket and the settings have landed, so my worktree has both.",
            _make_call("read_file", path="notes/app.py"),
        ),
        _make_step(
            "One bucket for each client, asked before anything else.",
            _make_edit_call("notes/app.py", files.APP_HEAD, files.APP_HEAD_LIMITED),
            _make_edit_call("notes/app.py", files.APP_LOOKUP, files.APP_LOOKUP_LIMITED),
        ),
        _make_step(
            "A greedy client must not lock out a polite one.",
            _make_write_call("tests/test_rate_limit.py", files.APP_TESTS),
        ),
        _make_completion_step("This one goes to review.", "task_4", "The 429 answer is ready for review."),
    ),
}
BATCHED_STEPS = {task: steps[-1] for task, steps in STEPS_BY_TASK.items() if task != REVIEWED_TASK}
"""These steps wait for each other, so that the merge queue gets their tasks as one batch."""

COMMENTED_TEXT = "Too many"
REVIEW_COMMENT = "Tell the client when to try again."
REWORK_STEPS = (
    _make_step(
        "The review sent it back, with my work intact. The answer now says when to try again.",
        _make_edit_call("notes/app.py", files.REFUSAL, files.REFUSAL_WITH_ADVICE),
    ),
    _make_completion_step("Back to review.", REVIEWED_TASK, "One line has changed since the review."),
)
LEAD_REVIEW_STEPS = (
    _make_step(
        "One line needs a change.",
        _make_call("review_task", task_id=REVIEWED_TASK, approve=False, feedback=f"notes/app.py:15: {REVIEW_COMMENT}"),
    ),
    _make_step("That is what I asked for.", _make_call("review_task", task_id=REVIEWED_TASK, approve=True)),
)

CHECK_TRAFFIC_STEP = _make_step(
    "And what the traffic saw.", _make_call("check_background", job_id="job_1"), optional=True
)
STOP_TRAFFIC_STEP = _make_step(
    "That job has done its part.", _make_call("stop_background", job_id="job_1"), optional=True
)
RUN_TESTS_STEP = _make_step(
    "All four have landed. I check the whole in your working tree.", _make_call("bash", command=TEST_COMMAND)
)

COMMIT_STEP = _make_step("One commit for each task.", _make_call("commit_tasks"))

SUMMARY = """\
Rate limiting is in: each client gets a burst of 5 requests, then 1 a second, and 429 past that.

- ada's first token bucket failed its check, and landed only once it was fixed.
- The first three tasks went through the merge queue together.
- The last one landed only after its review.

"""
UNCOMMITTED_MESSAGE = "The work is in your working tree. `/commit` makes one commit for each task."
COMMITTED_MESSAGE = "Each task is one commit. That is the end of the script."

TEAM_CAPTION = "Demo: the team view. Ctrl+T closes and opens it."
FAILED_CHECK_CAPTION = "Demo: the check caught a bug in {task}, so nothing landed."
BATCH_CAPTION = "Demo: the queue checks these tasks as one batch."
REVIEW_CAPTION = "Demo: press r to review (c comments, y approves), or just watch."
CLOSING_HINT = "The demo is over. Try /diff, /tasks, /team or /rewind. /quit removes the scratch directory."
SCRIPTED_MODEL_NOTICE = (
    "I am a script, so I cannot act on what you type. To work with a real model, start `harness-tui` by itself."
)
