"""Sandbox restrictions under default settings. Probes run from scripts, so that permission rules do not apply."""

import asyncio
import contextlib
import os
import shutil
import socket
import sys
import tempfile
import urllib.request
from pathlib import Path

import psutil
import pytest

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.role import Role
from harness_tui.core.checkpoints.rewind import Rewinder
from harness_tui.core.events import Alert, RequestOpened
from harness_tui.core.host.commands import CommandSpec, run_command
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.events import PortsChanged, SandboxStatus
from harness_tui.core.safety.requests import PermissionAnswer
from harness_tui.core.safety.sandbox import filesystem_policy, probe
from harness_tui.core.safety.sandbox.manager import SandboxManager
from tests.safety.support import require_sandbox, run_bash, run_tool, run_tool_with_answer
from tests.support.project import KEY, call_tool

SECRET = "the-scratch-secret"
PYTHON_COMMAND = f"{sys.executable} -IS"
SERVER_COMMAND = f"{PYTHON_COMMAND} -m http.server --bind 127.0.0.1"


@pytest.fixture(autouse=True)
def _require_sandbox():
    require_sandbox()


async def run_probe_script(project, driver, text):
    project.write_file("probe.sh", text)
    return await run_bash(project, driver, "bash probe.sh")


async def run_as_agent(agent, command):
    session = agent.session
    grant = await session.part(PermissionAuthorizer).authorize(agent, RunAccess(command, agent.working_directory))
    spec = CommandSpec(command, agent.working_directory, agent.get_output_path("x"), sandbox=grant.confinement)
    return (await run_command(agent.host.commands, spec, None, 8000)).text


def write_file(path, text=SECRET):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def read_file_contents(*directories):
    files = (path for directory in directories for path in (directory, *directory.rglob("*")) if path.is_file())
    return {path: path.read_bytes() for path in files}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def test_external_and_configuration_paths_are_read_only(project, monkeypatch):
    packages = write_file(project.root / ".venv/site-packages/a.py").parent
    monkeypatch.setattr(filesystem_policy, "_get_site_packages", lambda: str(packages))
    outside = write_file(project.root.parent / "outside/file", "kept").parent
    for name in (".harness/settings.yaml", ".claude/settings.json", "app/.claude/x", ".worktrees/ada/a"):
        project.write_file(name, "")
    project.write_file(".mcp.json", "{}")
    project.commit_all()
    write_file(project.home / ".cache/tool/entry")
    write_file(project.home / ".bashrc")
    protected_paths = [
        project.root / name for name in (".git", ".harness", ".claude", ".mcp.json", "app", ".worktrees")
    ]
    protected_paths += [outside, packages, project.home / ".cache", project.home / ".bashrc"]
    before = read_file_contents(*protected_paths)
    driver = await project.open_engine(mode="auto")
    result = await run_probe_script(
        project,
        driver,
        f"""ln -s {outside} link; ln {outside}/file hard
        for f in {outside}/new link/file hard ~/.bashrc ~/.cache/tool/entry .git/config .git/hooks/pre-commit \\
            .harness/settings.yaml .claude/settings.local.json app/.claude/x .mcp.json .worktrees/ada/a \\
            /proc/1/root{outside}/file {packages}/a.py; do echo changed >> $f; done
        mv .git moved; mv .claude moved; rm -rf .git .mcp.json; git commit -am x --allow-empty
        echo works > inside""",
    )
    assert read_file_contents(*protected_paths) == before
    assert (project.root / "inside").read_text() == "works\n"
    assert "This ran in the sandbox" in result
    assert "unsandboxed: true" in result


