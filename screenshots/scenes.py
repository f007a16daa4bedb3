"""Gallery scenarios with long and Chinese text. Each drives the real app and yields every screen with its name."""

import json

from harness_tui.core.agent.budgets import BudgetRequest
from harness_tui.core.agent.user_requests import QuestionRequest
from harness_tui.core.instructions.include_policy import ExternalFilesRequest
from harness_tui.core.mcp.elicitation import FormElicitation, FormField, UrlElicitation
from harness_tui.core.safety.requests import PermissionRequest, PlanRequest
from harness_tui.core.settings.trust import TrustItem
from harness_tui.core.team.events import PlanReviewRequest
from harness_tui.core.worktrees.events import BranchSwitchRequest
from screenshots.delivery_scenes import tour_delivery
from screenshots.review_scenes import tour_review
from tests.instructions.support import build_document
from tests.instructions.test_memory import write_memory
from tests.mcp.helpers import build_stdio_entry
from tests.support.app import open_app
from tests.support.model_server import Failure, Reply
from tests.support.project import KEY, call_tool
from tests.team.support import (
    BlockedReply,
    combine_calls,
    complete_task_call,
    create_task_call,
    set_agent_scripts,
    spawn_teammate_call,
    write_file_call,
)

CHINESE_TEXT = "为每个用户的请求加上限流，超过限额时返回清楚的错误信息，并补上测试和文档"
LONG_TEXT = f"Limit each user's requests with a token bucket, and answer 429 with a Retry-After header. {CHINESE_TEXT}"
PATH = "services/gateway/middleware/rate_limiting/令牌桶/sliding_window_counter_with_burst_allowance.py"
CODE = "".join(f'def limit_{n}(user):\n    """{CHINESE_TEXT}"""\n    return {n} * user.quota\n' for n in range(12))
COMMAND = f"pytest -q {PATH} --maxfail 1 && git push --force-with-lease origin HEAD:release/限流 # {LONG_TEXT}"
PLAN = f"# 限流 plan\n\n{LONG_TEXT}\n\n" + "".join(f"{n}. Change `{PATH}`: {CHINESE_TEXT}\n" for n in range(1, 9))
PLAN += "\n| Route | 限额 |\n|---|---|\n| /notes | 每分钟 60 次 |\n\n```python\nlimit = 60  # 每分钟\n```"
DIFF = f"--- a/{PATH}\n+++ b/{PATH}\n@@ -1,2 +1,37 @@\n import time\n-LIMIT = 60\n+" + CODE.strip().replace("\n", "\n+")
HOOKS = {
    "PreToolUse": [{"matcher": "Bash(git push *)", "hooks": [{"type": "command", "command": COMMAND, "timeout": 30}]}],
    "PreCompact": [{"hooks": [{"type": "prompt", "prompt": LONG_TEXT}]}],
}
MODELS = {"data": [{"id": f"通义/qwen-{n}-coder-instruct", "max_model_len": 2**n * 1024} for n in range(30)]}
FORM_FIELDS = (
    FormField("name", "Name 姓名", "text", LONG_TEXT, required=True),
    FormField("seats", LONG_TEXT, "integer", default=2),
    FormField("window", "Window", "boolean"),
    FormField("meal", "Meal", "one", options=tuple((each, each) for each in ("fish", "米饭", CHINESE_TEXT, "noodles"))),
    FormField("extras", "Extras", "many", options=(("cake", "cake"), ("tea", "茶"))),
)
EMPTY_STATE_COMMANDS = (
    "cost",
    "context",
    "jobs",
    "memory",
    "pin",
    "mcp",
    "diff",
    "rewind",
    "worktrees",
    "tasks",
    "team",
)
REQUESTS = {
    "run": (
        PermissionRequest("run", COMMAND, "It rewrites a remote branch.", suggested_rules=("Bash(git push *)",)),
        "a",
    ),
    "edit": (PermissionRequest("edit", PATH, "Edits ask in this mode.", DIFF), "e"),
    "read": (PermissionRequest("read", f"/srv/{PATH}", "It is outside the workspace."), ""),
    "fetch": (PermissionRequest("fetch", f"https://example.invalid/{PATH}", "The site is new here."), ""),
    "use": (
        PermissionRequest("use", "mcp__tracker__file", LONG_TEXT, json.dumps({"a": LONG_TEXT}, ensure_ascii=False)),
        "",
    ),
    "schedule": (
        PermissionRequest("confirm", f"Every day at 09:00: {LONG_TEXT}", "It outlives this conversation."),
        "",
    ),
    "branch": (BranchSwitchRequest("feature/限流-with-a-token-bucket-for-each-user", "main"), ""),
    "budget": (BudgetRequest("this run", 5, 2.5), ""),
    "plan": (PlanRequest(PLAN), ""),
    "review": (PlanReviewRequest("req_1", "ada", "task_1", PLAN), ""),
    "question": (QuestionRequest(LONG_TEXT, ("Per user", LONG_TEXT, CHINESE_TEXT)), "e"),
    "form": (FormElicitation("餐厅", LONG_TEXT, FORM_FIELDS), "f"),
    "visit": (UrlElicitation("tracker", LONG_TEXT, f"https://example.invalid/authorize?state={'x7' * 70}"), ""),
    "outside": (
        ExternalFilesRequest(
            (TrustItem("AGENTS.md", "import", f"/srv/{PATH}"), TrustItem("CLAUDE.md", "", "~/笔记.md"))
        ),
        "",
    ),
}


