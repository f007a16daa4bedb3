"""`harness-tui doctor`, as installed."""

import json

from tests.support.model_server import Failure
from tests.support.project import KEY


def parse_report_lines(result):
    return {line.split()[1]: line for line in result.stdout.splitlines()[1:]}


def test_valid_configuration_passes(project):
    project.commit_all()
    result = project.run_cli("doctor")
    found = parse_report_lines(result)
    assert result.returncode == 0, result.stdout
    assert found.keys() == {"settings", "storage", "git", "sandbox", "provider", "model", "mcp", "start-up"}
    assert "claude-sonnet-5-6 answered" in found["model"] and "$2 in and $10 out" in found["model"]


def test_each_failure_is_named_with_its_remedy(project):
    project.set_replies(Failure(401, f"Bad key {KEY}", "authentication_error"))
    project.write_settings(mcp_servers={"notes": {"command": "no-such-program"}}, hooks={"PreToolUze": "true"})
    project.write_file(".mcp.json", json.dumps({"mcpServers": {"theirs": {"command": "true"}}}))
    result = project.run_cli("doctor")
    found = parse_report_lines(result)
    assert result.returncode == 1 and KEY not in result.stdout and not result.stderr
    assert found["model"].startswith("✗") and "check ANTHROPIC_API_KEY" in found["model"]
    assert "✗ mcp       notes: no-such-program" in result.stdout and "theirs: not tried" in found["mcp"]
    assert "did you mean PreToolUse?" in found["hooks"]
    assert "--trust" in found["trust"] and "git init" in found["git"]


def test_no_key_and_a_broken_rule_are_wrong_settings(project):
    project.api = None
    (paths := project.load_config().paths).create_directories()
    paths.database.mkdir()
    project.write_settings(permissions={"deny": ["Bash(rm"]})
    result = project.run_cli("doctor")
    assert result.returncode == 2 and "set ANTHROPIC_API_KEY" in parse_report_lines(result)["provider"]
    assert parse_report_lines(result)["storage"].startswith("✗")
    assert (
        parse_report_lines(result)["settings"].startswith("✗") and "Bash(rm" in parse_report_lines(result)["settings"]
    )
