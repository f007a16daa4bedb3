"""Reads the administrator's policy for Claude Code from each mechanism that delivers one."""

import json
import os
import pwd
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.directories import ConfigDirectories
from harness_tui.core.settings.files import read_mapping
from harness_tui.core.settings.layers import LayerData

ManagedSource = dict[Path, LayerData | None]
"""The documents of one mechanism, lowest precedence first. None stands for a JSON file that is not read yet."""

_WSL_INHERITANCE_KEY = "wslInheritsWindowsSettings"
_PROFILE_NAME = "com.anthropic.claudecode.plist"
_REGISTRY_TIMEOUT_SECONDS = 20


def list_managed_sources(directories: ConfigDirectories) -> list[ManagedSource]:
    """Return the sources, highest precedence first. Raises `SettingsError` for one that cannot be read."""
    return [
        {directories.claude / "remote-settings.json": None},  # Claude Code's cache of its server's policy
        *_read_profiles(directories.managed_preferences),
        *_read_windows_sources(directories.windows_drive),
        dict.fromkeys(_list_settings_files(directories.managed)),
    ]


def _list_settings_files(directory: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(directory / "managed-settings.d"))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        names = []
    except OSError as error:
        raise SettingsError(f"{error.filename} cannot be read: {error.strerror}.") from None
    drop_ins = [f"managed-settings.d/{name}" for name in names if name.endswith(".json") and name[0] != "."]
    return [directory / name for name in ("managed-settings.json", *drop_ins)]


def _read_profiles(directory: Path) -> list[ManagedSource]:
    """Read the managed preferences that an MDM profile installs on macOS, for this user and for the device."""
    if not os.path.lexists(directory):
        return []
    paths = [directory / _PROFILE_NAME]
    with suppress(KeyError):
        paths.insert(0, directory / pwd.getpwuid(os.getuid()).pw_name / _PROFILE_NAME)
    return [{path: _read_property_list(path)} for path in paths if os.path.lexists(path)]


def _read_property_list(path: Path) -> LayerData:
    import plistlib
    from xml.parsers.expat import ExpatError

    try:
        content = plistlib.loads(path.read_bytes())
    except (OSError, ValueError, ExpatError) as error:
        raise SettingsError(f"The managed policy {path} cannot be read: {error}.") from None
    if not isinstance(content, dict):
        raise SettingsError(f"The managed policy {path} must hold a dictionary.")
    return content


def _read_windows_sources(drive: Path) -> list[ManagedSource]:
    """Read the policy of the Windows host of WSL. It applies only if an administrator's source says so."""
    if not os.path.lexists(drive):
        return []
    program = drive / "Windows/System32/reg.exe"
    files = {path: read_mapping(path) for path in _list_settings_files(drive / "Program Files/ClaudeCode")}
    sources: list[ManagedSource] = [_query_registry(program, "HKLM"), {**files}]
    if not any(map(_has_wsl_inheritance, sources)):
        return []
    return [*sources, *filter(_has_wsl_inheritance, [_query_registry(program, "HKCU")])]


def _has_wsl_inheritance(source: ManagedSource) -> bool:
    return any(content and content.get(_WSL_INHERITANCE_KEY) for content in source.values())


@cache
def _query_registry(program: Path, hive: str) -> ManagedSource:
    import subprocess

    key = rf"{hive}\SOFTWARE\Policies\ClaudeCode"
    try:
        output = subprocess.run(
            (program, "query", key, "/v", "Settings"),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_REGISTRY_TIMEOUT_SECONDS,
            check=False,  # status 1 means that the key does not exist
        ).stdout.decode(errors="replace")
        match = re.search(r"Settings\s+REG_(?:EXPAND_)?SZ\s+(\S.*)", output, re.DOTALL)
        return {Path(key): dict(json.loads(match[1]))} if match else {}
    except OSError:  # this is not WSL, or it cannot start Windows programs
        return {}
    except (subprocess.TimeoutExpired, ValueError, TypeError) as error:
        raise SettingsError(f"The managed policy {key} cannot be read: {error}.") from None
