"""A directory that the user adds during a conversation."""

import pytest

from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from tests.safety.support import require_sandbox
from tests.support.errors import raises_code
from tests.support.project import call_tool


@pytest.mark.slow
async def test_tools_and_a_running_sandbox_can_write_it_also_after_a_resume(project):
    require_sandbox()
    directory = project.home / "library"
    directory.mkdir()
    driver = await project.open_engine(mode="auto", interactive=False)
    project.set_replies(call_tool("bash", command=f"touch {directory}/before"))
    await driver.run_turn()
    rules = driver.session.part(PermissionRuleSet)
    with raises_code("not_found"):
        rules.add_directory("~/missing")
    assert rules.add_directory("~/library/") == directory
    project.set_replies(call_tool("bash", command=f"touch {directory}/after"))
    await driver.run_turn()
    await driver.close()
    for resume, name in (("latest", "resumed"), ("", "new")):
        project.set_replies(call_tool("write_file", path=f"{directory}/{name}", content="x"))
        await (await project.open_engine(resume, mode="auto", interactive=False)).run_turn()
    assert {path.name for path in directory.iterdir()} == {"after", "resumed"}
