"""Helpers that write the input files of these tests."""

from harness_tui.core.agent.slash_commands import SlashCommandRegistry
from harness_tui.core.events import Alert


def build_document(body="", **front_matter):
    return (
        "---\n"
        + "".join(f"{key.replace('_', '-')}: {value}\n" for key, value in front_matter.items())
        + f"---\n{body}\n"
    )


def write_home_file(project, name, content):
    return project.write_file(project.home / name, content)


def get_alert_text(driver):
    return "\n".join(alert.text for alert in driver.get_events(Alert))


async def run_slash_command(driver, name, arguments=""):
    await driver.session.part(SlashCommandRegistry).run(name, arguments)
    return await driver.wait_until_idle()
