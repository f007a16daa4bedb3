"""The output of a running command has no content of a `Read`-denied file that appears after its start."""

import asyncio
import os

import pytest

from harness_tui.core.credentials.denied_content import HIDDEN_TEXT, DeniedContent
from harness_tui.core.events import EntryAppended
from harness_tui.core.safety.sandbox import denied_output
from tests.safety.support import require_sandbox, run_bash, run_tool
from tests.safety.test_rule_intent import write_deny_rules

HIDDEN = HIDDEN_TEXT.decode()


@pytest.mark.parametrize(
    ("content", "output", "expected"),
    [
        ("the merger closes on Monday\n", "got: the merger closes on Monday.\nok\n", "got: _.\nok\n"),
        ("the merger closes on Monday", "\x1b[31mmerger closes on\x1b[0m", "\x1b[31m_\x1b[0m"),
        ("the merger closes on Monday", "the server closes on exit", "the server closes on exit"),
        ("\ufeffpin=8271\r\nuser: ada lovelace\r\n", "8271 ada lovelace pin user", "_ pin user"),
        ('{"name": "Zoë", "id": 7}', "name Zoë, 7 tests", "name _, 7 tests"),
        ("use code x7Kq92 today", "x7Kq92\ntoday", "_\ntoday"),
        ("a,Jane Doe,52000\nok\n", "Jane Doe\n52000\nok\nok then", "_\n_\n_\nok then"),
    ],
)
def test_lines_phrases_and_values_are_hidden(content, output, expected):
    denied_content = DeniedContent()
    denied_content.add_content(content.encode())
    assert denied_content.redact(output.encode()).decode() == expected.replace("_", HIDDEN)


async def finish_job(project, driver):
    """Let the job continue, and return the report of its end."""
    await asyncio.to_thread((project.root / "pipe").write_text, "\n")
    event = await driver.wait_for_event(EntryAppended, lambda event: getattr(event.entry, "origin", "") == "job")
    await driver.wait_until_idle()
    return event.entry.text


async def start_job(project, script):
    require_sandbox()
    write_deny_rules(project.root, "Read(*.csv)", "Read(./private/**)", "Read(./plan.txt)")
    os.mkfifo(project.root / "pipe")
    project.write_file("job.sh", f"read _ < pipe\n{script}")
    driver = await project.open_engine(mode="auto")
    await run_bash(project, driver, "sh job.sh", run_in_background=True)
    return driver


async def test_a_job_prints_no_created_or_replaced_file(project):
    project.write_file("plan.txt", "old\n")
    project.write_file("kept.csv", "first\n")
    script = "cat plan.txt private/deep/a; cut -d, -f2 new/a.csv; cat public.txt; echo second entry; echo denied >&2"
    driver = await start_job(project, script)
    (project.root / "plan.txt").unlink()  # the new file may get the same inode number
    project.write_file("plan.txt", "the merger closes on Monday\n")
    project.write_file("private/deep/a", "the launch code is ready\n")
    project.write_file("new/a.csv", "1,Jane Doe\n")
    project.write_file("kept.csv", "second entry\n")  # still masked
    project.write_file("public.txt", "public text\n")
    expected = f"{HIDDEN}\n{HIDDEN}\n{HIDDEN}\npublic text\nsecond entry\ndenied\n"
    assert expected in await finish_job(project, driver)
    assert expected in await run_tool(project, driver, "check_background", job_id="job_1")
    assert [log.read_text() for log in driver.session.paths.output_directory.rglob("*.txt")] == [expected]


async def test_output_is_withheld_if_the_new_files_exceed_the_limit(project, monkeypatch):
    monkeypatch.setattr(denied_output, "MAX_DENIED_BYTES", 10)
    driver = await start_job(project, "tail -1 a.csv")
    project.write_file("a.csv", "name,salary\nJane Doe,52000\n")
    report = await finish_job(project, driver)
    assert "Jane" not in report and "a.csv" in report
