"""Explains to the model which sandbox restriction made a command fail."""

import os
import re
import sys

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.safety.permissions.path_classifier import get_top_level_entry
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.safety.sandbox.masks import HIDDEN_FILE_PLACEHOLDER
from harness_tui.core.safety.shell import effects, read_only_commands
from harness_tui.core.safety.shell.parser import parse_command
from harness_tui.core.safety.shell.script import CommandPart
from harness_tui.core.settings.paths import find_repository_root
from harness_tui.core.text import format_list

WRITE_HINT = "lets commands write only in the working directory and $TMPDIR, and not in .git or agents' settings"
_NETWORK_HINT = (
    "has no network except through $https_proxy (Node needs NODE_USE_ENV_PROXY=1), "
    "and its localhost has only your own commands' servers"
)
_CREDENTIALS_HINT = "hides the user's tokens for registries and git hosts (the user can set sandbox.readable)"
_SECRETS_HINT = (
    "hides secrets, such as .env files, keys and most dot directories in ~ (the user can set sandbox.readable)"
)
_SOCKETS_HINT = "refuses Unix sockets outside $TMPDIR"
_PINNED_PATH_HINT = "keeps secrets, .git, agents' settings and the directories above them from being moved or removed"
_STASH_HINT = "stops git stash, so nothing was stashed (for the old code: git archive HEAD | tar -xC $TMPDIR)"
_UNRESTORABLE_HINT = "keeps {} read-only, as too large for /rewind to restore, unless the user sets sandbox.writable"
_GIT_OBJECTS_HINT = "hides git's versions of the files under a Read rule (run `git diff --stat` and the like alone)"
_PRIVATE_TMP_HINT = "has a /tmp of its own"

_READ_ONLY_ERROR_PATTERN = re.compile(r"read-only file system|\bEROFS\b|operation not permitted", re.IGNORECASE)
_MISSING_OBJECT_PATTERN = re.compile(
    r"(fatal|error): .*((unable|failed) to read|(bad|invalid|missing) (object|file|blob))"
)
_BUSY_ERROR_PATTERN = re.compile(r"resource busy|\bEBUSY\b", re.IGNORECASE)
_NETWORK_ERROR_PATTERN = re.compile(
    r"network is unreachable|could(n't| not) (resolve|connect)|name resolution|name or service not known|dns error"
    r"|\b(ENOTFOUND|EAI_AGAIN|ENETUNREACH|ECONNREFUSED)\b|connection ?refused|failed to (connect|lookup)|no such host",
    re.IGNORECASE,
)
_LOGIN_ERROR_PATTERN = re.compile(r"could not read Username|\bE401\b|ENEEDAUTH|ERR_PNPM_FETCH_401|401 Unauthorized")
_SOCKET_ERROR_PATTERN = re.compile(
    r"(sock|connect).*(permission denied|not permitted)|(permission ?(denied|error)|EACCES).*sock", re.I | re.S
)
_PATH_PATTERN = re.compile(r"(?<![\w.~])/[\w.@+-]+(?:/[\w.@+-]+)*")


def list_failure_hints(
    run: RunAccess,
    status: int | None,
    output: str,
    filesystem_policy: FilesystemPolicy,
    needs_network_hint: bool,
    home: str,
    unrestorable_paths: list[str],
) -> list[str]:
    """Return clauses that complete "The sandbox ...". `output` counts too, since a pipe can hide `status`.

    `unrestorable_paths` are read-only because a rewind could not restore them. `needs_network_hint` is false if the
    sandbox has the network, or its proxy has explained the failure.
    """
    script, hints = parse_command(run.command), []
    parts = [part for part in script.parts if part.role != "wrapper"]
    is_successful_read = (
        not status
        and all(map(read_only_commands.is_read_only, parts))
        and not any(each.is_write for each in script.redirects)
    )
    has_missing_file = "no such file" in output.lower() or "ENOENT" in output
    has_missing_file |= sys.platform == "darwin" and "not permitted" in output.lower()  # Seatbelt's error
    referenced_paths = (
        _PATH_PATTERN.findall(f"{output} {run.command.replace('~/', home + '/')}") if has_missing_file else []
    )
    if (
        HIDDEN_FILE_PLACEHOLDER in output
        or _reports_unreadable_file(output, filesystem_policy)
        or any(filesystem_policy.get_access(path) == "hide" for path in referenced_paths)
    ):
        hints.append(_SECRETS_HINT)
    elif sys.platform == "linux" and any(
        path.startswith("/tmp/") and _is_masked_by_private_tmp(path, filesystem_policy) for path in referenced_paths
    ):
        hints.append(_PRIVATE_TMP_HINT)
    if filesystem_policy.has_hidden_git_objects and _MISSING_OBJECT_PATTERN.search(output):
        hints.append(_GIT_OBJECTS_HINT)
    if is_successful_read:
        return hints
    silent_programs = [
        part.program for part in parts if status and not output.strip() and effects.needs_host_access(part)
    ]
    if (
        _runs_git_stash(parts)
        and (root := find_repository_root(run.working_directory))
        and filesystem_policy.get_access(f"{root}/.git") == "read"
    ):  # git stash fails without output
        hints.append(_STASH_HINT)
    elif any(_SOCKET_ERROR_PATTERN.search(output[index : index + 600]) for index in range(0, len(output), 300)):
        hints.append(_SOCKETS_HINT)
    elif _READ_ONLY_ERROR_PATTERN.search(output) or "git" in silent_programs:
        hints.append(WRITE_HINT)
    elif _BUSY_ERROR_PATTERN.search(output):
        hints.append(_PINNED_PATH_HINT)
    if (
        unrestorable_paths
        and (WRITE_HINT in hints or _PINNED_PATH_HINT in hints)
        and not any(map(effects.needs_host_access, parts))
    ):
        referenced_paths = [path for path in unrestorable_paths if f"{path}/" in output or path in run.command]
        hints.append(_UNRESTORABLE_HINT.format(format_list(referenced_paths or unrestorable_paths, 5)))
    is_client_error = status in (4, 6, 7) and any(part.program in ("curl", "wget") for part in parts)
    has_network_error = _NETWORK_ERROR_PATTERN.search(output) or is_client_error or set(silent_programs) - {"git"}
    if needs_network_hint and has_network_error:
        hints.append(_NETWORK_HINT)
    if status and _LOGIN_ERROR_PATTERN.search(output) and any(map(effects.downloads_files, parts)):
        hints.append(_CREDENTIALS_HINT)
    return hints


def _reports_unreadable_file(output: str, filesystem_policy: FilesystemPolicy) -> bool:
    """Whether `output` has a permission error and the name of a hidden file."""
    if "ermission denied" not in output and "EACCES" not in output:
        return False
    hidden_paths = [path for path, access in filesystem_policy.access_by_path.items() if access == "hide"]
    return any(path.rpartition("/")[2] in output for path in (*hidden_paths, *filesystem_policy.external_secrets))


def _runs_git_stash(parts: list[CommandPart]) -> bool:
    return any(
        part.program == "git"
        and part.args[:1] == ["stash"]
        and effects.needs_host_access(part)
        and "." in part.directories
        for part in parts
    )


def _is_masked_by_private_tmp(path: str, filesystem_policy: FilesystemPolicy) -> bool:
    top = get_top_level_entry(path)
    return os.path.lexists(top) and not any(
        each.startswith(f"{top}/") or each == top for each in filesystem_policy.access_by_path
    )
