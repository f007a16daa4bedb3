"""Nothing outside a check's own tree, processes and temporary files can make it pass."""

import json
import os
import socket
import sys
import venv

import psutil
import pytest

from harness_tui.core.errors import HarnessError
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.safety.sandbox.relocation import CheckoutRelocation
from tests.merge.conftest import read_file_tree
from tests.support.errors import raises_code
from tests.support.project import call_tool
from tests.support.requirements import require_program
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    list_agent_requests,
    list_tool_results,
    set_agent_scripts,
    spawn_teammate_call,
    write_file_call,
)

pytestmark = pytest.mark.slow

BROKEN_SOURCE, FIXED_SOURCE = "VALUE = (\n", "VALUE = 2\n"
SERVER_SCRIPT = "import socket, time; listener = socket.create_server(('127.0.0.1', {})); time.sleep(300)"
IMPORT_COMMAND = "python3 -S -c 'import app'"


@pytest.fixture(autouse=True)
def _create_sample_project(project):
    project.root = project.home / "code/shop"
    project.write_file("app.py", "VALUE = 1\n")
    project.write_file(".gitignore", "*.csv\ndata/\nlib/\ntarget/\n.venv/\nnode_modules/\n")
    project.commit_all()


@pytest.fixture(params=["auto", "bypass", "no sandbox"])
def open_in_mode(request, project, open_merge_fixture):
    if request.param == "no sandbox":
        project.write_settings(sandbox={"enabled": False})
    else:
        require_program("bwrap")
    return lambda: open_merge_fixture(mode="auto" if request.param == "auto" else "bypass", interactive=False)


@pytest.fixture
def open_sandboxed(open_merge_fixture):
    require_program("bwrap")
    return lambda **options: open_merge_fixture(mode="auto", interactive=False, **options)


