"""Two scripted providers: `first`, which fails on demand, and its fallback `second`."""

import time
from contextlib import contextmanager
from types import SimpleNamespace

from harness_tui.core.events import Notice
from harness_tui.core.models import outages
from tests.support.model_server import Failure, ModelServer

NO_CREDIT = Failure(400, "Your credit balance is too low to access the API.", "invalid_request_error")
TWO_HOUR_LIMIT = Failure(429, "Usage is exhausted", "rate_limit_error", {"retry-after": "7200"})
MODEL_IDS = {"anthropic": "claude-sonnet-5-6", "responses": "gpt-6-sol", "chat": "some-local-model"}


class ProviderPair:
    """Both servers answer with the project's scripts. `first_failure` and `second_failure` replace their replies."""

    def __init__(self, project, second_server):
        self.project, self.first_server, self.second_server = project, project.server, second_server
        self.first_failure = self.second_failure = None
        self.first_server.script = lambda request: self.first_failure or project.handle_request(request)
        self.second_server.script = lambda request: self.second_failure or project.handle_request(request)

    def configure(self, first_api="anthropic", second_api="responses", **settings):
        self.project.api = None
        self.first, self.second = f"first:{MODEL_IDS[first_api]}", f"second:{MODEL_IDS[second_api]}"
        providers = {
            "first": {"api": first_api, "base_url": f"{self.first_server.url}/v1"},
            "second": {"api": second_api, "base_url": f"{self.second_server.url}/v1"},
        }
        defaults = {"model": self.first, "fallback_model": self.second, "memory": {"extract": False}}
        self.project.write_settings(**(defaults | settings), providers=providers)
        return self

    def fail_after(self, reply, failure):
        """Return a scripted `reply`, after which the first provider answers with `failure`; None restores it."""

        def set_failure(request):
            self.first_failure = failure
            return reply

        return set_failure


@contextmanager
def open_provider_pair(project):
    with ModelServer(None) as second_server:
        yield ProviderPair(project, second_server)
    assert not second_server.violations


def advance_outage_clock(monkeypatch, seconds):
    monkeypatch.setattr(outages, "time", SimpleNamespace(time=lambda: time.time() + seconds))


def list_notices(driver, name="lead"):
    return [entry.text for _, entry in driver.engine.read_history(name) if isinstance(entry, Notice)]
