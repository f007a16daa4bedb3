"""The repositories whose tasks stay on the engine's machine."""

import pytest

from harness_tui.core.cluster.eligibility import find_local_reason
from tests.support.requirements import require_program


@pytest.mark.parametrize("attributes_path", [".gitattributes", "assets/.gitattributes", ".git/info/attributes", ""])
async def test_git_lfs_is_detected_in_any_attributes_file(project, attributes_path):
    require_program("git-lfs")
    project.commit_all()
    project.run_git("lfs", "install", "--local")
    if attributes_path:
        project.write_file(attributes_path, "*.bin filter=lfs -text\n")
    project.write_file("assets/model.bin", "content\n")
    project.commit_all()
    session = (await project.open_engine()).session
    assert ("lfs" in find_local_reason(session, session.tools)) == bool(attributes_path)
