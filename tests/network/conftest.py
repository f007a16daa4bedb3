import socket

import pytest

from harness_tui.core.safety.sandbox.proxy import dialer
from tests.network.registries import run_registries
from tests.network.servers import FileServer, run_server
from tests.safety.support import require_sandbox
from tests.support.requirements import require_program


@pytest.fixture
def file_server():
    require_sandbox()
    with run_server(FileServer()) as server:
        yield server


class ScriptedResolver:
    def __init__(self):
        self.addresses_by_name, self.queries = {}, []

    async def resolve_host(self, host):
        self.queries.append(host)
        if host not in self.addresses_by_name:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return self.addresses_by_name[host]


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    """Replace DNS, so that no test sends a query."""
    scripted_resolver = ScriptedResolver()
    monkeypatch.setattr(dialer, "resolve_host", scripted_resolver.resolve_host)
    return scripted_resolver


@pytest.fixture
def registries(project, tmp_path):
    require_sandbox()
    require_program("openssl")
    with run_registries(tmp_path / "certificates") as running_registries:
        running_registries.configure_project(project)
        yield running_registries