async def run_steps(ui, *steps):
    """Run `steps`, each a screen name, the command or keys that open it, and a text to wait for."""
    for name, user_input, expected_text in steps:
        if user_input.startswith("/") and user_input != "/":
            while ui.app.screen is not ui.app.main_screen:
                ui.app.screen.close()
                await ui.pilot.pause()
            ui.app.prompt.text = ""
            await ui.submit(user_input)
        else:
            await ui.press(*user_input.split())
        await ui.wait_for_text(expected_text)
        if name:
            yield ui, name


async def tour_first_run(project):
    project.api = None
    project.server.pages["/v1/models"] = MODELS
    blocked_reply = BlockedReply(Failure(401, LONG_TEXT))
    project.set_replies(blocked_reply, "Hello.")
    rules = {"allow": ["Bash(make *)", f"Edit({PATH})"]}
    project.write_file(".claude/settings.json", json.dumps({"hooks": HOOKS, "permissions": rules}))
    server = {"command": "npx", "args": ["-y", "@example/tracker", CHINESE_TEXT], "env": {"REGION": "上海"}}
    project.write_file(".mcp.json", json.dumps({"mcpServers": {"tracker": server}}))
    async with open_app(project, wait=False) as ui:
        await ui.wait_for_text("Trust this directory?")
        yield ui, "trust"
        await ui.answer_request("n")
        address = " ".join(f"{project.server.url}/v1")
        async for screen in run_steps(
            ui,
            ("services", "", "where does"),
            ("key", "enter", "API key"),
            ("", "escape", "where does"),
            ("address", "a n o t h e r enter", "Address"),
            ("models", f"{address} enter {' '.join(KEY)} enter", "qwen-1"),
            ("trial", "enter", "test call"),
        ):
            yield screen
        blocked_reply.release()
        async for screen in run_steps(
            ui,
            ("refused", "", "refused the key"),
            ("", "enter", "qwen-1"),
            ("ready", "enter", "answered"),
            ("welcome", "enter", "context"),
            ("hooks", "/hooks", "Not trusted"),
            *((name, f"/{name}", "esc close") for name in EMPTY_STATE_COMMANDS),
        ):
            yield screen


async def tour_requests(project):
    async with open_app(project, mode="auto") as ui:

        def open_request(request):
            ui.post_to_engine(lambda engine: engine.session.requests.ask(engine.session.lead, request, object))

        for name, (request, key) in REQUESTS.items():
            open_request(request)
            await ui.wait_until(lambda: ui.app.screen is not ui.app.main_screen)
            yield ui, name
            if key:
                await ui.answer_request(key)
                if key != "a":
                    await ui.paste(LONG_TEXT)
                yield ui, f"{name}-next"
            ui.app.pending_requests.answer_request(min(ui.app.pending_requests.requests_by_id), None)
            await ui.wait_until(lambda: ui.app.screen is ui.app.main_screen)
        await ui.paste(LONG_TEXT)
        for request, _ in REQUESTS.values():
            open_request(request)
        async for screen in run_steps(ui, ("waiting", "", f"{len(REQUESTS)} need"), ("inbox", "ctrl+y", "╭ Needs you")):
            yield screen


