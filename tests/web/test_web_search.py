import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.models.exchange import WebSource
from harness_tui.core.safety.requests import PermissionAnswer, PermissionRequest
from harness_tui.core.web.search_endpoint import build_url, parse_results
from tests.support.errors import raises_code
from tests.support.hosted_search import HostedSearch
from tests.support.model_server import Failure, Reply
from tests.support.project import KEY, call_tool

SEARCH_PATH = "/search?format=json&q=rust+async"
SEARXNG_RESPONSE = {
    "results": [
        {"url": "https://a.example/x", "title": "Vec<T>\x1b[2J\nguide", "content": "Use <b> &amp; more"},
        {"url": "javascript:alert(1)", "title": "Not a page"},
    ]
}


def search(query="rust async"):
    return call_tool("web_search", query=query)


def configure_endpoint(project, **settings):
    project.server.pages[SEARCH_PATH] = SEARXNG_RESPONSE
    project.write_settings(**{"web": {"search": project.server.url}} | settings)


def get_search_cost(driver):
    usage = driver.session.usage_tracker.totals_by_key
    return sum(totals.cost for key, totals in usage.items() if key.purpose == "search")


@pytest.mark.parametrize(
    ("model", "setting", "is_offered"),
    [
        ("anthropic:claude-sonnet-5-6", "", True),
        ("openai:gpt-6-sol", "", True),
        ("anthropic:claude-sonnet-5-6", False, False),
        ("gateway:claude-sonnet-5-6", "", False),
        ("gateway:claude-sonnet-5-6", "provider", True),
        ("local:qwen", "provider", False),
        ("local:qwen", "https://search.example", True),
    ],
)
async def test_it_is_supported_only_where_it_can_be_served(project, model, setting, is_offered):
    project.api, project.extra_env = None, {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY, "MODEL": model}
    project.extra_env["HTTPS_PROXY"] = project.server.url  # no request is made, and none could leave
    providers = {
        "gateway": {"base_url": project.server.url, "api": "anthropic"},
        "local": {"base_url": project.server.url},
    }
    project.write_settings(web={"search": setting}, providers=providers)
    session = (await project.open_engine()).session
    assert session.tools["web_search"].is_supported(session.lead) == is_offered


async def test_the_tool_list_follows_the_model(project):
    project.write_settings(web={"search": "provider"}, providers={"local": {"base_url": f"{project.server.url}/v1"}})
    driver = await project.open_engine()
    for spec in ("local:qwen", "anthropic:claude-sonnet-5-6", "local:qwen"):
        driver.session.lead.set_model(spec)
        await driver.run_turn()
    assert ["web_search" in request.tools for request in project.requests] == [False, True, False]


@pytest.mark.parametrize("api_name", ["anthropic", "responses"])
async def test_a_hosted_search_gives_sources_and_is_billed(project, api_name):
    project.api = api_name
    project.write_settings(web={"search": "provider"}, memory={"extract": False})
    replies = [
        Reply("Use tokio.", search=HostedSearch({"https://a.example": "A", "https://b.example": "B"})),
        Reply("From memory.", search=HostedSearch(error_code="too_many_requests")),
        Reply("From memory."),
    ]
    project.side_script = lambda request: replies.pop(0)
    project.set_replies(search(), search("b"), search("c"))
    driver = await project.open_engine()
    await driver.run_turn("A private request")
    assert project.results[0].startswith("Use tokio.\n\nSources:\n1. B\n   https://b.example")
    assert "https://a.example" in project.results[0]
    assert project.error_codes == ["", "unavailable", "unavailable"]
    assert "From memory" not in str(project.results)
    assert 0.01 < get_search_cost(driver) < 0.02
    search_request = next(each for each in project.server.requests if each not in project.requests)
    assert search_request.user_text == "rust async"


async def test_endpoint_results_stay_text_and_failures_are_reported(project):
    configure_endpoint(project, web={"search": {"url": project.server.url, "price": 0.005}})
    project.server.pages["/search?format=json&q=moved"] = Failure(302, headers={"location": SEARCH_PATH})
    project.set_replies(search(" rust\nasync"), search("moved"), search(" "), search("x" * 401))
    driver = await project.open_engine()
    await driver.run_turn()
    assert project.results[0] == "1. Vec<T> guide\n   https://a.example/x\n   Use <b> &amp; more"
    assert project.error_codes == ["", "unavailable", "invalid_argument", "limit_exceeded"]
    assert get_search_cost(driver) == 0.005


@pytest.mark.parametrize(
    ("rule", "is_omitted"),
    [("WebFetch(domain:A.example)", True), ("WebFetch(https://a.example/*)", True), ("WebFetch", False)],
)
async def test_a_site_under_a_deny_rule_is_omitted(project, rule, is_omitted):
    configure_endpoint(project, permissions={"deny": [rule]})
    project.set_replies(search())
    await (await project.open_engine()).run_turn()
    assert ("a.example" not in project.results[0]) == is_omitted


