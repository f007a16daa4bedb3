"""The data that the engine and a worker exchange, beside that of the `Host` interface."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from harness_tui.core.agent.role import Role
from harness_tui.core.safety.permissions.rules import PermissionRule
from harness_tui.core.settings.modes import Mode
from harness_tui.core.settings.restrictions import Restrictions
from harness_tui.core.settings.schema import Settings


class ProjectSpec(Struct, frozen=True):
    """What a worker needs to mirror a project. It contains no credential. Its paths are the engine's."""

    key: str  # names the project's cache
    root: Path  # of the repository
    prefix: str  # the workspace under `root`: empty, or ending in a slash
    home: Path
    object_format: str
    ignore_rules: str  # those that are not in the tree
    settings: Settings
    restrictions: Restrictions
    variables: Mapping[str, str]  # from the setting `env`
    key_names: frozenset[str]  # the variables that commands must not receive


class WorkerPaths(Struct, frozen=True):
    root: Path  # of the mirror
    home: Path
    output_directory: Path


class AgentState(Struct, frozen=True):
    """What the permission rules and the sandbox need to know about an agent."""

    name: str
    role: Role
    parent_name: str
    working_directory: Path
    restriction: str
    turn_rules: tuple[PermissionRule, ...]
    read_denials: tuple[PermissionRule, ...]  # from the tool lists of its agent file and skills


class PolicyState(Struct, frozen=True):
    mode: Mode
    rules: tuple[PermissionRule, ...]
    agents: tuple[AgentState, ...]  # a parent precedes its subagents


class ObjectInventory(Struct, frozen=True):
    """Commits and trees of which a worker has every file."""

    present_ids: tuple[str, ...]  # among those that the engine asked about
    recent_ids: tuple[str, ...]  # the latest that it received


class WorkerPort(Struct, frozen=True):
    """A port that a command listens on, and the address at which the worker's process reaches it."""

    command_port: int
    ip: str
    worker_port: int
