import asyncio
import sys
from pathlib import Path

from harness_tui.core.diagnostics.reporter import DiagnosticsReporter
from harness_tui.core.host.diagnostics import AnalysisScope
from harness_tui.core.host.files import FileTarget
from harness_tui.core.settings.language_servers import LanguageServerSettings
from tests.support.project import call_tool

TIMEOUT_SECONDS = 60
FAKE_SERVER = Path(__file__).with_name("fake_server.py")


def describe_fake_server(mode="pull"):
    return {"command": [sys.executable, "-I", "-S", str(FAKE_SERVER), mode], "extensions": ["fake"]}


def edit_file(path, old_text, new_text):
    return call_tool("edit_file", path=path, old_text=old_text, new_text=new_text)


async def open_waiting_engine(project, **options):
    """Return an engine whose edits wait for the server, so that a loaded machine makes no error late."""
    driver = await project.open_engine(**options)
    driver.session.part(DiagnosticsReporter).server_timeout_seconds = TIMEOUT_SECONDS
    return driver


class Editor:
    """Changes files as an agent does, and calls the host's operations directly."""

    def __init__(self, session, mode=None, directory=None, agent_name="lead"):
        servers = {"fake": LanguageServerSettings(**describe_fake_server(mode))} if mode else {}
        self.scope = AnalysisScope(agent_name, directory or session.paths.workspace, servers)
        self.operations = session.host.diagnostics

    def get_target(self, name):
        path = self.scope.working_directory / name
        return FileTarget(name, path, path.resolve())

    async def write_file(self, name, text, timeout=TIMEOUT_SECONDS):
        """Return the report of the change."""
        await self.operations.record_baseline(self.scope, target := self.get_target(name))
        target.path.write_bytes(text.encode())
        return await self.operations.check_change(self.scope.agent_name, timeout)

    async def wait_for_late_errors(self):
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while not (report := await self.operations.take_late_errors(self.scope.agent_name, 1)).errors:
                assert report.is_pending, report
                await asyncio.sleep(0.01)
        return report

    async def find_symbol(self, name, path=".", references=False):
        locations = await self.operations.find_symbol(self.scope, name, self.get_target(path), references)
        return sorted((each.path.name, each.line) for each in locations)


def list_positions(report):
    assert not report.warnings
    return [(error.path.name, error.line) for error in report.errors]
