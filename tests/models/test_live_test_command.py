"""`harness-tui live-test`, against the scripted server."""

import json

import pytest

from tests.support.model_server import Call, Failure, Reply
from tests.support.project import KEY, call_tool

pytestmark = pytest.mark.slow


def answer_correctly(request):
    if request.results:
        return Reply("It is 4817.")
    if "hello.py" in request.user_text:
        return call_tool("write_file", path="hello.py", content="print('Hello, world!')\n")
    if request.tools:
        return Reply(calls=[Call("look_up_code", {"name": "alpha"})], thinking="Hmm.")
    return Reply("Red." if request.image_count else "Paris.")


def run_live_test(project, *args):
    result = project.run_cli("live-test", "--json", *args)
    assert KEY not in result.stdout and not result.stderr
    return result.returncode, {row["case"]: row["outcome"] for row in map(json.loads, result.stdout.splitlines())}


def test_every_case_passes_and_nothing_of_the_project_is_sent(project, representative_api):
    project.write_file("CLAUDE.md", "Confidential rule")
    project.script = answer_correctly
    cases = ("streaming", "tools", "failover", "image", "cache", "agent")
    assert run_live_test(project) == (0, dict.fromkeys(cases, "passed"))
    assert not any("Confidential" in str(request.body) for request in project.server.requests)
    assert [path.name for path in project.root.iterdir()] == ["CLAUDE.md"]


def test_weak_model_is_inconclusive(project):
    assert run_live_test(project, "--case", "tools") == (0, {"tools": "inconclusive"})


def test_refused_request_fails_without_a_failover(project):
    project.extra_env["FALLBACK_MODEL_ID"] = "spare"
    project.script = lambda request: (
        answer_correctly(request) if request.body["model"] == "spare" else Failure(402, KEY)
    )
    assert run_live_test(project, "--case", "agent", "--case", "tools") == (1, {"tools": "failed", "agent": "failed"})
