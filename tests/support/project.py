"""A scratch project with a scripted model, used through the engine or the installed command."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import yaml

from harness_tui.core.engine import Engine
from harness_tui.core.events import EntryAppended, RequestOpened
from harness_tui.core.models.messages import ToolResult
from harness_tui.core.settings.config import Config, Flags
from tests.support.fork_server import ForkedProcess, can_fork
from tests.support.model_server import Call, Reply

COMMAND = str(Path(sys.executable).with_name("harness-tui"))
KEY = "dummy-key-for-the-scripted-server"
APIS = ("anthropic", "responses", "chat")


def call_tool(tool, /, **args):
    """Return a reply that calls `tool` with `args`."""
    return Reply(calls=[Call(tool, args)])


def script_replies(*replies):
    """Return a script that sends `replies`, then "Done.". A reply may be a string or a function of the request."""
    queue = list(replies)

    def script(request):
        reply = queue.pop(0) if queue else "Done."
        reply = reply(request) if callable(reply) else reply
        return Reply(reply) if isinstance(reply, str) else reply

    return script


class Project:
    def __init__(self, directory, server, use_fork_server=False):
        self.root, self.home, self.server = directory / "project", directory / "home", server
        self.root.mkdir()
        self.home.mkdir()
        self.script = script_replies()  # answers the requests whose purpose is `turn`
        self.side_script = lambda request: Reply("")  # answers the others
        self.api = "anthropic"
        self.extra_env = {}
        self.engines = []
        self.use_fork_server = use_fork_server  # off for whatever depends on start-up, such as benchmarks

    def handle_request(self, request):
        return (self.script if request.headers.get("x-harness-purpose") == "turn" else self.side_script)(request)

    def set_replies(self, *replies):
        self.script = script_replies(*replies)

    @property
    def requests(self):
        """The requests of agents' turns."""
        return [r for r in self.server.requests if r.headers.get("x-harness-purpose") == "turn"]

    @property
    def results(self):
        """The tool results in the latest request, oldest first."""
        return list(self.requests[-1].results.values())

    @property
    def error_codes(self):
        """The `error_code` of each of `results`, which must come from `open_engine`."""
        entries = [event.entry for driver in self.engines for event in driver.get_events(EntryAppended)]
        codes_by_call_id = {entry.call_id: entry.error_code for entry in entries if isinstance(entry, ToolResult)}
        return [codes_by_call_id[call_id] for call_id in self.requests[-1].results]

    @property
    def env(self):
        url = self.server.url
        model = {
            "anthropic": {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url, "MODEL": "claude-sonnet-5-6"},
            "responses": {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{url}/v1", "MODEL": "openai:gpt-6-sol"},
            "chat": {"API_KEY": KEY, "BASE_URL": f"{url}/v1", "MODEL": "some-local-model"},
            None: {},
        }[self.api]
        base = {"HOME": str(self.home), "HARNESS_HOME": str(self.home / "harness"), "PATH": os.environ["PATH"]}
        terminal = {"LANG": "C.UTF-8", "TERM": "xterm-256color", "COLORTERM": "truecolor"}
        return base | terminal | model | self.extra_env

    def write_file(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def write_settings(self, **settings):
        """Write the user's settings.yaml."""
        (self.home / "harness").mkdir(exist_ok=True)
        (self.home / "harness/settings.yaml").write_text(yaml.safe_dump(settings))

    def run_git(self, *args):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *args]
        return subprocess.run(command, cwd=self.root, env=self.env, check=True, capture_output=True, text=True).stdout

    def run_store_git(self, *args):
        """Run git on the private store of task worktrees."""
        return self.run_git(f"--git-dir={self.load_config().paths.git_store}", *args)

    def commit_all(self):
        """Make the project a git repository, and commit all its files."""
        self.run_git("init", "-qb", "main")
        self.run_git("add", "-A")
        self.run_git("commit", "-qm", "Start", "--allow-empty")

    def load_config(self, **flags):
        return Config.load(self.root, self.env, Flags(**flags))

    async def open_engine(self, resume="", mode="bypass", trust=False, extras=(), **flags):
        """Return the driver of a running engine, which is closed when the test ends."""
        config = self.load_config(permission_mode=mode, trust=trust, **flags)
        driver = EngineDriver(config.grant_trust() if trust else config, extras)
        self.engines.append(driver)
        await driver.engine.open(resume)
        return driver

    def run_cli(self, *args, stdin="", timeout=90):
        """Run the command with the text `stdin` as its input, and return its `CompletedProcess`."""
        return self.run_script(COMMAND, *args, stdin=stdin, timeout=timeout)

    def run_script(self, *argv, stdin="", timeout=90):
        """Run the Python script `argv[0]` in the project, and return its `CompletedProcess`."""
        with self._start_script(argv, subprocess.PIPE) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout)
            finally:
                process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def start_cli(self, *args):
        """Start the command and return its `Popen`, with text pipes for stdout and stderr."""
        return self._start_script((COMMAND, *args), subprocess.DEVNULL)

    def _start_script(self, argv, stdin):
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"cwd": self.root, "env": self.env, "text": True, **pipes}
        if self.should_fork:
            return ForkedProcess(argv, **options)
        return subprocess.Popen(argv if argv[0] == COMMAND else (sys.executable, *argv), **options)

    @property
    def should_fork(self):
        """Whether the command starts from the fork server instead of the installed executable."""
        return self.use_fork_server and can_fork(self.env)


class EngineDriver:
    """An engine and the events that it has emitted."""

    def __init__(self, config, extras):
        self.events, self._event_received, self._consumed_indexes, self._closed = [], asyncio.Event(), set(), False
        self.engine = Engine(config, self._record_event, extras)

    def _record_event(self, event):
        self.events.append(event)
        self._event_received.set()

    @property
    def session(self):
        return self.engine.session

    def get_events(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]

    async def wait_for_event(self, event_type, predicate=lambda event: True, timeout=60):
        """Return the first event of `event_type` that satisfies `predicate` and was not returned before."""
        async with asyncio.timeout(timeout):
            while True:
                for index, event in enumerate(self.events):
                    if index not in self._consumed_indexes and isinstance(event, event_type) and predicate(event):
                        self._consumed_indexes.add(index)
                        return event
                self._event_received.clear()
                await self._event_received.wait()

    async def run_turn(self, text="Go"):
        """Send `text`, wait until all agents are idle, and return the result of the lead's turn."""
        self.engine.send(text)
        return await self.wait_until_idle()

    async def wait_until_idle(self):
        async with asyncio.timeout(90):
            await self.session.settled()
        return self.session.lead.last_turn

    async def answer_request(self, answer):
        """Answer the next request, and return it."""
        opened = await self.wait_for_event(RequestOpened)
        self.engine.answer(opened.id, answer)
        return opened.request

    async def close(self):
        if not self._closed:
            self._closed = True
            await self.engine.close()