async def test_a_hosted_answer_from_a_denied_site_is_omitted(project):
    permissions = {"deny": ["WebFetch(domain:a.example)"]}
    project.write_settings(web={"search": "provider"}, memory={"extract": False}, permissions=permissions)
    sources = HostedSearch({"https://a.example": "A", "https://b.example": "B"})
    project.side_script = lambda request: Reply("Denied text.", search=sources)
    project.set_replies(search())
    await (await project.open_engine()).run_turn()
    assert project.results[0].startswith("1. B\n   https://b.example\n")
    assert project.results[0].endswith("\n[Omitted 1 source under a WebFetch deny rule.]")


async def test_no_credential_is_sent_in_a_query(project):
    password, search_key = "Zr8qLm2Xv9Tk4Wp7", "search-key-0123456789"
    project.extra_env = {"DB_PASSWORD": password, "SEARCH_ID": search_key}
    configure_endpoint(project, web={"search": {"url": project.server.url, "api_key_env": "SEARCH_ID"}})
    secrets = (KEY, password, search_key, "ghp_" + "a1B2c3D4e5F6" * 3, KEY.replace("-", "%2D"))
    project.set_replies(*(search(f"error {secret}") for secret in secrets))
    await (await project.open_engine()).run_turn()
    assert project.error_codes == ["credential"] * len(secrets)
    assert not [path for path in project.server.visits if "search" in path]


@pytest.mark.parametrize(
    ("mode", "permissions", "is_sent"),
    [
        ("auto", {}, False),
        ("auto", {"allow": ["WebFetch"]}, False),
        ("auto", {"allow": ["WebSearch"]}, True),
        ("plan", {"allow": ["WebSearch"]}, True),
        ("bypass", {"deny": ["WebSearch"]}, False),
        ("bypass", {"deny": ["WebSearch(query:*rust*)"]}, False),
    ],
)
async def test_claude_codes_rules_apply(project, mode, permissions, is_sent):
    configure_endpoint(project)
    (project.home / ".claude").mkdir()
    (project.home / ".claude/settings.json").write_text(json.dumps({"permissions": permissions}))
    project.set_replies(search())
    await (await project.open_engine(mode=mode, interactive=False)).run_turn()
    assert (SEARCH_PATH in project.server.visits) == is_sent


async def test_the_prompt_shows_the_query_and_always_is_remembered(project):
    configure_endpoint(project)
    project.set_replies(search(), search())
    driver = await project.open_engine(mode="auto")
    driver.engine.send("Go")
    await driver.answer_request(PermissionAnswer("always"))
    await driver.wait_until_idle()
    (request,) = (
        event.request for event in driver.events if isinstance(getattr(event, "request", 0), PermissionRequest)
    )
    assert (request.action, request.subject) == ("search", "rust async")
    assert project.server.visits.count(SEARCH_PATH) == 2


def test_a_repositorys_endpoint_needs_trust(project):
    project.write_file(".harness/settings.yaml", "web: {search: 'https://search.example'}")
    assert project.load_config().settings.web.search_endpoint is None
    assert project.load_config().grant_trust().settings.web.search_endpoint.host == "search.example"


@pytest.mark.parametrize("setting", ["searx.example", "https://{query}.example", {"uri": "https://a.example"}])
def test_an_invalid_setting_is_refused(project, setting):
    project.write_settings(web={"search": setting})
    with pytest.raises(SettingsError):
        project.load_config()


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("https://s.example/", "https://s.example/search?format=json&q=a+%26%23"),
        ("https://s.example/x?language=de&q=old", "https://s.example/x?format=json&language=de&q=a+%26%23"),
        ("https://api.search.brave.com/res/v1/web/search", "https://api.search.brave.com/res/v1/web/search?q=a+%26%23"),
        ("https://s.example/x?text={query}", "https://s.example/x?text=a%20%26%23"),
    ],
)
def test_the_query_is_encoded_into_the_url(template, expected):
    assert build_url(template, "a &#") == expected


def test_braves_markup_is_removed():
    result = {"url": "https://a.example", "title": "A", "description": "<strong>Vec</strong>&lt;T&gt;"}
    body = json.dumps({"type": "search", "web": {"results": [result, result, None]}}).encode()
    assert parse_results(body, "host") == [WebSource("https://a.example", "A", "Vec<T>")]
    assert parse_results(b'\xef\xbb\xbf{"type": "search"}', "host") == []


@pytest.mark.parametrize("body", [b"<html>", b"[]", b"{}", b'{"results": [], "unresponsive_engines": [["a", "b"]]}'])
def test_a_failure_is_not_reported_as_no_results(body):
    with raises_code("unavailable"):
        parse_results(body, "host")


JSON_KEYS = st.sampled_from(["web", "results", "url", "title", "content", "type"])
JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3), lambda inner: st.lists(inner) | st.dictionaries(JSON_KEYS, inner)
)


@given(JSON_VALUES)
def test_any_json_gives_results_or_an_error(value):
    try:
        sources = parse_results(json.dumps(value).encode(), "host")
    except HarnessError:
        return
    assert all(isinstance(text, str) for source in sources for text in (source.url, source.title, source.snippet))
