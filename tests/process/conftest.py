import os

import pytest

from harness_tui.process import sockets
from harness_tui.process.termination import stop_process


@pytest.fixture(autouse=True)
def stop_remaining_processes(project, monkeypatch):
    """Point this process at the project's sockets, and afterwards stop whatever still listens on one."""
    monkeypatch.setenv("HARNESS_HOME", project.env["HARNESS_HOME"])
    yield
    for channel in filter(None, map(sockets.connect, sockets.list_sockets(""))):
        pid = channel.get_peer_ids()[0]
        channel.close()
        if pid != os.getpid():
            stop_process(pid)
