"""/btw: a question to the agent in view that stays out of its history."""

from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.prompts import ask_text
from harness_tui.tui.dialogs.viewer import DocumentViewer
from harness_tui.tui.rendering.blocks import render_text
from harness_tui.tui.rendering.markdown import render_markdown
from harness_tui.tui.widgets.layout import render_with_marker


async def ask_side_question(app: BaseApp, arguments: str) -> None:
    agent = app.main_screen.target_agent
    title = f"Side question · {agent}"
    label = "The question and its answer stay out of the conversation."
    if not (question := arguments or (await ask_text(app, title, label) or "").strip()):
        return
    heading = render_with_marker("› ", "accent", render_text(app.config.redact(question), "bold"))
    viewer = DocumentViewer(title, heading)

    def show_answer(answer: str) -> None:
        viewer.copy_source = app.config.redact(answer)
        viewer.set_content([*heading, "", *render_markdown(viewer.copy_source)])

    viewer.load_content("Asking", app.engine.agents.ask_side_question(question, agent), show_answer)
    await app.show_dialog(viewer)


COMMANDS = [
    Command("btw", "Ask a side question, outside the history", ask_side_question, "QUESTION", is_overridable=True)
]
