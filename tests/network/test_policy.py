"""The decision on a connection, without any socket."""

import asyncio
import json
import pickle
import random
import subprocess
from functools import partial
from urllib.parse import urlsplit

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.events import RequestClosed, RequestOpened
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.network import ConnectionRequest
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.authorization.network_authorizer import MAX_OPEN_PROMPTS, NetworkAuthorizer
from harness_tui.core.safety.permissions.audit_store import list_recent_decisions
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.requests import PermissionAnswer
from harness_tui.core.safety.sandbox.download_hosts import RegistryHosts
from harness_tui.core.settings.domains import canonicalize_host, parse_domain_pattern, split_authority
from tests.instructions.support import write_home_file
from tests.network.support import provide_program
from tests.safety.support import decide_command, require_sandbox

PUBLIC_ADDRESS = "93.184.215.14"


async def open_authorizer(project, **options):
    """Return the driver, and a function that starts the authorisation of `host:port` and its addresses."""
    driver = await project.open_engine(mode="auto", **options)
    session = driver.session
    registries = RegistryHosts(session.part(Executor), project.home)
    authorizer = NetworkAuthorizer(
        session, session.part(PermissionRuleSet), session.part(PermissionAuthorizer), registries
    )

    def authorize(authority, *addresses, command="npm install", **fields):
        host, port = split_authority(authority)
        request = ConnectionRequest("lead", command, canonicalize_host(host), port or 443, addresses, **fields)
        return asyncio.ensure_future(authorizer.authorize_connection(pickle.loads(pickle.dumps(request))))

    return driver, authorize


async def list_allowed(authorize, *authorities):
    return [each for each in authorities if not (await authorize(each)).denial_reason]


@pytest.mark.parametrize(
    ("entry", "host", "port"),
    [
        (" Example.org. ", "example.org", None),
        ("https://example.org/", "example.org", None),
        ("*.Example.com:8443", "*.example.com", 8443),
        ("bücher.example", "xn--bcher-kva.example", None),
        ("0x7f.2:80", "127.0.0.2", 80),
        ("[::ffff:10.0.0.1]:80", "10.0.0.1", 80),
        ("FD00:0::1", "fd00::1", None),
    ],
)
def test_an_entry_has_one_canonical_form(entry, host, port):
    pattern = parse_domain_pattern(entry)
    assert (pattern.host, pattern.port) == (host, port)


@pytest.mark.parametrize(
    "entry", ["", "a.test/path", "a.test:0", "a.test:x", "a.*.test", "a b", "me@a.test", "1.2.3.999"]
)
def test_an_invalid_entry_is_an_error_that_names_it(project, entry):
    project.write_settings(sandbox={"denied_domains": [entry]})
    with pytest.raises(SettingsError) as caught:
        project.load_config()
    assert repr(entry) in str(caught.value)


def test_canonical_hosts_are_stable_and_printable():
    generator = random.Random(17)
    for _ in range(5000):
        text = "".join(generator.choices("aF0x19.:-_%[]/@ \nß。１", k=generator.randint(0, 8)))
        try:
            host = canonicalize_host(text)
        except ValueError:
            continue
        assert canonicalize_host(host) == host
        assert set(host) <= set("abcdefghijklmnopqrstuvwxyz0123456789.:-_")


async def test_settings_and_fetch_rules_decide(project):
    allowed_domains = ["a.test", "*.b.test", "c.test:8443", "10.0.0.1", "d.test", "e.test"]
    project.write_settings(
        sandbox={"allowed_domains": allowed_domains, "denied_domains": "no.b.test"},
        permissions={
            "deny": ["WebFetch(domain:d.test)", "WebFetch"],
            "ask": ["WebFetch(domain:e.test)"],
            "allow": ["WebFetch(domain:docs.test)", "Bash(npm install)"],
        },
    )
    _, authorize = await open_authorizer(project, interactive=False)
    allowed = ["a.test", "A.test.:22", "x.y.b.test", "c.test:8443", "10.0.0.1:5432", "0xa.1"]
    denied = ["x.a.test", "xa.test", "b.test", "xb.test", "NO.b.test.", "c.test", "10.0.0.2", "d.test", "e.test"]
    assert await list_allowed(authorize, *allowed, *denied, "docs.test") == allowed
    assert "sandbox.allowed_domains" in (await authorize("docs.test")).denial_reason
    assert "sandbox.denied_domains" in (await authorize("no.b.test")).denial_reason


