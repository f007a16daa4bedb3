"""The address and the context window, as users type them in the set-up screen."""

import pytest
import yaml

from harness_tui.core.errors import SettingsError
from harness_tui.core.models.provider_setup import complete_address, parse_context_window
from harness_tui.core.models.providers import validate_url
from tests.support.app import open_app


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("localhost:8000", "http://localhost:8000/v1"),
        (" 127.0.0.1:8000/v1/ ", "http://127.0.0.1:8000/v1"),
        ("[::1]:8000/api", "http://[::1]:8000/api"),
        ("192.168.1.20:1234", "http://192.168.1.20:1234/v1"),
        ("GPU-box:8000/v1/chat/completions", "http://GPU-box:8000/v1"),
        ("studio.local:443", "https://studio.local:443/v1"),
        ("api.example.com", "https://api.example.com/v1"),
        ("localhost.example.com:8000/v1", "https://localhost.example.com:8000/v1"),
        ("8.8.8.8:8000", "https://8.8.8.8:8000/v1"),
        ("http://example.com", "http://example.com"),
    ],
)
def test_only_a_private_address_gets_http(text, expected):
    assert validate_url(complete_address(text), "chat", "That") == expected


@pytest.mark.parametrize("text", ["", "ftp://a.com", "http:/a.com", "https://", "my server", "a:port", "[::1", "/v1"])
def test_an_invalid_address_stays_invalid(text):
    with pytest.raises(SettingsError):
        validate_url(complete_address(text), "chat", "That")


def test_context_windows():
    expected = {"32768": 32768, "32,768 tokens": 32768, "128K": 128_000, "1.5m": 1_500_000, "8 192": 8192}
    assert {text: parse_context_window(text) for text in expected} == expected
    for text in ("32", "-4096", "large", "1e5", "1,5m", "9" * 5000):
        with pytest.raises(SettingsError):
            parse_context_window(text)


@pytest.mark.slow
async def test_an_unknown_context_window_is_asked_for_and_saved(project):
    project.api = None
    port = project.server.server_port
    async with open_app(project, size=(80, 24), wait=False) as ui:
        await ui.wait_for_text("where does your model run")
        await ui.submit("another")
        await ui.wait_for_text("Address")
        await ui.submit(f"127.0.0.1:{port}")
        await ui.press("enter")
        await ui.wait_for_text("lists no models")
        await ui.submit("typed-one")
        await ui.wait_for_text("Context window, in tokens")
        await ui.submit("48")
        await ui.wait_for_text("must be from")
        await ui.submit("k")
        await ui.wait_until(ui.app.session_ready.is_set)
        assert await ui.call_engine(lambda engine: engine.session.lead.model.window) == 48_000
    saved = yaml.safe_load((project.home / "harness/settings.yaml").read_text())
    assert saved["providers"][f"local_{port}"]["base_url"] == f"http://127.0.0.1:{port}/v1"
