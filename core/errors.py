"""Errors that are reported as one sentence, never as a traceback."""

from typing import Literal

ErrorCode = Literal[
    "failed",  # no other code applies
    "already_exists",
    "busy",  # another agent, conversation or program is using it
    "corrupt",
    "denied",
    "interrupted",
    "invalid_argument",
    "invalid_settings",
    "invalid_state",  # the operation does not apply to the current state of its target
    "limit_exceeded",
    "not_found",
    "timeout",
    "unavailable",
    "unsupported",
    # Tool calls and files
    "ambiguous_match",
    "credential",  # an argument contains a credential or its placeholder
    "file_changed",
    "file_not_read",
    "invalid_encoding",
    "no_match",
    "subagent_failed",
    "unknown_tool",
    "unsupported_file",
    # Tasks and merges
    "branch_changed",
    "check_failed",
    "conflict_markers",
    "dependency_cycle",
    "earlier_call_failed",
    "merge_conflict",
    "new_errors",  # the edits of the task introduced errors that the agent had not seen
    "setup_failed",
    "task_blocked",
    "worktree_broken",
    # Trust and stored data
    "newer_format",
    "sign_in_required",
    "untrusted",
]
"""The cause of an error, for programs. Tool results store it, so a code is never renamed."""


class HarnessError(Exception):
    """The message states the cause and the next step. Raised in a tool, it becomes the call's error result.

    `code` defaults to that of the class. Define a subclass only for an error that is caught by type.
    """

    code: ErrorCode = "failed"
    exit_status = 1

    def __init__(self, message: str = "", code: ErrorCode | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class SettingsError(HarnessError):
    """Invalid usage or settings."""

    code: ErrorCode = "invalid_settings"
    exit_status = 2


class DeniedError(HarnessError):
    """A mode, rule, hook or the user refused something. The text is for the model."""

    code: ErrorCode = "denied"


class TurnHaltedError(HarnessError):
    """A limit ends the agent's turn, with its work kept."""

    def __init__(self, message: str, limit: str = "") -> None:
        super().__init__(message)
        self.limit = limit


def get_error_code(error: BaseException) -> ErrorCode:
    return error.code if isinstance(error, HarnessError) else "failed"


def format_os_error(error: OSError) -> str:
    """Return the message of `error` without its error number."""
    return f"{error.strerror}: {error.filename}" if error.filename else f"{error.strerror or error}."
