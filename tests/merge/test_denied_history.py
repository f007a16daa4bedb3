"""A check's git works without the stored versions of files under a `Read` rule."""

import pytest

from harness_tui.core.errors import HarnessError
from tests.safety.support import require_sandbox


@pytest.mark.slow
@pytest.mark.parametrize("is_packed", [False, True])
async def test_check_cannot_print_a_denied_file_with_git(project, open_merge_fixture, is_packed):
    require_sandbox()
    project.write_settings(permissions={"deny": ["Read(private/**)"]})
    project.write_file("private/plan.txt", "denied content\n")
    project.write_file("app.txt", "old content\n")
    project.write_file("check.sh", "git show HEAD:app.txt; git diff HEAD; git show HEAD:private/plan.txt; false")
    project.commit_all()
    if is_packed:
        project.run_git("gc", "-q")
    merge_fixture = await open_merge_fixture(mode="auto", interactive=False)
    await merge_fixture.open_worktree(files={"app.txt": "new content\n"})
    with pytest.raises(HarnessError) as failure:
        await merge_fixture.merge_task(check="sh check.sh")
    assert "\nold content" in str(failure.value) and "+new content" in str(failure.value)
    assert "denied content" not in str(failure.value)
