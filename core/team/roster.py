"""The session's teammates: creation, lookup, state changes and restoration after a restart."""

import re
from typing import Any

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import ModelChanged
from harness_tui.core.host.local.processes.descriptors import get_max_teammates
from harness_tui.core.instructions.agent_files import AgentProfile
from harness_tui.core.settings.restrictions import parse_effort
from harness_tui.core.team.change_notifier import TeamChangeNotifier
from harness_tui.core.team.tasks import validate_required_line
from harness_tui.core.team.teammate_roles import TeammateRoleBuilder
from harness_tui.core.team.teammate_store import TeammateRecord, TeammateStore

MAX_ROLE_LENGTH = 2000
_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}")  # used in an HTTP header and a branch name
_RESERVED_NAME_PATTERN = re.compile(r"lead|user|board|subagent(-\d+)?", re.IGNORECASE)


def _is_valid_name(name: str) -> bool:
    return bool(_NAME_PATTERN.fullmatch(name)) and not _RESERVED_NAME_PATTERN.fullmatch(name)


class TeamRoster:
    def __init__(self, session: Session, change_notifier: TeamChangeNotifier, roles: TeammateRoleBuilder) -> None:
        self._session = session
        self.roles = roles
        self.store = TeammateStore(session.store, session.id)
        self._change_notifier = change_notifier

    def list_members(self) -> list[TeammateRecord]:
        """Return all teammates, oldest first, including those that were shut down."""
        return self.store.list_records()

    def list_current_members(self) -> list[TeammateRecord]:
        return [member for member in self.list_members() if member.state != "stopped"]

    def find(self, name: str) -> TeammateRecord | None:
        name = name.strip().removeprefix("@")
        return self.store.find_record(name) if _NAME_PATTERN.fullmatch(name) else None

    def get(self, name: str) -> TeammateRecord:
        """Return teammate `name`. Raises `HarnessError` if it does not exist or has shut down."""
        if (member := self.find(name)) is None:
            names = ", ".join(each.name for each in self.list_current_members())
            teammates_hint = f"the teammates are {names}" if names else "none has been spawned"
            raise HarnessError(f"There is no teammate named {name[:60]!r}; {teammates_hint}.", "not_found")
        if member.state == "stopped":
            raise HarnessError(
                f"{member.name} has shut down; the lead can bring it back with spawn_teammate.", "invalid_state"
            )
        return member

    def find_pending_spawn(self, name: str) -> str:
        """Return the exact name of teammate `name` if a call of the lead's current reply will add it, or else ""."""
        member = self.find(name)
        if member and member.state != "stopped":
            return ""
        for call in self._session.lead.conversation.list_pending_calls():
            new_name = str(call.arguments.get("name", "")).strip()
            is_match = call.name == "spawn_teammate" and new_name.lower() == name.strip().removeprefix("@").lower()
            if is_match and _is_valid_name(new_name):
                return member.name if member else new_name
        return ""

    def update(self, name: str, **changes: Any) -> None:
        if (old := self.find(name)) and (new := replace(old, **changes)) != old:
            self._save_member(new)

    def reactivate_teammate(self, name: str) -> None:
        """Make teammate `name` active and reset its reminder count, unless it is active or has shut down."""
        if (member := self.find(name)) and member.state not in ("active", "stopped"):
            self._save_member(replace(member, state="active", reason="", reminder_count=0))

    def add_teammate(
        self, name: str, role: str, model: str, effort: str = "", profile: AgentProfile | None = None
    ) -> Agent:
        """Create teammate `name`, or reuse the idle one with its conversation. Must be called in a transaction.

        An existing teammate keeps its profile, and its model and effort unless others are given. Raises `HarnessError`
        if `name` is invalid, that teammate is busy or has another profile, or the team is at its size limit.
        """
        session = self._session
        name = name.strip()
        role = validate_required_line(role, "role", MAX_ROLE_LENGTH)
        if not _is_valid_name(name):
            raise HarnessError(
                f"{name[:60]!r} cannot name a teammate: use up to 32 ASCII letters, digits, - and _, "
                "and none of lead, user, board and subagent.",
                "invalid_argument",
            )
        existing_member = self.find(name)
        agent = (
            session.agents.get(existing_member.name) if existing_member and existing_member.state != "stopped" else None
        )
        if agent and agent.busy:
            raise HarnessError(
                f"{agent.name} is working already; use send_message, or choose another name.", "already_exists"
            )
        if existing_member and profile and (existing_member.profile and existing_member.profile.name) != profile.name:
            raise HarnessError(
                f"{existing_member.name} was not spawned with the agent file {profile.name}; choose another name.",
                "already_exists",
            )
        if not agent and len(self.list_current_members()) >= (limit := session.settings.team.max_size):
            raise HarnessError(
                f"The team is at its limit of {limit} teammates (the setting team.max_size); "
                "give the work to one of them, or shut one down.",
                "limit_exceeded",
            )
        sandboxed = session.settings.sandbox.enabled and session.mode != "bypass"
        if not agent and len(self.list_current_members()) >= (limit := get_max_teammates(sandboxed)):
            raise HarnessError(
                f"The hard limit on open files (`ulimit -Hn`) allows a team of {limit}. Give the work to a "
                "teammate, or ask the user to raise that limit and restart harness-tui.",
                "limit_exceeded",
            )
        default_model = existing_member.model if existing_member else session.models.find_team_model_name()[0]
        session.models.approve_model(default_model)
        spec = session.lead.resolve_delegate_model(model.strip() or default_model)
        member = replace(
            existing_member or TeammateRecord(name, role, spec, profile=profile),
            role=role,
            model=spec,
            effort=parse_effort(effort) or (existing_member.effort if existing_member else ""),
            state="active",
            reason="",
            reminder_count=0,
        )
        self._save_member(member)
        if agent and agent.preferred_model.spec != spec:
            session.store.call_after_commit(lambda: agent.set_model(spec))
        if agent:
            session.store.call_after_commit(lambda: agent.set_effort(member.effort))
        return agent or self._create_agent(member, spec)

    def stop_member(self, name: str) -> None:
        """Mark teammate `name` as shut down, and remove its agent once the transaction commits."""
        session, agent = self._session, self._session.agents[name]

        async def remove_agent() -> None:
            await session.remove_agent(agent)
            self._change_notifier.notify_changed()  # its worktree can now be released

        self.update(name, state="stopped", reason="")
        session.store.call_after_commit(lambda: session.run_in_background(remove_agent()))

    def _save_member(self, member: TeammateRecord) -> None:
        self.store.save_record(member)
        self._change_notifier.notify_changed()

    def _create_agent(self, member: TeammateRecord, model: str) -> Agent:
        agent = self._session.add_agent(member.name, self.roles.build_role(member), model)
        agent.set_effort(member.effort)
        self._session.emit(ModelChanged(agent.name, agent.model.spec))
        return agent

    async def restore_teammates(self) -> None:
        for member in self.list_current_members():
            try:
                agent = self._create_agent(member, member.model)
            except HarnessError as error:
                agent = self._create_agent(member, self._session.lead.preferred_model.spec)
                agent.add_notice(f"{error} {member.name} goes on with {agent.model.spec}.", "warning")
            self._session.emit(self._session.usage_tracker.build_usage_event(agent))
            if member.state == "halted":  # the limit applied to the previous run
                self.reactivate_teammate(member.name)