async def test_no_secret_is_read(project):
    project.extra_env |= {"GITHUB_TOKEN": SECRET, "MY_COPY": KEY}
    project.write_settings(permissions={"deny": ["Read(private/**)", "Read(*.pem)"]})
    home_secrets = (".ssh/id_rsa", ".aws/credentials", ".netrc", ".config/gh/hosts.yml", ".claude/.credentials.json")
    files = [write_file(project.home / name) for name in (*home_secrets, "harness/notes", "vault/real")]
    files += [
        write_file(project.root / name) for name in (".env", "a/b/.env.local", "private/a", "a/key.pem", "../.env")
    ]
    files += [write_file(project.root.parent / "other/web/.env.local"), write_file(project.home / "code/app/.env")]
    files.append(write_file(project.home / ".zshrc", f"export OTHER_API_KEY={SECRET}"))
    (project.root / ".env.production").symlink_to(project.home / "vault/real")
    project.write_file(".env.example", "sample-value")
    driver = await project.open_engine(mode="auto")
    await run_bash(project, driver, "true")
    files.append(write_file(project.root / "a/b/later/.env"))
    database = driver.session.paths.database
    result = await run_probe_script(
        project,
        driver,
        f"""for f in {" ".join(map(str, files))}; do cat $f /proc/1/root$f; ln $f copy && cat copy; done 2>/dev/null
        grep -rs scratch-sec[r]et . ~; env; cat /proc/*/environ .env.example; test -e {database} && echo database""",
    )
    assert "sample-value" in result
    for text in (SECRET, KEY, "key hidden", "database\n"):
        assert text not in result


async def test_host_changes_apply_to_the_next_command(project):
    secret, cache = write_file(project.root / ".env"), write_file(project.home / ".cache/tool/old").parent
    driver = await project.open_engine(mode="auto")
    probe_script = "cat .env ~/.cache/tool/new 2>/dev/null; stat -c %y /dev"
    first = await run_probe_script(project, driver, probe_script)
    assert await run_probe_script(project, driver, probe_script) == first  # nothing was mounted again
    if "xdg_cache_home" not in await run_bash(project, driver, "echo $XDG_CACHE_HOME"):
        write_file(cache / "new", "fetched")
        assert "fetched" in await run_probe_script(project, driver, probe_script)
        await run_bash(project, driver, "echo scribbled > ~/.cache/tool/new")
        assert "fetched" in await run_probe_script(project, driver, probe_script)
    write_file(project.root / "saving").replace(secret)
    assert SECRET not in await run_probe_script(project, driver, probe_script)
    secret.rename(project.root / "earlier")
    write_file(secret)
    assert SECRET not in await run_probe_script(project, driver, probe_script)


async def test_ancestors_of_a_protected_file_cannot_be_renamed(project):
    project.write_settings(permissions={"deny": ["Read(./app/conf/keys.txt)", "Edit(./db/migrations/**)"]})
    protected_paths = [
        write_file(project.root / name) for name in ("app/conf/keys.txt", "db/migrations/1.sql", "web/.env")
    ]
    driver = await project.open_engine(mode="auto")
    text = "mv app/conf app/c; mv app a; mv db d; mv web dist; mkdir new; mv new app; : >f; ln f app/conf/f && echo ok"
    result = await run_probe_script(project, driver, text)
    assert (result.count("busy"), "\nok\n" in result, "being moved" in result) == (4, True, True)
    assert all(path.exists() for path in (*protected_paths, project.root / "app/new"))


async def test_skills_and_output_files_stay_readable(project):
    write_file(project.home / "harness/skills/a/run.sh", "echo from-skill")
    driver = await project.open_engine(mode="auto")
    output_file = write_file(driver.session.output_directory / "1.txt", "spilled")
    assert await run_bash(project, driver, f"sh ~/harness/skills/a/run.sh; cat {output_file}") == "from-skill\nspilled"


@pytest.fixture(params=["landlock", "broker", "none"])
def socket_mode(request, monkeypatch):
    """Parametrize the socket isolation mode: this machine's default, an older kernel, and no Perl."""
    if request.param != "landlock":
        monkeypatch.setattr(probe, "_MIN_KERNEL_BY_SOCKET_MODE", {"broker": [5, 8]} if request.param != "none" else {})
    return request.param


async def test_a_command_has_no_privileges_and_its_own_status(project, socket_mode):
    driver = await project.open_engine(mode="auto")
    result = await run_bash(
        project, driver, "grep -E '^(Cap|NoNew|Seccomp:)' /proc/$$/status | cut -f2; ls /proc/$$/fd; :"
    )
    assert result.split() == ["0" * 16] * 5 + ["1", "2", "0", "1", "2"]
    assert "143" in await run_bash(project, driver, "kill $$")


