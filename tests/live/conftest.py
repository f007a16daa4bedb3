import os
import socket
import subprocess
import time
import urllib.request

import pytest

from tests.live.downloads import LIVE_TESTS_DIRECTORY, find_llama_program, get_model_file

CONTEXT_WINDOW = 2048


@pytest.fixture(scope="session")
def llama_url(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        find_llama_program("llama-server"),
        "-m",
        get_model_file(),
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--offline",
    ]
    command += [
        "-c",
        CONTEXT_WINDOW,
        "-np",
        1,
        "--temp",
        0,
        "--jinja",
        "--chat-template-file",
        LIVE_TESTS_DIRECTORY / "tools.jinja",
    ]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with log.open("w") as out:
        env = {"PATH": os.environ["PATH"], "HOME": str(log.parent)}
        server = subprocess.Popen(list(map(str, command)), stdout=out, stderr=out, env=env)
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while server.poll() is None:
            try:
                direct.open(f"http://127.0.0.1:{port}/health").close()
                break
            except OSError:
                time.sleep(0.2)
        assert server.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


@pytest.fixture
def llama(project, api, llama_url):
    """The project, with the real model in place of the scripted one."""
    project.extra_env |= {
        "anthropic": {"ANTHROPIC_BASE_URL": llama_url, "MODEL": "smollm2"},
        "responses": {"OPENAI_BASE_URL": f"{llama_url}/v1", "MODEL": "openai:smollm2"},
        "chat": {"BASE_URL": f"{llama_url}/v1", "MODEL": "smollm2"},
    }[api]
    return project
