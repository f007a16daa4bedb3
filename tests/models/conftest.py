import pytest

from harness_tui.core.models import retries
from tests.models import request_validation
from tests.models.conversation_fixture import ConversationFixture


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retries, "INITIAL_BACKOFF_SECONDS", 0.002)


@pytest.fixture
async def project(project):
    yield project
    assert not [
        violation for request in project.server.requests for violation in request_validation.find_violations(request)
    ]


@pytest.fixture
async def conversation(project):
    talk = ConversationFixture(project)
    yield talk
    await talk.close()