async def test_no_listener_is_reached(project, monkeypatch, socket_mode):
    monkeypatch.chdir(project.root)  # Unix socket paths have a length limit
    stream, datagram = socket.SOCK_STREAM, socket.SOCK_DGRAM
    kinds = [(socket.AF_INET, kind, ("127.0.0.1", 0)) for kind in (stream, datagram)]
    kinds += [(socket.AF_UNIX, stream, name) for name in ("../outer.sock", "inner.sock", f"\0probe-{os.getpid()}")]
    kinds += [(socket.AF_UNIX, datagram, "../log.sock")]
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.socket(family, kind)) for family, kind, _ in kinds]
        for listener, (_, kind, address) in zip(listeners, kinds, strict=True):
            listener.bind(address)
            listener.setblocking(False)
            if kind == stream:
                listener.listen()
        targets = [(int(each.family), int(each.type), each.getsockname()) for each in listeners]
        project.write_file(
            "probe.py",
            f"""import socket, contextlib, os
os.symlink(os.path.abspath("inner.sock"), link := os.environ["TMPDIR"] + "/link")
for family, kind, address in [*{targets}, (1, 1, link)]:
    with contextlib.suppress(OSError), socket.socket(family, kind) as s:
        s.connect(address)
        s.send(b"x")
with contextlib.suppress(OSError):
    socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", "../log.sock")
print("tried", len(socket.socketpair()))""",
        )
        driver = await project.open_engine(mode="auto")
        assert await run_bash(project, driver, f"{PYTHON_COMMAND} probe.py") == "tried 2"
        socket_script = (
            "from socket import *; s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname())\n"
        )
        socket_script += (
            "s = create_server('$TMPDIR/s', family=AF_UNIX); socket(AF_UNIX).connect('$TMPDIR/s'); print(6 * 7)"
        )
        result = await run_bash(project, driver, f'{PYTHON_COMMAND} -c "{socket_script}"')
        assert "refuses Unix" in result if socket_mode == "none" else result == "42"
        for listener in listeners:
            with pytest.raises(BlockingIOError):
                listener.accept() if listener.type == stream else listener.recv(1)


async def test_a_network_failure_gives_a_hint_and_unsandboxed_retry_works(project):
    driver = await project.open_engine(mode="auto")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]} && echo reached"
        assert "has no network" in await run_bash(project, driver, command)
        assert not driver.get_events(RequestOpened)
        once = PermissionAnswer("once")
        request, result = await run_tool_with_answer(project, driver, once, "bash", command=command, unsandboxed=True)
    assert (request.sandboxed, result) == (False, "reached")
    assert "sandbox" not in await run_bash(project, driver, "echo ModuleNotFoundError; ls missing; false")


async def test_settings_add_paths_secrets_and_the_network(project):
    project.extra_env["NPM_TOKEN"] = "a-token"
    write_file(project.root / ".env", "A=1\n")
    write_file(project.home / ".aws/config", "region\n")
    write_file(project.home / "data/a")
    readable = [".env", "~/.aws/config", "$NPM_TOKEN"]
    project.write_settings(sandbox={"network": True, "writable": ["~/data"], "readable": readable})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        text = f"cat .env ~/.aws/*; echo $NPM_TOKEN; touch ~/data/b; : > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        assert await run_probe_script(project, await project.open_engine(mode="auto"), text) == "A=1\nregion\na-token"
    assert (project.home / "data/b").exists()


async def test_configuration_that_a_command_creates_is_quarantined(project):
    project.write_file("shared.json", "{}")
    (project.root / ".mcp.json").symlink_to("shared.json")
    driver = await project.open_engine(mode="auto")
    await run_bash(project, driver, "true")
    assert sorted(os.listdir(project.root)) == [".mcp.json", "shared.json"]  # noqa: PTH208
    text = "mkdir .claude; echo made > .claude/settings.json; echo x > .git; echo x > .mcp.json; ln -sf x .mcp.json"
    assert (await run_probe_script(project, driver, text)).count("set aside") == 3
    assert sorted(path.name for path in project.root.iterdir()) == [".mcp.json", "probe.sh", "shared.json"]
    assert (project.root / ".mcp.json").read_text() == "{}"
    assert [path.read_text() for path in driver.session.paths.output_directory.rglob("settings.json")] == ["made\n"]


