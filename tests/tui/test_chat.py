import json
import threading

from harness_tui.core.events import TextDelta
from harness_tui.core.models.messages import AssistantMessage, Text, UserMessage
from harness_tui.tui.rendering import lexers
from harness_tui.tui.transcript.scrollback import MAX_ITEMS
from tests.support.app import open_app
from tests.support.model_server import Call, Failure, Reply
from tests.support.project import call_tool

WAIT_COMMAND = "while [ ! -e go ]; do sleep 0.05; done"


def populate_history(engine, count):
    with engine.store.transaction():
        engine.session.mark_updated("Long")
        for n in range(count // 2):
            engine.session.lead.conversation.append(UserMessage(f"question {n}."))
            engine.session.lead.conversation.append(AssistantMessage((Text(f"answer {n}."),)))


async def test_a_turn_shows_thinking_calls_diffs_and_cost_and_expands(project):
    project.write_file("a.py", "limit = 60\n")
    read = Reply(thinking="First thought. " * 20 + "Last thought.", calls=[Call("read_file", {"path": "a.py"})])
    project.set_replies(read, call_tool("edit_file", path="a.py", old_text="60", new_text="90"), "It is **done**.")
    async with open_app(project) as ui:
        await ui.submit("把限制改成 90")
        await ui.wait_for_text("It is done.")
        for part in ("› 把限制改成 90", "∴ Thought", "✓ edit_file a.py  +1 −1", "1 + limit = 90", "% cached · "):
            await ui.wait_for_text(part)
        assert "Last thought." not in ui.text and "path: a.py" not in ui.text
        await ui.pilot.click(offset=ui.find_text("read_file"))
        await ui.wait_for_text("path: a.py")
        await ui.pilot.double_click(offset=ui.find_text("limit = 60"))
        await ui.wait_until(lambda: ui.app.clipboard == "limit")
        await ui.press("ctrl+o")
        await ui.wait_for_text("│ First thought.")
        await ui.wait_until_idle()
        assert not ui.app.spinner_ticker.is_running and not ui.app.ticker.is_running


async def test_expanded_calls_are_not_rendered_as_json(project):
    todos = [{"content": "Read", "status": "completed"}, {"content": "Mend", "status": "in_progress"}]
    calls = [Call("todo_write", {"todos": each}) for each in (todos, json.dumps(todos), [{"content": "Odd"}, 7])]
    calls += [Call("nonesuch", {"command": "up", "where": {"tags": ["a", "b"]}, "plan": "**Bold** step"})]
    project.set_replies(Reply(calls=calls))
    async with open_app(project, size=(80, 48), prompt="go") as ui:
        await ui.wait_for_text("Done.")
        assert ui.text.count("✓ todo_write Mend  1 of 2 done") == 2
        await ui.press("ctrl+o")
        for part in ("│ ✓ Read", "│ ▸ Mend", "todos: • content: Odd", "$ up", "where: tags: • a", "│ Bold step"):
            await ui.wait_for_text(part)
        assert '"content"' not in ui.text


async def test_output_is_live_a_message_steers_and_escape_interrupts(project):
    project.set_replies(
        call_tool("bash", command=f"echo $((6*7))ok; {WAIT_COMMAND}"), call_tool("bash", command="sleep 100")
    )
    async with open_app(project) as ui:
        await ui.submit("go")
        await ui.wait_for_text("42ok")
        await ui.submit("and the docs")
        await ui.wait_for_text("and the docs  queued")
        project.write_file("go", "")
        await ui.wait_for_text("● bash sleep 100")
        assert "and the docs" in project.requests[1].user_text and "queued" not in ui.text
        await ui.press("escape")
        await ui.wait_for_text("! Interrupted.")


async def test_up_withdraws_a_queued_message(project):
    project.set_replies(call_tool("bash", command=WAIT_COMMAND))
    async with open_app(project, prompt="go") as ui:
        await ui.wait_for_text("● bash")
        await ui.submit("a slip")
        await ui.wait_for_text("a slip  queued")
        await ui.press("up")
        await ui.wait_until_text_absent("queued")
        project.write_file("go", "")
        await ui.wait_for_text("Done.")
        assert ui.app.prompt.text == "a slip" and "a slip" not in project.requests[-1].user_text


async def test_code_is_plain_until_its_lexer_has_loaded_on_another_thread(project, monkeypatch):
    release, load = threading.Event(), lexers._load_lexer
    monkeypatch.setattr(lexers, "_load_lexer", lambda name: release.wait(30) and load(name))
    driver = await project.open_engine()
    driver.session.mark_updated("Zig")
    driver.session.lead.conversation.append(AssistantMessage((Text("```zig\nconst a = 1;\n```"),)))
    await driver.close()
    async with open_app(project, resume="latest") as ui:

        def is_highlighted():
            return any("keyword" in style for line in ui.app.main_screen.chat._rendered_lines for _, style in line)

        await ui.wait_for_text("const a = 1;")
        assert not is_highlighted()
        release.set()
        await ui.wait_until(is_highlighted)


async def test_a_collapsed_diff_shows_the_hidden_line_count(project):
    project.set_replies(call_tool("write_file", path="a.txt", content=f"{'word ' * 30}\n" * 20))
    async with open_app(project, prompt="go") as ui:
        await ui.wait_for_text("Done.")
        assert "8 + word" in ui.text and "9 + word" not in ui.text and "… 12 more lines" in ui.text


async def test_tool_rows_show_status_and_omit_model_only_text(project):
    job = call_tool("bash", command="echo late; exit 4", run_in_background=True)
    project.set_replies(call_tool("bash", command="echo early; exit 3"), job)
    async with open_app(project, prompt="go") as ui:
        for part in ("✗ bash echo early; exit 3  exit 3", "→ bash echo late", "✗ job_1 (", "│ late"):
            await ui.wait_for_text(part)
        assert "[Exit status" not in ui.text and "[The log is" not in ui.text
        await ui.press("ctrl+o")
        await ui.wait_for_text("[Exit status 3]")


async def test_retry_countdown_and_unknown_price_are_displayed(project):
    project.api = "chat"
    project.set_replies("Hello.", Failure(429, headers={"retry-after": "50"}))
    async with open_app(project) as ui:
        await ui.submit("go")
        await ui.wait_for_text("cost unknown")
        await ui.submit("again")
        await ui.wait_for_text("retry 1 in ")
        await ui.press("ctrl+c")
        await ui.wait_for_text("Interrupted.")
        assert "retry 1" not in ui.text


async def test_markup_and_escapes_stay_text(project):
    markup_text = "[/bold] [@click=app.quit]x[/] \x1b]0;title\x07\x1b[2J\x9b31m end"
    project.set_replies(Reply(markup_text, calls=[Call("bash", {"command": f"echo '{markup_text}'"})]), "Over.")
    async with open_app(project) as ui:
        await ui.submit("[/red]")
        await ui.wait_for_text("Over.")
        assert ui.text.count("[/bold] [@click=app.quit]x[/]") == 3
        assert "\x1b" not in ui.text and "\x9b" not in ui.text


async def test_a_delta_repaints_a_row_or_two(project):
    async with open_app(project) as ui:
        await ui.call_engine(lambda engine: populate_history(engine, 100))
        await ui.call_engine(lambda engine: engine.session.emit(TextDelta("lead", "begun")))
        await ui.wait_for_text("begun")
        await ui.wait_until_idle()
        chat, dirty = ui.app.main_screen.chat, []
        chat.refresh = lambda *regions, **options: dirty.append("through the compositor")
        ui.app.write_frame = lambda sequence: dirty.append(sequence.count("│") // 2)
        for n in range(5):
            await ui.call_engine(lambda engine, n=n: engine.session.emit(TextDelta("lead", f" w{n}")))
            await ui.wait_for_text(f"w{n}")
        assert dirty == [1] * 5


async def test_a_long_conversation_is_paged_in_and_trimmed(project):
    driver = await project.open_engine()
    populate_history(driver.engine, 1000)
    await driver.close()
    async with open_app(project, resume="latest") as ui:
        await ui.wait_for_text("answer 499.")
        pager = ui.app.main_screen.chat.pager
        assert len(pager.blocks) < 300
        await ui.press(*["pageup"] * 3)
        await ui.wait_until_text_absent("answer 499.")
        await ui.press("ctrl+home")
        await ui.wait_for_text("question 0.")
        assert len(ui.app.main_screen.chat.timeline) < MAX_ITEMS
        await ui.call_engine(lambda engine: engine.session.lead.add_notice("Meanwhile."))
        await ui.press(*["pagedown"] * 5)
        await ui.wait_until(lambda: len(ui.app.main_screen.chat.timeline) > 100)
        assert "answer 499." not in ui.text and "Meanwhile." not in ui.text
        await ui.press("ctrl+end")
        await ui.wait_for_text("answer 499.")
        assert ui.text.count("Meanwhile.") == 1 and len(ui.app.main_screen.chat.timeline) < MAX_ITEMS


async def test_scroll_position_is_preserved_during_streaming(project):
    release = threading.Event()
    project.set_replies(lambda request: release.wait(30) and "news\n\n" * 50)
    async with open_app(project) as ui:
        await ui.call_engine(lambda engine: populate_history(engine, 100))
        await ui.submit("go")
        await ui.wait_for_text("› go")
        await ui.press("pageup")
        await ui.wait_for_text("↓ more")
        top = ui.text.split("\n")[1:5]
        release.set()
        await ui.wait_until_idle()
        assert ui.text.split("\n")[1:5] == top and "news" not in ui.text


async def test_dragging_copies_source_text(project):
    reply = "Use **this** " + "long line " * 20 + "end\n\n```sh\nmake  test\n```"
    project.set_replies(reply)
    async with open_app(project, size=(80, 24)) as ui:
        await ui.submit("go")
        await ui.wait_until_idle()
        await ui.wait_for_text("make  test")
        start, (x, y) = ui.find_text("Use this"), ui.find_text("make  test")
        await ui.drag(start, (x + 20, y))
        await ui.wait_until(lambda: ui.app.clipboard == reply)
        await ui.submit("/copy code")
        await ui.wait_until(lambda: ui.app.clipboard == "make  test")


async def test_a_click_expands_a_row_without_scrolling(project):
    project.set_replies(call_tool("bash", command="seq 1000 1100"))
    async with open_app(project, size=(80, 24), prompt="go") as ui:
        await ui.wait_for_text("Done.")
        await ui.wait_until_idle()
        position = ui.find_text("bash seq")
        await ui.pilot.click(offset=ui.find_text("more lines"))
        await ui.wait_for_text("│ 1001")
        assert ui.find_text("bash seq") == position and "↓ more" in ui.text


async def test_the_users_shell_command_is_shown_as_it_runs(project):
    async with open_app(project) as ui:
        await ui.submit(f"!echo $((6*7))ok; {WAIT_COMMAND}; echo $((7*7))ok")
        await ui.wait_for_text("42ok")
        project.write_file("go", "")
        await ui.wait_for_text("49ok")
        await ui.wait_until_idle()
        assert ui.text.count("42ok") == 1 and not project.requests
