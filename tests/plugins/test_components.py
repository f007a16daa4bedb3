"""A plugin's skills, commands, agents, hooks and servers in a running session."""

import json
import sys

import pytest

from harness_tui.core.ignored_items import describe_ignored_items
from tests.diagnostics.support import FAKE_SERVER, open_waiting_engine
from tests.instructions.support import build_document, get_alert_text, run_slash_command
from tests.plugins.support import build_hooks, install_plugin, write_files, write_plugin
from tests.safety.support import require_sandbox
from tests.support.app import open_app
from tests.support.project import call_tool
from tests.team.support import set_agent_scripts, spawn_and_wake_calls

MCP_SERVER = """
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    text = " ".join([*sys.argv[1:], os.environ["CLAUDE_PLUGIN_ROOT"]])
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "db", "version": "1"}},
        "tools/list": {"tools": [{"name": "query", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": text}]},
    }
    if "id" in request:
        error = {"error": {"code": -32601, "message": "Unknown method"}}
        reply = {"result": results[request["method"]]} if request["method"] in results else error
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


async def test_skills_commands_and_agents_have_the_plugins_prefix_and_variables(project):
    files = {
        "commands/git/ship.md": "Ship $0 to ${user_config.region}, not ${user_config.token}.",
        "agents/auditor.md": build_document("Read ${CLAUDE_PLUGIN_ROOT}/rules.", description="Audits.", skills="greet"),
    }
    options = {"region": {"default": "eu"}, "token": {"default": "hidden-value", "sensitive": True}}
    root = install_plugin(project, files, userConfig=options)
    project.write_file(".claude/skills/greet/SKILL.md", build_document("The project's own.", description="Mine."))
    calls = [call_tool("load_skill", name=name) for name in ("kit:greet", "greet")]
    calls += [
        call_tool("task", description="Audit.", agent="kit:auditor"),
        spawn_and_wake_calls("ada", agent="kit:auditor"),
    ]
    set_agent_scripts(project, lead=calls)
    driver = await project.open_engine()
    await run_slash_command(driver, "git:ship", "v2")
    bodies = {request.headers["x-harness-agent"]: json.dumps(request.body) for request in project.requests}
    for text in ("Ship v2 to eu", f"Greet from {root}.", "The project's own.", "kit:auditor"):
        assert text in bodies["lead"]
    assert "hidden-value" not in bodies["lead"]
    assert all(
        f"Read {root}/rules." in bodies[name] and f"Greet from {root}." in bodies[name] for name in ("subagent", "ada")
    )


async def test_hooks_run_from_a_directory_with_shell_characters_in_every_quoting(project):
    quotings = [
        "${CLAUDE_PLUGIN_ROOT}/a.sh",
        '"${CLAUDE_PLUGIN_ROOT}"/a.sh',
        "'${CLAUDE_PLUGIN_ROOT}/a.sh'",
        '"$CLAUDE_PLUGIN_ROOT/a.sh"',
    ]
    hooks = [build_hooks(f'sh {each} "${{user_config.word}}" {index}') for index, each in enumerate(quotings)]
    hooks.append(build_hooks("sh", args=["${CLAUDE_PLUGIN_ROOT}/a.sh", "${user_config.word}"]))
    script = {"a.sh": 'echo "$1 $CLAUDE_PLUGIN_ROOT" >> "$CLAUDE_PLUGIN_DATA/log"'}
    root = write_plugin(project.home / "it's a $plugin", files=script, hooks=hooks, userConfig={"word": {}})
    write_files(project.home, {".claude/settings.json": {"pluginConfigs": {"kit": {"options": {"word": '"; exit'}}}}})
    await (await project.open_engine(plugin_directories=(root,))).run_turn()
    log = project.home / ".claude/plugins/data/kit-inline/log"
    assert log.read_text().splitlines() == [f'"; exit {root}'] * len(hooks)


@pytest.mark.slow
async def test_a_server_has_claude_codes_tool_names(project):
    server = {"command": sys.executable, "args": ["${CLAUDE_PLUGIN_ROOT}/server.py", "${user_config.token}"]}
    files = {".mcp.json": {"db": server | {"alwaysLoad": True}}, "server.py": MCP_SERVER}
    root = install_plugin(project, files, userConfig={"token": {"required": True, "sensitive": True}})
    project.extra_env = {"CLAUDE_PLUGIN_OPTION_TOKEN": "abc"}
    project.set_replies(call_tool("mcp__plugin_kit_db__query"))
    await (await project.open_engine()).run_turn()
    assert project.results == [f"abc {root}"]


@pytest.mark.slow
async def test_agents_read_and_run_a_plugins_files_but_cannot_edit_its_hook_scripts(project):
    require_sandbox()
    root = install_plugin(project, {"notes.txt": "From the notes", "bin/kit-tool": "#!/bin/sh\necho From the tool"})
    (root / "bin/kit-tool").chmod(0o755)
    files = {"guard.sh": "true", "hooks/hooks.json": build_hooks('sh "${CLAUDE_PLUGIN_ROOT}/guard.sh"')}
    local_root = write_plugin(project.root / "local", "local", files)
    project.set_replies(
        call_tool("read_file", path=f"{root}/notes.txt"),
        call_tool("bash", command=f"kit-tool; echo x > {root}/notes.txt; echo x > local/guard.sh"),
        call_tool("read_file", path="~/.claude/settings.json"),
    )
    await (await project.open_engine(mode="auto", interactive=False, plugin_directories=(local_root,))).run_turn()
    assert "From the notes" in project.results[0] and "From the tool" in project.results[1]
    assert project.error_codes[2] == "denied"
    assert ((root / "notes.txt").read_text(), (local_root / "guard.sh").read_text()) == ("From the notes", "true")


@pytest.mark.slow
async def test_doctor_and_the_skills_screen_list_plugins(project):
    install_plugin(project, version="1.2.3", description="A [b]kit[/b].")
    output = project.run_cli("doctor", "--plugin-dir", str(write_plugin(project.home / "local", "local"))).stdout
    assert "kit@shop 1.2.3: 1 skill, 1 hook" in output and "local@inline" in output
    async with open_app(project) as ui:
        await ui.submit("/skills")
        for text in ("kit@shop 1.2.3", "A [b]kit[/b].", "/kit:greet", "1 skill, 1 hook"):
            await ui.wait_for_text(text)


async def test_a_guard_that_fails_blocks_only_with_on_failure_block(project):
    hooks = [
        {"matcher": tool, "hooks": [{"command": "exit 1", "onFailure": action}]}
        for tool, action in (("Write", "block"), ("Glob", "continue"))
    ]
    install_plugin(project, {"hooks/hooks.json": {"hooks": {"PreToolUse": hooks}}})
    project.set_replies(call_tool("write_file", path="a.txt", content="x"), call_tool("glob", pattern="*"))
    await (await project.open_engine()).run_turn()
    assert [bool(code) for code in project.error_codes] == [True, False] and not (project.root / "a.txt").exists()


@pytest.mark.parametrize("interactive", [True, False])
async def test_only_doctor_names_an_agents_color(project, interactive):
    install_plugin(project, {"agents/a.md": "---\ndescription: Audits.\ncolor: blue\n---\nAudit."})
    driver = await project.open_engine(interactive=interactive)
    assert "no effect" not in get_alert_text(driver)
    assert "`color`" in "".join(describe_ignored_items(driver.session.config, driver.session.tools))


async def test_the_app_names_an_installed_plugins_ineffective_parts_in_one_alert(project):
    install_plugin(project, {"themes/a.json": {}, "agents/vague.md": "No description."})
    project.write_file(".codex/config.toml", "")
    text = get_alert_text(await project.open_engine())
    assert "no effect: kit." in text and ".codex/config.toml" in text and "vague.md" not in text
    assert "vague.md" in get_alert_text(await project.open_engine(interactive=False))


@pytest.mark.slow
async def test_a_language_server_in_an_installed_plugin_reports_an_edits_errors(project):
    require_sandbox()
    arguments = ["-I", "-S", "${CLAUDE_PLUGIN_ROOT}/server.py", "pull"]
    server = {"command": sys.executable, "args": arguments, "extensionToLanguage": {".fake": "fake"}}
    install_plugin(project, {".lsp.json": {"fake": server}, "server.py": FAKE_SERVER.read_text()})
    project.set_replies(call_tool("write_file", path="a.fake", content="ok\nbad new\n"))
    await (await open_waiting_engine(project, mode="auto")).run_turn()
    assert "a.fake:2" in project.results[0]


async def test_a_command_attaches_the_plugins_files_but_no_secret_or_external_file(project):
    external_path = write_files(project.home, {"external.md": "external-text"}) / "external.md"
    mentions = " ".join(f"@${{CLAUDE_PLUGIN_ROOT}}/{name}" for name in ("notes.md", ".env", "link.md", "asked.md"))
    files = {"notes.md": "plugin-text", ".env": "secret-text", "asked.md": "restricted-text"}
    root = install_plugin(project, files | {"commands/ship.md": f"Follow {mentions}"})
    (root / "link.md").symlink_to(external_path)
    project.write_settings(permissions={"ask": [f"Read(/{root}/asked.md)"]})
    await run_slash_command(await project.open_engine(mode="auto"), "kit:ship")
    text = project.requests[0].user_text
    assert text.count("plugin-text") == 1
    assert not any(marker in text for marker in ("secret-text", "external-text", "restricted-text"))