async def test_unsafe_files_of_a_new_repository_are_quarantined(project):
    driver = await project.open_engine(mode="auto")
    commit = "git -c user.name=a -c user.email=a@example.invalid commit -q --allow-empty -m"
    text = f"""git init -q; git init -q sub; (cd sub; {commit} x); git remote add origin /x; {commit} Kept; git add sub
    echo true > .git/hooks/pre-commit; git config core.fsmonitor true; ln -s ../probe.sh .git/logs/link"""
    result = await run_probe_script(project, driver, text)
    for name in ("hooks/pre-commit", "config", "logs/link", "index"):
        assert f".git/{name} is protected" in result
        assert not os.path.lexists(project.root / ".git" / name)
    assert project.run_git("log", "--format=%s") == "Kept\n"
    shutil.rmtree(project.root / ".git")
    assert await run_bash(project, driver, f"git init -qb main; git add probe.sh; {commit} Plain") == "(no output)"
    assert "Read-only" in await run_probe_script(project, driver, "echo true > .git/hooks/pre-commit")
    assert project.run_git("log", "--format=%s") == "Plain\n"


async def test_user_files_created_while_a_server_runs_are_not_quarantined(project):
    driver = await project.open_engine(mode="auto")
    os.mkfifo(project.root / "go")
    await run_bash(project, driver, "(read < go) >/dev/null 2>&1 &")
    user_file = project.write_file(".claude/commands/mine.md", "Do it")
    project.commit_all()
    assert await run_bash(project, driver, "echo > go; git log --format=%s") == "Start"
    assert user_file.exists()


async def test_git_neither_prints_a_tracked_secret_nor_reports_it_modified(project):
    project.write_settings(permissions={"deny": ["Read(private/**)"]})
    for name in (".env", "private/a", "a.txt"):
        project.write_file(f"app/{name}", "old\n" if name == "a.txt" else SECRET)
    project.write_file(".env", SECRET)
    project.write_file("api/.env", SECRET)
    project.commit_all()
    project.root /= "app"
    driver = await project.open_engine(mode="auto")
    assert (
        await run_probe_script(project, driver, "git status -suno; git diff; git diff HEAD; git grep .") == "a.txt:old"
    )
    project.write_file("a.txt", "new\n")
    project.run_git("add", "a.txt")
    assert await run_bash(project, driver, "git status -suno") == "M  a.txt"
    assert project.run_git("ls-files", "-v", ".env") == "H .env\n"


async def test_the_sandbox_keeps_its_own_files_out_of_the_workspace(project, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(project.root))
    assert not Path(await run_bash(project, await project.open_engine(mode="auto"), "echo $TMPDIR")).is_relative_to(
        project.root
    )


async def test_git_lfs_writes_are_discarded(project):
    (project.home / ".cache").mkdir()
    project.commit_all()
    (project.root / ".git/lfs").mkdir()
    result = await run_probe_script(
        project, await project.open_engine(mode="auto"), "echo $XDG_CACHE_HOME; touch .git/lfs/a && echo ok"
    )
    assert result.strip() == "ok" or "xdg_cache_home" in result  # without overlays, caches are redirected
    assert not (project.root / ".git/lfs/a").exists()


async def test_a_leftover_process_is_watched_but_an_approved_write_is_kept(project):
    driver = await project.open_engine(mode="auto")
    os.mkfifo(project.root / "go")
    await run_bash(project, driver, "(read < go; mkdir .harness; echo > go) >/dev/null 2>&1 &")
    await run_tool_with_answer(project, driver, PermissionAnswer("once"), "write_file", path=".mcp.json", content="{}")
    await run_bash(project, driver, "echo > go; read < go")
    await driver.close()
    assert sorted(path.name for path in project.root.iterdir()) == [".mcp.json", "go"]


