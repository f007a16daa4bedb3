"""Permission and plan approval requests, and their answers."""

from typing import Literal

import msgspec
from msgspec import Struct

from harness_tui.core.events import UserRequest
from harness_tui.core.settings.modes import Mode

PermissionAction = Literal["run", "edit", "read", "fetch", "search", "use", "confirm", "connect"]

CONNECT_SCOPE_NOTE = "Once covers the whole team, uploads included, until the app exits."


class PermissionRequest(UserRequest, frozen=True):
    """Asks to approve one access. It is answered with a `PermissionAnswer`; None denies."""

    action: PermissionAction
    subject: str  # the exact command, the paths, the URL, the tool or the host
    reason: str = msgspec.field(name="why")
    detail: str = ""  # the diff of an edit, a tool's arguments, or the command that connects
    # what "always" would save; with none, it is not offered
    suggested_rules: tuple[str, ...] = msgspec.field(default=(), name="rules")
    sandboxed: bool = False
    is_from_app: bool = False  # the app proposes the action, and no agent asked for it


class PermissionAnswer(Struct, frozen=True):
    choice: Literal["once", "always", "deny"]
    reason: str = ""  # of a denial, for the model


class PlanRequest(UserRequest, frozen=True):
    """Asks to approve a plan. It is answered with a `PlanAnswer`; None rejects."""

    plan: str
    mode: Mode = "auto"  # what a plain approval leads to


class PlanAnswer(Struct, frozen=True):
    mode: Mode | None  # the mode to carry the plan out in; None rejects it
    text: str = ""  # the plan as the user edited it, or why it was rejected
