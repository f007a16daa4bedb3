"""A scripted model fixes a bug in the source distribution of more-itertools, through each API."""

import re
import shlex
import shutil
import sys

import pytest

from tests.live.downloads import fetch_source_package
from tests.models import request_validation
from tests.support.project import call_tool

pytestmark = pytest.mark.live
CORRECT_LINE, BUGGY_LINE = "return sum(compress(repeat(1), zip(iterable)))", "return sum(compress(repeat(1), iterable))"


def test_it_greps_reads_edits_and_runs_the_projects_tests(project, api):
    shutil.copytree(fetch_source_package("more-itertools", "10.8.0"), project.root, dirs_exist_ok=True)
    source = project.root / "more_itertools/more.py"
    released = source.read_text()
    source.write_text(released.replace(CORRECT_LINE, BUGGY_LINE))
    project.commit_all()
    tests = call_tool("bash", command=f"{shlex.quote(sys.executable)} -m unittest tests.test_more.IlenTests")

    def read_the_match(request):
        path, line = re.search(r"(\S+\.py)\W+(\d+)", request.news).groups()
        return call_tool("read_file", path=path, offset=int(line), limit=30)

    project.set_replies(
        tests,
        call_tool("grep", pattern=r"^def ilen\("),
        read_the_match,
        call_tool("edit_file", path="more_itertools/more.py", old_text=BUGGY_LINE, new_text=CORRECT_LINE),
        call_tool("bash", **tests.calls[0].args),
        "Mended.",
    )
    result = project.run_cli("-p", "ilen() miscounts; mend it.", "--permission-mode", "bypass")
    assert (result.returncode, result.stdout) == (0, "Mended.\n"), result.stderr
    before, _, read, _, after = project.results
    assert "FAILED" in before and BUGGY_LINE in read and "OK" in after
    assert source.read_text() == released
    assert project.run_git("status", "--porcelain", "-uno") == " M more_itertools/more.py\n"
    assert not [violation for request in project.requests for violation in request_validation.find_violations(request)]