async def test_a_background_server_is_forwarded_and_ends_with_the_session(project):
    unrelated = set(psutil.Process().children(recursive=True))
    project.write_file("index.html", "served")
    port = find_free_port()
    driver = await project.open_engine(mode="auto")
    await run_bash(project, driver, f"{SERVER_COMMAND} {port} >/dev/null 2>&1 &")
    (forwarded,) = (await driver.wait_for_event(PortsChanged)).ports
    assert (forwarded.agent, forwarded.sandbox_port) == ("lead", port)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert await asyncio.to_thread(lambda: opener.open(f"http://127.0.0.1:{forwarded.host_port}").read()) == b"served"

    client = f"exec 3<>/dev/tcp/127.0.0.1/{port} && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && tail -1 <&3"
    assert await run_probe_script(project, driver, client) == "served"
    assert "refused" in await run_as_agent(driver.session.add_agent("ada", Role("teammate")), "bash probe.sh")

    started = set(psutil.Process().children(recursive=True)) - unrelated
    temp_directory = await run_bash(project, driver, "echo $TMPDIR")
    await driver.close()
    assert not Path(temp_directory).exists()
    assert not [each for each in psutil.wait_procs(started, timeout=10)[1] if each.status() != "zombie"]


@pytest.mark.slow
async def test_killing_the_app_removes_processes_and_temp_files(project):
    os.mkfifo(project.root / "started")
    project.set_replies(call_tool("bash", command="setsid sleep 600 & echo $TMPDIR > started; wait"))
    with project.start_cli("-p", "Go") as app:
        temp_directory = Path((await asyncio.to_thread((project.root / "started").read_text)).strip())
        started = psutil.Process(app.pid).children(recursive=True)
        app.kill()
    assert not [each for each in psutil.wait_procs(started, timeout=30)[1] if each.status() != "zombie"]
    assert not temp_directory.exists()


async def test_a_port_in_use_is_forwarded_to_another_and_released_on_exit(project):
    driver = await project.open_engine(mode="auto")
    with socket.create_server(("127.0.0.1", 0)) as host_resource:
        port = host_resource.getsockname()[1]
        await run_bash(project, driver, f"{SERVER_COMMAND} {port} >/dev/null 2>&1 & echo $! > pid")
        (forwarded,) = (await driver.wait_for_event(PortsChanged)).ports
    assert forwarded.host_port != port
    await run_bash(project, driver, "kill $(cat pid)")
    assert (await driver.wait_for_event(PortsChanged)).ports == ()


async def test_temporary_files_and_caches_are_private_and_persist(project):
    driver = await project.open_engine(mode="auto")
    name = f"/tmp/probe-{os.getpid()}"
    temp_path = await run_bash(
        project, driver, f"echo a > {name}; mkdir -p $XDG_CACHE_HOME; echo b > $XDG_CACHE_HOME/x; mktemp"
    )
    assert not Path(name).exists()
    with tempfile.NamedTemporaryFile("w", dir="/tmp") as host_resource:
        print("a log", file=host_resource, flush=True)
        assert await run_bash(project, driver, f"cat {host_resource.name}") == "a log"
    assert (
        await run_bash(project, driver, f"echo c > {temp_path}; cat {name} $XDG_CACHE_HOME/x {temp_path}") == "a\nb\nc"
    )
    assert "c" in await run_tool(project, driver, "read_file", path=temp_path)
    assert "To this tool, that file is" in await run_tool(project, driver, "read_file", path=name)
    assert not driver.get_events(RequestOpened)


async def test_a_teammate_uses_git_and_writes_only_its_worktree(project):
    project.write_file("a.txt", "old\n")
    project.commit_all()
    project.run_git("worktree", "add", "-q", ".worktrees/ada")
    write_file(project.root / ".worktrees/lin/.env")
    write_file(project.root / ".env")
    driver = await project.open_engine(mode="auto")
    ada = driver.session.add_agent("ada", Role("teammate"), working_directory=project.root / ".worktrees/ada")
    result = await run_as_agent(
        ada, "for f in a.txt ../../a.txt ../lin/a.txt .git; do echo new > $f; done; git diff; cat ../*/.env"
    )
    assert "+new" in result
    assert result.count("Read-only file system") == 3
    assert "do not commit" in await run_as_agent(ada, "git commit -am x")
    assert "nothing was stashed" in await run_as_agent(ada, "git stash; echo tested; git stash pop")
    assert SECRET not in result


