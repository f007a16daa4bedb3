import pytest

from tests.support.app import open_app
from tests.support.model_server import Reply
from tests.support.project import call_tool


@pytest.mark.slow
async def test_question_is_answered_by_number_or_free_text(project):
    project.set_replies(
        call_tool("ask_user", question="Tabs or **spaces**?", options=["tabs", "[/bold]"]),
        call_tool("ask_user", question="Why?"),
    )
    async with open_app(project) as ui:
        await ui.submit("Ask me")
        await ui.answer_request("2")
        await ui.answer_request("e")
        await ui.submit("habit")
        await ui.wait_until_idle()
    assert project.results == ["The user answered: [/bold]", "The user answered: habit"]


async def test_context_cost_and_compact(project):
    project.set_replies(call_tool("bash", command="seq 2000"), call_tool("bash", command="seq 9"))
    project.side_script = lambda request: Reply("We counted.")
    async with open_app(project, size=(80, 24)) as ui:
        await ui.submit("Count")
        await ui.wait_for_text("Done.")
        await ui.wait_until_idle()  # the reply is displayed before its turn ends
        await ui.submit("/compact")
        await ui.wait_for_text("Summarised")
        await ui.submit("/context")
        await ui.wait_for_text("a summary was asked for")
        await ui.wait_for_text("tool definitions")
        await ui.press("escape")
        await ui.submit("/cost")
        await ui.wait_for_text("By purpose")
        await ui.wait_for_text("summary")


async def test_exhausted_budget_prompts_the_user(project):
    project.set_replies(call_tool("bash", command="true"))
    async with open_app(project, max_budget_usd=0.00001) as ui:
        await ui.submit("Go")
        await ui.answer_request("y")
        await ui.wait_for_text("Done.")