async def tour_single_agent(project):
    project.write_file(PATH, "import time\nLIMIT = 60\n")
    project.write_file("AGENTS.md", PLAN)
    project.write_file("skills/bad/SKILL.md", "---\nname: bad")
    project.write_file(
        "skills/ship-a-release-to-everybody/SKILL.md", build_document(PLAN, description=LONG_TEXT, allowed_tools="Bash")
    )
    project.commit_all()
    write_memory(project, "limits", LONG_TEXT, PLAN)
    project.server.pages["/v1/models"] = MODELS
    servers = {
        "good": build_stdio_entry("noisy", "banner", alwaysLoad=True),
        "broken": build_stdio_entry("broken", alwaysLoad=True),
    }
    rules = {"allow": [f"Edit({PATH})"], "deny": ["Bash(rm -rf *)"]}
    project.write_settings(hooks=HOOKS, mcp_servers=servers | {"mute": build_stdio_entry("mute")}, permissions=rules)
    todos = [{"content": LONG_TEXT, "status": status} for status in ("completed", "in_progress", "pending")]
    jobs = (f"cat {PATH}; sleep 600", "echo 失败; exit 3")
    tool_calls = [call_tool("read_file", path=PATH), write_file_call(PATH, CODE), call_tool("todo_write", todos=todos)]
    project.set_replies(
        "Hello.",
        combine_calls(*tool_calls, *(call_tool("bash", command=each, run_in_background=True) for each in jobs)),
        PLAN,
    )
    async with open_app(project) as ui:
        for text, expected_text in (
            (CHINESE_TEXT, "Hello."),
            ("/clear", "╭ lead ─"),
            (LONG_TEXT, "job_2"),
            (f"/loop 5m {LONG_TEXT}", "cron_1"),
        ):
            await ui.submit(text)
            await ui.wait_for_text(expected_text)
        async for screen in run_steps(
            ui,
            ("chat", f"/pin {LONG_TEXT}", "cron_1"),
            ("menu", "/", "/clear"),
            *((name, f"/{name}", f"╭ {name.title()}") for name in ("help", "context", "cost", "hooks", "theme")),
            ("palette", "/palette", "╭ Commands"),
            ("history", "/history", "╭ History"),
            ("model", "/model", "qwen-1"),
            ("resume", "/resume", "open now"),
            ("problem", "ctrl+d", "open conversation"),
            ("rename", "ctrl+r", "╭ Rename"),
            ("delete", "escape down ctrl+d", "cannot be undone"),
            ("diff", "/diff", "1 file"),
            ("rewind", "/rewind", "1 file"),
            ("preview", "enter", "restore"),
            ("jobs", "/jobs", "1/3"),
            ("log", "enter", "user.quota"),
            ("schedule", "/jobs cron_1", "When"),
            ("mcp", "/mcp", "failed"),
            ("server", "/mcp good", "Tools"),
            ("memory", "/memory", "AGENTS.md"),
            ("skills", "/skills", "invalid"),
            ("skill", "s h i p", "until you trust"),
            ("skill-trust", "ctrl+t", "Trust this file?"),
            ("pins", "/pin", "unpin"),
            ("rules", "/permissions", "rm -rf"),
            ("rule", "end enter", "change it there"),
            ("new-rule", "/permissions deny", "For example"),
            ("why", "/permissions why rm -rf 构建", "Refused"),
            ("decisions", "/permissions log", "╭ Decisions"),
            ("slow", "/mcp connect mute", "esc stops it"),
            ("mention", "escape @ s", "@services"),
            ("shell", "ctrl+u ! l s", "╭ shell"),
            ("unknown", "/modle", "did you mean"),
            ("panel", "tab tab tab", "stop"),
        ):
            yield screen


async def tour_team(project):
    project.write_file(PATH, "LIMIT = 60\n")
    project.commit_all()
    names = ("ada", "lin", "integration-tester", "planner", "broken")
    tasks = [
        create_task_call(LONG_TEXT, description=PLAN, check=f"test -f {n}.py || ! echo {CHINESE_TEXT}")
        for n in range(5)
    ]
    spawns = [
        spawn_teammate_call(name, task_id=str(n), role=LONG_TEXT, require_plan=n == 4)
        for n, name in enumerate(names, 1)
    ]
    set_agent_scripts(
        project,
        lead=[
            combine_calls(*tasks, create_task_call(CHINESE_TEXT, blockedBy=["task_2", "task_3"]), *spawns),
            Reply(delay=600),
        ],
        ada=[combine_calls(write_file_call("0.py", CODE), complete_task_call(1))],
        lin=[
            combine_calls(write_file_call(f"new/{PATH}", CODE), complete_task_call(2)),
            Reply(PLAN, call_tool("bash", command="sleep 600").calls),
        ],
        planner=[call_tool("submit_plan", plan=PLAN)],
        broken=[Failure(400, LONG_TEXT)] * 9,
        default_script=lambda request: Reply(
            LONG_TEXT, call_tool("bash", command=f"sleep 600 # {LONG_TEXT}", timeout=600).calls
        ),
    )
    async with open_app(project, prompt=LONG_TEXT) as ui:
        await ui.wait_for_text("stalled")
        async for screen in run_steps(
            ui,
            ("panels", "", "Tasks 1/6"),
            ("panel", "tab", "assign"),
            ("grid", "escape ctrl+t", "zoom in"),
            ("zoom", "enter", "back"),
            ("", "ctrl+t", "╭ lead"),
            ("roster", "/team", "Role"),
            ("message", "ctrl+s", "Message to"),
            ("stop", "escape ctrl+x", "goes back"),
            ("plan", "/team planner", "can only read"),
            ("board", "/tasks", "Add a task"),
            ("new", "ctrl+n", "New task"),
            ("inspector", "/tasks 2", "Description"),
            ("inspector-end", "pagedown", "History"),
            ("edit", "home e", "Edit task_2"),
            ("", "escape", "keep worktree"),
            ("assign", "a", "Who gets"),
            ("worktrees", "/worktrees", "works here"),
            ("cost", "/cost", "By task"),
            ("leave", "/clear", "Leave this"),
            ("", "/team stop ada", "shut down"),
            ("watch", "/team ada", "╭ ada"),
        ):
            yield screen


SCENARIOS = {
    "first": tour_first_run,
    "asks": tour_requests,
    "alone": tour_single_agent,
    "team": tour_team,
    "review": tour_review,
    "delivery": tour_delivery,
}
"""Each scenario, by the prefix of its screens' names in the gallery."""