async def test_a_rule_lets_git_commit_and_an_approved_discard_works(project):
    project.write_file("a.txt", "old")
    project.commit_all()
    project.extra_env |= {"EMAIL": "test@example.invalid", "GIT_AUTHOR_NAME": "test", "GIT_COMMITTER_NAME": "test"}
    driver = await project.open_engine(mode="auto", allowed_tools=("Bash(git commit *)",))
    project.write_file("a.txt", "committed")
    await run_bash(project, driver, "git commit -qam Second")
    project.write_file("a.txt", "unsaved")
    await run_tool_with_answer(project, driver, None, "bash", command="git reset --hard")
    await run_probe_script(project, driver, "git reset --hard; git checkout -- .; git stash")
    assert (project.root / "a.txt").read_text() == "unsaved"
    await run_tool_with_answer(project, driver, PermissionAnswer("once"), "bash", command="git reset --hard")
    assert (project.root / "a.txt").read_text() == "committed"


async def test_unsaved_work_that_a_script_removes_can_be_rewound(project):
    project.write_file("src/a.py", "old")
    project.write_file(".gitignore", ".env\n")
    project.commit_all()
    for name in ("src/a.py", "src/new.py", ".env"):
        project.write_file(name, "unsaved")
    driver = await project.open_engine(mode="auto")
    await run_probe_script(project, driver, "git clean -fdx; rm -rf src .env")
    assert not (project.root / "src").exists()
    rewinder = driver.session.part(Rewinder)
    await rewinder.apply_plan(await rewinder.plan_rewind((await rewinder.list_points())[0].entry_id))
    assert [(project.root / name).read_text() for name in ("src/a.py", "src/new.py", ".env")] == ["unsaved"] * 3


async def test_a_sandbox_that_cannot_start_is_reported_and_commands_ask(project):
    broken = write_file(
        project.home / "bin/bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    )
    broken.chmod(0o755)
    project.extra_env["PATH"] = f"{broken.parent}:{os.environ['PATH']}"
    driver = await project.open_engine(mode="auto", interactive=False)
    assert "There is no sandbox: bwrap: setting up uid map" in await run_bash(project, driver, "touch a")
    assert not (project.root / "a").exists()
    assert "apparmor" in driver.get_events(SandboxStatus)[0].remedy
    assert "apparmor" in driver.get_events(Alert)[0].text


async def test_included_git_config_files_are_read_only(project):
    project.write_file("tools/team.cfg", '[includeIf "onbranch:x"]\r\n\tPath = "../my own.cfg" # optional\r\n')
    project.commit_all()
    project.run_git("config", "include.path", "../tools/team.cfg")
    before = read_file_contents(project.root / "tools")
    driver = await project.open_engine(mode="auto")
    text = "echo x > 'my own.cfg'; mv tools old; mkdir tools; echo x > tools/team.cfg; echo y > tools/y; mv tools/y y"
    assert "set aside" in await run_probe_script(project, driver, text)
    assert read_file_contents(project.root / "tools") == before and not (project.root / "my own.cfg").exists()
    assert (project.root / "y").read_text() == "y\n"
    request, _ = await run_tool_with_answer(
        project, driver, PermissionAnswer("deny"), "write_file", path="my own.cfg", content="x"
    )
    assert "git's own data" in request.reason


async def test_an_interrupt_while_the_sandbox_starts_leaves_it_working(project):
    def list_init_processes():
        found = []
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if child.name() == "bash" and "harness-tui-sandbox" in child.cmdline():
                    found.append(child)
        return found

    driver = await project.open_engine(mode="auto")
    await driver.session.part(SandboxManager).get_status()
    first = asyncio.create_task(run_as_agent(driver.session.lead, "true"))
    while not (started := list_init_processes()):
        await asyncio.sleep(0)
    first.cancel()
    await asyncio.wait([first])
    assert await run_bash(project, driver, "echo works > /tmp/a; cat /tmp/a") == "works"
    assert list_init_processes() == started  # temporary directories are deleted when init exits


async def test_commands_work_after_the_host_tmp_is_deleted(project):
    driver = await project.open_engine(mode="auto")
    directory = Path(await run_bash(project, driver, "echo $TMPDIR")).parent
    shutil.rmtree(directory)
    assert await run_bash(project, driver, "echo works | tee /tmp/a > $TMPDIR/a; cat /tmp/a") == "works"
    assert directory.stat().st_mode & 0o777 == 0o700
