"""Policies from an MDM profile, Claude Code's server and the Windows host of WSL are enforced like managed files."""

import getpass
import json
import plistlib
import sys

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings import directories
from tests.settings.support import get_verdicts, write_json

POLICY = {"permissions": {"deny": ["Read(private/**)"], "disableBypassPermissionsMode": "disable"}}
WSL_POLICY = POLICY | {"wslInheritsWindowsSettings": True}
PROFILE = "com.anthropic.claudecode.plist"


@pytest.fixture
def system_root(project, monkeypatch):
    root = project.home.parent / "system"
    monkeypatch.setattr(directories, "SYSTEM_MANAGED_DIRECTORIES", dict.fromkeys((sys.platform, "linux"), root / "etc"))
    monkeypatch.setattr(directories, "MANAGED_PREFERENCES_DIRECTORY", root / "preferences", raising=False)
    monkeypatch.setattr(directories, "WINDOWS_DRIVE", root / "c", raising=False)
    return root


def write_bytes(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def write_registry_stub(root, policy):
    output = f"\r\nHKEY_LOCAL_MACHINE\\SOFTWARE\r\n    Settings    REG_SZ    {json.dumps(policy, indent=1)}\r\n"
    script = f"#!/bin/sh\ncase $2 in HKLM*) ;; *) exit 1;; esac\ncat <<'END'\n{output}\nEND\n"
    write_bytes(root / "c/Windows/System32/reg.exe", script.encode()).chmod(0o755)


POLICY_WRITERS = {
    "server": lambda root: write_json(root.parent / "home/.claude/remote-settings.json", POLICY),
    "device_profile": lambda root: write_bytes(root / "preferences" / PROFILE, plistlib.dumps(POLICY)),
    "user_profile": lambda root: write_bytes(
        root / "preferences" / getpass.getuser() / PROFILE, plistlib.dumps(POLICY, fmt=plistlib.FMT_BINARY)
    ),
    "windows_file": lambda root: write_json(root / "c/Program Files/ClaudeCode/managed-settings.json", WSL_POLICY),
    "registry": lambda root: write_registry_stub(root, WSL_POLICY),
}


@pytest.mark.parametrize("source", POLICY_WRITERS)
async def test_policy_is_enforced(project, system_root, source):
    POLICY_WRITERS[source](system_root)
    assert await get_verdicts(await project.open_engine(mode="auto"), "Read(private/a)") == ["deny"]
    with pytest.raises(SettingsError):
        await project.open_engine(mode="bypass")


async def test_windows_policy_applies_only_if_wsl_inherits_it(project, system_root):
    write_registry_stub(system_root, POLICY)
    assert await get_verdicts(await project.open_engine(mode="auto"), "Read(private/a)") == ["allow"]


@pytest.mark.parametrize(
    "data", [b"<plist><dict>", b"bplist00", plistlib.dumps([1]), plistlib.dumps({"forceLoginOrgUUID": "a"})]
)
async def test_unreadable_or_unenforceable_profile_stops_the_start(project, system_root, data):
    write_bytes(system_root / "preferences" / PROFILE, data)
    with pytest.raises(SettingsError, match=PROFILE):
        await project.open_engine()


async def test_one_source_does_not_relax_another(project, system_root):
    permissions = {"allow": ["WebFetch(domain:a.invalid)"], "deny": ["Read(a)"]}
    write_json(system_root / "etc/managed-settings.json", {"permissions": permissions, "allowedMcpServers": []})
    write_json(project.home / ".claude/remote-settings.json", {"allowedMcpServers": [{"serverName": "a"}]})
    driver = await project.open_engine(mode="auto")
    assert await get_verdicts(driver, "Read(a)") == ["deny"]
    assert not any(layer.data.get("permissions", {}).get("allow") for layer in driver.session.config.layers)
    assert not driver.session.config.restrictions.allows_mcp_server("a", {"command": "a"})