async def test_a_private_address_needs_its_own_approval(project):
    project.write_settings(sandbox={"allowed_domains": ["*", "10.0.0.1:443"], "denied_domains": ["1.2.3.4"]})
    _, authorize = await open_authorizer(project, interactive=False)
    private = ["127.0.0.2", "localhost", "192.168.0.7", "169.254.0.7", "[fe80::7]", "[::ffff:127.0.0.2]", "10.0.0.1:22"]
    assert await list_allowed(authorize, *private, "a.test", PUBLIC_ADDRESS) == ["a.test", PUBLIC_ADDRESS]
    assert (await authorize("a.test", "10.0.0.2", "1.2.3.4", PUBLIC_ADDRESS)).addresses == (PUBLIC_ADDRESS,)
    assert (await authorize("a.test", "10.0.0.2", "10.0.0.1")).addresses == ("10.0.0.1",)
    verdict = await authorize("a.test", "fd00::2", "10.0.0.2")
    assert not verdict.addresses
    assert "10.0.0.2:443" in verdict.denial_reason


async def test_a_repository_denies_without_trust_and_allows_only_with_it(project):
    project.write_settings(sandbox={"allowed_domains": ["*.user.test"]})
    project.write_file(".harness/settings.yaml", "sandbox: {allowed_domains: [a.test], denied_domains: [x.user.test]}")
    network = {"allowedDomains": ["b.test", "not a host"], "deniedDomains": ["y.user.test"]}
    project.write_file(".claude/settings.json", json.dumps({"sandbox": {"network": network}}))
    assert [item.value for item in project.load_config().untrusted_items] == ["b.test", "a.test"]
    hosts = ("a.test", "b.test", "x.user.test", "y.user.test", "z.user.test")
    for trust, expected in ((False, ["z.user.test"]), (True, ["a.test", "b.test", "z.user.test"])):
        _, authorize = await open_authorizer(project, interactive=False, trust=trust)
        assert await list_allowed(authorize, *hosts) == expected


async def test_a_denied_domain_keeps_an_open_network_behind_the_proxy(project):
    project.write_settings(sandbox={"network": True})
    project.write_file(".harness/settings.yaml", "sandbox: {denied_domains: [a.test]}")
    driver, authorize = await open_authorizer(project)
    assert not driver.session.settings.sandbox.network
    assert await list_allowed(authorize, "a.test", "b.test") == ["b.test"]


async def test_a_strict_allowlist_never_asks(project):
    network = {"allowedDomains": ["a.test"], "strictAllowlist": True}
    (project.home / ".claude").mkdir()
    (project.home / ".claude/settings.json").write_text(json.dumps({"sandbox": {"network": network}}))
    _, authorize = await open_authorizer(project)
    assert await list_allowed(authorize, "a.test", "b.test") == ["a.test"]


async def test_each_answer_covers_all_connections_for_its_duration(project):
    driver, authorize = await open_authorizer(project)
    for choice in ("once", "always", "deny"):
        verdicts = [authorize(f"{choice}.test", command=f"command {index}") for index in range(3)]
        opened = await driver.wait_for_event(RequestOpened, lambda event, name=choice: name in event.request.subject)
        driver.engine.answer(opened.id, PermissionAnswer(choice))
        request = opened.request
        assert (request.action, request.subject, request.detail) == ("connect", f"{choice}.test", "command 0")
        assert {bool(each.denial_reason) for each in await asyncio.gather(*verdicts)} == {choice == "deny"}
    hosts = ("once.test", "always.test", "deny.test")
    assert await list_allowed(authorize, *hosts, *hosts) == ["once.test", "always.test"] * 2
    assert len({event.id for event in driver.get_events(RequestOpened)}) == 3
    assert project.load_config().settings.sandbox.allowed_domains == ("always.test",)
    records = [each for each in list_recent_decisions(driver.session) if "npm install" in each.reason]
    assert [(each.action, each.subject, each.is_allowed) for each in reversed(records)] == [
        ("connect", f"{host}:443", host != "deny.test") for host in hosts
    ]

    await driver.run_turn("Try again")
    verdict = authorize("deny.test")
    opened = await driver.wait_for_event(RequestOpened, lambda event: event.request.detail == "npm install")
    driver.engine.answer(opened.id, PermissionAnswer("once"))
    assert not (await verdict).denial_reason


async def test_a_prompt_closes_when_it_is_withdrawn_or_the_settings_decide(project):
    driver, authorize = await open_authorizer(project)
    verdicts = [authorize(f"host{index}.test") for index in range(MAX_OPEN_PROMPTS)]
    for _ in verdicts:
        await driver.wait_for_event(RequestOpened)
    assert (await authorize("excess.test")).denial_reason
    verdicts.pop().cancel()
    await driver.wait_for_event(RequestClosed)
    project.write_settings(sandbox={"allowed_domains": ["*.test"]})
    driver.session.part(PermissionRuleSet).reload()
    assert not any(verdict.denial_reason for verdict in await asyncio.gather(*verdicts))
    for _ in verdicts:
        await driver.wait_for_event(RequestClosed)


