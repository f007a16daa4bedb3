"""Shows commands a copy of each tool configuration file without its credentials."""

import hashlib
import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from harness_tui.core.credentials.files import sanitize_config
from harness_tui.core.host.local.files.encoding import encode_lossless
from harness_tui.core.host.local.git.snapshots import FileSignature, read_file_signature
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.safety.secrets.files import read_small_file

_HOME_VARIABLES = {
    ".gitconfig": ("GIT_CONFIG_GLOBAL", "{}"),
    ".config/git/config": ("GIT_CONFIG_GLOBAL", "{}"),
    ".npmrc": ("NPM_CONFIG_USERCONFIG", "{}"),
    "pip.conf": ("PIP_CONFIG_FILE", "{}"),
    "uv.toml": ("UV_CONFIG_FILE", "{}"),
    "go/env": ("GOENV", "{}"),
    ".m2/settings.xml": ("MAVEN_ARGS", "--settings {}"),
}
"""For a sandbox that cannot mount: the variable that points a tool at another file, by the end of the file's path."""


def substitute_configs(filesystem_policy: FilesystemPolicy, files: Iterable[str], output_directory: Path) -> None:
    """Add a sanitised copy to `substitute_files` for each of `files` that is visible and holds credentials."""
    for path in files:
        if not os.access(path, os.F_OK):
            continue
        real_path = os.path.realpath(path)
        content = _read_sanitized_config(real_path, path.rpartition("/")[2], read_file_signature(Path(real_path)))
        if content is None:
            continue
        copy = output_directory / hashlib.sha256(content).hexdigest()[:16]
        if not copy.exists():
            output_directory.mkdir(exist_ok=True)
            copy.write_bytes(content)
        # In a hidden directory, the target of a symbolic link is mounted under the link's name too.
        alias = f"{os.path.realpath(path.rpartition('/')[0])}/{path.rpartition('/')[2]}"
        for name in {real_path, *({path, alias} & filesystem_policy.access_by_path.keys())}:
            if filesystem_policy.get_access(name) != "hide":
                filesystem_policy.substitute_files[name] = str(copy)
                filesystem_policy.pin_ancestors([name])


def get_config_variables(filesystem_policy: FilesystemPolicy, home_files: Iterable[str]) -> dict[str, str]:
    """Return the variables that point tools at the copies of `home_files` in `substitute_files`."""
    variables: dict[str, str] = {}
    for path in home_files:
        for suffix, (name, template) in _HOME_VARIABLES.items():
            if path.endswith(suffix) and (copy := filesystem_policy.substitute_files.get(os.path.realpath(path))):
                variables.setdefault(name, template.format(copy))
    return variables


@lru_cache(128)
def _read_sanitized_config(path: str, name: str, version: FileSignature) -> bytes | None:
    """`version` only invalidates the cache."""
    sanitized = sanitize_config(name, read_small_file(path, max_bytes=2**24))
    return None if sanitized is None else encode_lossless(sanitized)