@pytest.fixture
def port():
    """A port that a server with SO_REUSEADDR can listen on, and that the kernel assigns to no other socket."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


async def assert_checks_detect_syntax_error(merge_fixture, checks):
    directory = await merge_fixture.open_worktree(files={"app.py": BROKEN_SOURCE})
    for check in checks:
        with raises_code("check_failed", match="SyntaxError"):
            await merge_fixture.merge_task(check=check)
    (directory / "app.py").write_text(FIXED_SOURCE)
    assert (await merge_fixture.merge_task(check=" && ".join(f"({check})" for check in checks))).files == ("app.py",)


async def test_no_form_of_the_workspace_path_resolves_to_the_main_checkout(project, open_in_mode):
    (project.home / "link").symlink_to(project.root)
    project.write_file("check.sh", f'cd "$HOME/code/shop" && {IMPORT_COMMAND}\n')
    checks = [
        f"cd ~/code/shop && {IMPORT_COMMAND}",
        'python3 -S "$HOME"/link/../shop/app.py',
        f"directory=$HOME/code; cd $directory/shop && {IMPORT_COMMAND}",
        "sh check.sh",
    ]
    await assert_checks_detect_syntax_error(await open_in_mode(), checks)


@pytest.mark.parametrize("open_in_mode", ["auto", pytest.param("bypass", marks=pytest.mark.campaign)], indirect=True)
async def test_a_failing_stage_fails_and_git_shows_the_changes(project, open_in_mode):
    checks = [
        f"{IMPORT_COMMAND} 2>&1 | tail -20",
        "git diff --name-only HEAD | xargs -r python3 -S -m py_compile",
        "git diff --name-only | xargs -r python3 -S -m py_compile",
    ]
    await assert_checks_detect_syntax_error(await open_in_mode(), checks)


async def test_git_shows_new_and_deleted_files(project, open_sandboxed):
    merge_fixture = await open_sandboxed()
    await merge_fixture.open_worktree(files={"new.py": "", "app.py": None})
    with raises_code("check_failed", match=r"\nD  app\.py\nA  new\.py\nStart$"):
        await merge_fixture.merge_task(
            check="git status --short --no-renames && git log -1 --format=%s HEAD~1 && false"
        )


@pytest.mark.parametrize("open_in_mode", ["auto", "no sandbox"], indirect=True)
async def test_a_check_is_isolated_from_earlier_servers_and_temp_files(project, open_in_mode, port):
    project.write_file("server.py", SERVER_SCRIPT.format(port))
    connect = f"(: <>/dev/tcp/127.0.0.1/{port}) 2>/dev/null"
    check = f"(python3 -S server.py {port} || touch stopped &); until {connect} || [ -e stopped ]; do sleep .02; done"
    merge_fixture = await open_in_mode()
    await merge_fixture.open_worktree()
    await merge_fixture.merge_task(check=f"{check}; touch $TMPDIR/passed; {connect}")
    command_lines = [each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"])]
    assert ["server.py", str(port)] not in [each[-2:] for each in command_lines]
    await merge_fixture.open_worktree("task_2", {"server.py": BROKEN_SOURCE})
    with raises_code("check_failed"):
        await merge_fixture.merge_task("task_2", f"{check}; test -e $TMPDIR/passed || {connect}")


@pytest.mark.parametrize("mode", ["auto", "bypass"])
async def test_a_check_is_isolated_from_the_authors_temp_files_and_jobs(project, mode, tmp_path):
    require_program("bwrap")
    marker, job_command = f"/tmp/marker-{os.getpid()}-{tmp_path.name}", f"sleep 98.{os.getpid()}"
    first_reply = combine_calls(
        create_task_call("a", check=f"name={marker}; test -e $name || pgrep -xf '{job_command}'"),
        spawn_teammate_call("ada", task_id="task_1"),
    )
    job = call_tool("bash", command=job_command, run_in_background=True)
    steps = combine_calls(
        job,
        call_tool("bash", command=f"touch {marker}"),
        complete_task_call(1),
        call_tool("bash", command=f"rm {marker}"),
    )
    set_agent_scripts(
        project, lead=[first_reply], ada=[combine_calls(steps, call_tool("stop_background", job_id="job_1"))]
    )
    driver = await project.open_engine(mode=mode, interactive=False)
    await driver.run_turn()
    assert "failed with status" in list_tool_results(driver, "ada")[2].text


async def test_the_authors_server_is_stopped_before_a_check_on_the_hosts_network(project, port):
    connect = f"(: <>/dev/tcp/127.0.0.1/{port}) 2>/dev/null"
    job = call_tool("bash", command=f'python3 -Sc "{SERVER_SCRIPT.format(port)}"', run_in_background=True)
    steps = combine_calls(job, call_tool("bash", command=f"until {connect}; do sleep .02; done"), complete_task_call(1))
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a", check=connect), spawn_teammate_call("ada", task_id="task_1"))],
        ada=[steps],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert "failed with status" in list_tool_results(driver, "ada")[2].text


@pytest.mark.campaign
async def test_a_setup_result_and_a_linked_environment_work_at_both_paths(project, open_sandboxed):
    project.write_settings(worktrees={"setup": "mkdir lib; echo built > lib/generated"})
    venv.create(project.root / ".venv", symlinks=True)
    project.write_file(next(project.root.glob(".venv/lib/*/site-packages")) / "dependency.py", "")
    project.write_file(
        "check.sh", "cd ~/code/shop && test -s lib/generated && .venv/bin/python -c 'import dependency, app'"
    )
    checks = ["sh check.sh", "test -s lib/generated && python -c 'import dependency, app'"]
    await assert_checks_detect_syntax_error(await open_sandboxed(), checks)


def test_a_sandbox_without_mounts_hides_the_main_sources_and_copied_secrets(tmp_path):
    root, copy = tmp_path / "main", tmp_path / "copy"
    for file in (root / "web/node_modules/index.js", root / ".env", copy / ".env", copy / ".git/HEAD"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    layout = FilesystemPolicy()
    layout.access_by_path = {str(root): "write", f"{root}/.env": "hide"}
    CheckoutRelocation(str(root), str(copy), ("web/node_modules",), source_paths=("web",)).adapt_policy_without_mounts(
        layout
    )
    expected = {"main/web/app.js": "hide", "main/web/node_modules/index.js": "read", "main/new": "read"}
    expected |= {"main/.env": "hide", "copy/.env": "hide", "copy/.git/HEAD": "read", "copy/web/app.js": "write"}
    assert {path: layout.get_access(f"{tmp_path}/{path}") for path in expected} == expected


async def test_the_sandbox_mounts_the_tree_at_the_root_and_hides_secrets_and_worktrees(project, open_sandboxed):
    project.write_file("private/plan.txt", "secret plan\n")
    project.write_file("apps/api/main.py", "")
    project.write_settings(permissions={"deny": [f"Read(/{project.root}/private/**)", "Read(**/*.secret)"]})
    root, project.root = project.root, project.root / "apps/api"
    (project.home / ".ssh").mkdir()
    (project.home / ".ssh/id_rsa").write_text("secret key\n")
    merge_fixture = await open_sandboxed()
    await merge_fixture.open_worktree("task_2")
    await merge_fixture.open_worktree(files={"../../app.py": FIXED_SOURCE, "new.secret": "secret note\n"})
    project.write_file(
        "check.sh", "pwd; cat ../../app.py ../../private/* *.secret ~/.ssh/*; find ../.. -name task_2; false"
    )
    with pytest.raises(HarnessError, match=r"new\.secret"):  # a denied file is refused once, before any check runs
        await merge_fixture.merge_task(check="sh check.sh")
    with pytest.raises(HarnessError, match=rf"\n{root}/apps/api\nVALUE = 2\n") as failure:
        await merge_fixture.merge_task(check="sh check.sh")
    assert not [text for text in ("secret plan", "secret key", "secret note", "/task_2") if text in str(failure.value)]


async def test_ignored_data_is_present_and_unchanged_but_generated_code_is_not(project, open_sandboxed):
    project.write_file("data/large.csv", b"0" * 6_000_000)
    project.write_file("small.csv", "small\n")
    project.write_file("lib/app.js", "stale\n")
    before = read_file_tree(project.root)
    merge_fixture = await open_sandboxed()
    await merge_fixture.open_worktree()
    await merge_fixture.merge_task(
        check="test -s data/large.csv && grep -q small small.csv && echo x > small.csv && test ! -e lib"
    )
    assert read_file_tree(project.root) == before


@pytest.mark.campaign
async def test_a_data_directory_inside_the_repository_and_a_damaged_index(project, open_sandboxed):
    project.extra_env = {"HARNESS_HOME": str(project.root / "data")}
    merge_fixture = await open_sandboxed()
    await merge_fixture.open_worktree(files={"app.py": FIXED_SOURCE})
    for _ in range(2):
        with pytest.raises(HarnessError, match=r"again\.\napp\.py$"):
            await merge_fixture.merge_task(check="git diff --name-only HEAD && ls data/*/*/harness.db 2>/dev/null")
        (merge_fixture.session.paths.project / "checks/0/index").write_bytes(b"")


async def test_a_build_cache_is_reused_only_by_its_tool(project, open_merge_fixture):
    project.write_file(
        "cargo", "mkdir -p target/deps; touch target/.rustc_info.json; touch target/deps/$1; echo target/deps/*"
    )
    merge_fixture = await open_merge_fixture()
    await merge_fixture.open_worktree()
    for check, expected in (
        ("sh cargo build", "deps/build"),
        ("cat target/deps/build", "No such"),
        ("sh cargo test", "deps/build target/deps/test"),
    ):
        with pytest.raises(HarnessError, match=expected):
            await merge_fixture.merge_task(check=f"{check} && false")


async def test_a_project_installed_as_a_copy_is_imported_from_the_tree(project, open_sandboxed):
    project.write_file("src/shop/__init__.py", "")
    venv.create(project.root / ".venv", symlinks=True)
    site = next(project.root.glob(".venv/lib/*/site-packages"))
    project.write_file(site / "shop/__init__.py", "")
    project.write_file(site / "shop-1.dist-info/RECORD", "shop/__init__.py,,\n")
    project.write_file(site / "shop-1.dist-info/direct_url.json", json.dumps({"url": project.root.as_uri()}))
    merge_fixture = await open_sandboxed()
    await merge_fixture.open_worktree(files={"src/shop/__init__.py": BROKEN_SOURCE})
    with raises_code("check_failed", match="SyntaxError"):
        await merge_fixture.merge_task(check="python -c 'import shop'")


@pytest.mark.parametrize("mode", ["auto", pytest.param("bypass", marks=pytest.mark.campaign)])
async def test_a_pnpm_package_loads_the_trees_workspace_package(project, open_merge_fixture, mode):
    require_program("node")
    require_program("bwrap")
    project.write_file("packages/core/index.js", "")
    store = project.write_file(
        "node_modules/.pnpm/plugin@1/node_modules/plugin/index.js", "require('core')"
    ).parent.parent
    (store / "core").symlink_to("../../../../packages/core")
    (project.root / "node_modules/plugin").symlink_to(".pnpm/plugin@1/node_modules/plugin")
    merge_fixture = await open_merge_fixture(mode=mode, interactive=False)
    await merge_fixture.open_worktree(files={"packages/core/index.js": "("})
    with raises_code("check_failed", match="SyntaxError"):
        await merge_fixture.merge_task(check="node -e \"require('plugin')\"")


async def test_the_result_names_a_worktree_path_in_the_code(project, open_merge_fixture):
    merge_fixture = await open_merge_fixture()
    directory = await merge_fixture.open_worktree()
    await merge_fixture.open_worktree(
        files={"app.py": f"PATH = '{directory}/app.py'\n", "other.py": f"# {directory}0\n"}
    )
    assert f"path {directory} is written into app.py, and" in (await merge_fixture.merge_task()).summary


def test_the_installed_command_reports_deleted_tests_and_use_of_the_main_checkout(project):
    require_program("bwrap")
    project.write_file("test_app.py", "assert False\n")
    project.write_file("test_other.py", "")
    first_reply = combine_calls(
        create_task_call("a", check=f"cd ~/code/shop && {IMPORT_COMMAND} | tail"),
        spawn_teammate_call("ada", task_id="task_1"),
    )
    commands = [f"cd {project.root} && {sys.executable} -V", "cd ../.. && ls", "rm test_app.py; ls .."]
    first = combine_calls(
        *(call_tool("bash", command=command) for command in commands),
        write_file_call("app.py", BROKEN_SOURCE),
        complete_task_call(1),
    )
    first.calls.insert(3, call_tool("read_file", path="app.py").calls[0])
    second = combine_calls(
        write_file_call("app.py", FIXED_SOURCE),
        call_tool("bash", command="echo pass > test_other.py"),
        complete_task_call(1),
    )
    set_agent_scripts(project, lead=[first_reply], ada=[first, second])
    assert project.run_cli("-p", "Go").returncode == 0
    request = list_agent_requests(project, "ada")[-1]
    texts = [str(result) for result in request.results.values()]
    assert ["used the main checkout" in text for text in texts[:3]] == [True, True, False]
    assert "SyntaxError" in texts[5]
    assert "it deleted the test file test_app.py; it modified the test file test_other.py" in texts[-1]
    assert (
        "It changed app.py, test_other.py. It deleted test_app.py."
        in list_agent_requests(project, "lead")[-1].user_text
    )
    prompt = json.dumps(list_agent_requests(project, "ada")[0].body)
    assert prompt.count(str(project.root)) == prompt.count(f"{project.root}/.worktrees/task_1") > 0