async def test_downloads_stay_in_the_sandbox_and_global_installs_leave_it(project):
    require_sandbox()
    driver = await project.open_engine(mode="ask")
    sandboxed = ["npm install a", "pnpm add a", "python -m pip install a", "uv add a", "cargo add a", "go get a"]
    sandboxed += ["curl https://a.test", "git clone https://a.test/a.git", "git ls-remote https://a.test/a.git"]
    unsandboxed = ["npm i -g a", "pip install --user a", "cargo install a", "git clone me@a.test:a.git", "git push"]
    decisions = [await decide_command(driver, command) for command in (*sandboxed, *unsandboxed)]
    expected = [("ask", "yes")] * len(sandboxed) + [("ask", "no")] * len(unsandboxed)
    assert [(each.verdict, each.confinement) for each in decisions] == expected


async def test_a_rule_for_a_download_allows_only_the_hosts_that_the_user_or_the_command_names(project):
    require_sandbox()
    project.write_settings(sandbox={"denied_domains": ["denied.test"]})
    project.extra_env = {"PIP_EXTRA_INDEX_URL": "https://extra.test/simple https://denied.test http://10.0.0.5/"}
    write_home_file(
        project,
        ".config/pip/pip.conf",
        "\ufeff[global]\r\n# index-url = https://old.test\r\nproxy = https://proxy.test\r\n"
        "index-url = https://me:pw@PyPI.test/simple\r\nfind-links =\r\n  https://links.test/\r\n",
    )
    write_home_file(project, ".cargo/config.toml", '[registries.a]\nindex = "sparse+https://crates.test/"\n')
    project.write_file("uv.toml", 'index-url = "https://project.test"')
    rules = ("Bash(pip install *)", "Bash(uv sync)", "Bash(cargo fetch)", "Bash(curl *)", "Bash(npm test)", "Bash")
    _, authorize = await open_authorizer(project, interactive=False, allowed_tools=rules)
    names = ("pypi", "extra", "links", "crates", "named", "old", "proxy", "denied", "project")
    hosts = [*(f"{name}.test" for name in names), "pypi.test:22", "10.0.0.5:80"]
    for command, expected_names in {
        "pip install a": ["pypi", "extra", "links"],
        "pip install git+https://named.test/a.git": ["pypi", "extra", "links", "named"],
        "cargo fetch": ["crates"],
        "curl -sL named.test/a": ["named"],
        "uv sync": [],
        "npm test https://named.test": [],
        "cargo fetch && node upload.js": [],
    }.items():
        allowed = await list_allowed(partial(authorize, command=command), *hosts)
        assert allowed == [f"{name}.test" for name in expected_names], command
    assert "sandbox.allowed_domains" in (await authorize("old.test", command="pip install a")).denial_reason
    assert (await authorize("pypi.test", "10.0.0.5", command="pip install a")).denial_reason
    assert not (await authorize("pypi.test", command="pip install a", is_unresolved=True)).denial_reason
    assert (await authorize("named.test", command="curl named.test", is_unresolved=True)).denial_reason
    project.write_settings(sandbox={"allowed_domains": ["named.test"]})
    _, authorize = await open_authorizer(project, interactive=False, allowed_tools=rules)
    assert await list_allowed(partial(authorize, command="pip install a"), *hosts) == ["named.test"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "query"), [("npm install", "npm config get registry"), ("go get", "go env GOPROXY")]
)
async def test_a_rule_for_an_install_allows_the_tools_default_registry(project, command, query):
    require_sandbox()
    provide_program(project, command.split()[0])
    output = subprocess.run(query.split(), cwd="/", env=project.env, capture_output=True, text=True, check=True).stdout
    registry = urlsplit(output.strip().split(",")[0]).netloc
    write_home_file(project, ".npmrc", "@acme:registry=https://scope.test/\n")
    project.write_file(".npmrc", "registry=https://project.test/\n")
    _, authorize = await open_authorizer(project, interactive=False, allowed_tools=(f"Bash({command})",))
    allowed = await list_allowed(partial(authorize, command=command), registry, "scope.test", "project.test", "a.test")
    assert allowed == [registry, *["scope.test"] * (command == "npm install")]


async def test_a_name_that_only_the_users_proxy_resolves_needs_a_specific_approval(project):
    project.write_settings(sandbox={"allowed_domains": ["*", "*.a.test", "*.internal", "wiki.internal", "b.test"]})
    _, authorize = await open_authorizer(project, interactive=False)
    allowed = ["x.a.test", "wiki.internal", "b.test"]
    authorize = partial(authorize, is_unresolved=True)
    assert await list_allowed(authorize, *allowed, "c.test", "admin.internal", "intranet") == allowed
    assert "sandbox.allowed_domains" in (await authorize("c.test")).denial_reason
