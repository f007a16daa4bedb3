import json
import lzma
import sys

import pytest

from benchmarks._claude_code_logs import read_claude_code_log
from tests.project.test_install import ROOT, run_checked


@pytest.mark.slow
def test_replay_reports_the_bill_and_runs_no_recorded_command(project):
    marker = project.root / "executed"
    call = {"name": "bash", "arguments": {"command": f"touch {marker}"}, "result": "recorded", "is_error": False}
    rounds = [
        {"inputs": ["Go"], "time": 0, "text": "", "thinking": "", "calls": [call]},
        {"inputs": [], "time": 1, "text": "Done.", "thinking": "", "calls": []},
    ]
    project.write_file("recordings/short.json.xz", lzma.compress(json.dumps(rounds).encode()))
    output = run_checked(
        sys.executable, "-m", "benchmarks.replay", project.root / "recordings", cwd=ROOT, env=project.env
    )
    assert json.loads(output.splitlines()[-1])["all"] == {"bill_ratio": 1.0, "reread_rounds": 0, "rounds": 2}
    assert not marker.exists()


def write_claude_code_log(project, command="ls"):
    def build_entry(role, content, message_id=None, **fields):
        message = {"id": message_id, "role": role, "content": content}
        return {"type": role, "timestamp": "2026-01-01T00:00:00.000Z", "message": message, **fields}

    def build_call(call_id, name, **arguments):
        return build_entry("assistant", [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}], "m1")

    def build_result(call_id, content):
        return build_entry("user", [{"type": "tool_result", "tool_use_id": call_id, "content": content}])

    entries = [
        {"type": "summary", "summary": "A title"},
        *[build_entry("user", "Go @a.py", uuid="u1")] * 2,
        build_entry("assistant", [{"type": "thinking", "thinking": "Hm."}], "m1"),
        build_call("c1", "Bash", command=command),
        build_result("c1", [{"type": "text", "text": "a.py"}, {"type": "image"}]),
        build_call("c2", "MultiEdit", file_path="a.py", edits=[{"old_string": "a", "new_string": "b"}]),
        build_call("c3", "mcp__db__query", sql="select 1"),
        build_result("c3", "1"),
        build_entry("assistant", "A subagent's reply.", "m2", isSidechain=True),
    ]
    text = "\ufeff" + "".join(f"{json.dumps(entry)}\r\n\r\n" for entry in entries) + '{"type": "us'
    return project.write_file("projects/-home-ada-app/session.jsonl", text)


def test_a_claude_code_log_becomes_rounds(project):
    first_round, last_round = read_claude_code_log(write_claude_code_log(project))
    assert (first_round["inputs"], first_round["thinking"], last_round["calls"]) == (["Go @a.py"], "Hm.", [])
    assert [(call["name"], call["arguments"], call["is_error"]) for call in first_round["calls"]] == [
        ("bash", {"command": "ls"}, False),
        ("edit_file", {"path": "a.py", "old_text": "a", "new_text": "b"}, True),
        ("bash", {"command": 'mcp__db__query {"sql": "select 1"}'}, False),
    ]


@pytest.mark.slow
def test_replay_reads_a_directory_of_claude_code_logs(project):
    write_claude_code_log(project, f"touch {project.root / 'executed'}")
    project.write_file("projects/empty.jsonl", "")
    project.write_file("projects/corrupt.json.xz", "not xz")
    project.write_file("projects/other.json.xz", lzma.compress(b'[{"text": "no other field"}]'))
    oversized_round = {"inputs": ["go " * 2_000_000], "time": 0, "text": "Done.", "thinking": "", "calls": []}
    project.write_file("projects/oversized.json.xz", lzma.compress(json.dumps([oversized_round]).encode(), preset=0))
    paths = [project.root / "projects", project.root / "projects/-home-ada-app"]  # the log counts once
    command = (sys.executable, "-m", "benchmarks.replay", *paths, "--recorded-time")
    output = run_checked(*command, cwd=ROOT, env=project.env)
    assert json.loads(output.splitlines()[-1])["all"] == {"bill_ratio": 1.0, "reread_rounds": 0, "rounds": 2}
    assert not (project.root / "executed").exists()
