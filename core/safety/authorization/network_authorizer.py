"""Authorises the connections of sandboxed commands, with one prompt for each host for the whole team."""

import asyncio
from dataclasses import dataclass
from typing import Any

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import SettingsError
from harness_tui.core.events import EntryAppended
from harness_tui.core.host.network import ConnectionRequest, ConnectionVerdict
from harness_tui.core.models.messages import UserMessage
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.permissions import audit_store
from harness_tui.core.safety.permissions.decision import PermissionDecision, get_effective_mode
from harness_tui.core.safety.permissions.network_policy import NetworkPolicy, format_domain_entry, is_private_address
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.requests import PermissionAnswer, PermissionRequest
from harness_tui.core.safety.sandbox.download_hosts import RegistryHosts, list_named_authorities
from harness_tui.core.safety.shell.effects import downloads_files
from harness_tui.core.safety.shell.parser import parse_command
from harness_tui.core.settings.domains import format_authority
from harness_tui.core.settings.files import update_yaml
from harness_tui.core.text import one_line

MAX_OPEN_PROMPTS = 16
_MAX_AUDIT_KEYS = 10_000
_MAX_AUDITED_COMMAND_CHARS = 300


@dataclass
class _OpenPrompt:
    task: asyncio.Task[None]  # asks about the first connection, and stores the answer
    waiter_count: int = 0


class NetworkAuthorizer:
    """An approval lasts until the app exits. A denial lasts until the user's next message."""

    def __init__(
        self,
        session: Session,
        rule_set: PermissionRuleSet,
        permissions: PermissionAuthorizer,
        registries: RegistryHosts,
    ) -> None:
        self._registries = registries
        self._session = session
        self._rule_set = rule_set
        self._permissions = permissions
        self._policy = NetworkPolicy(rule_set)
        self._user_decisions: dict[str, PermissionDecision] = {}  # by the entry of `format_domain_entry`
        self._open_prompts: dict[str, _OpenPrompt] = {}
        self._audited_keys: set[tuple[object, ...]] = set()
        session.subscribe(EntryAppended, self._on_entry_appended)

    async def authorize_connection(self, request: ConnectionRequest) -> ConnectionVerdict:
        """Implements `ConnectionAuthorizer`."""
        await self._rule_set.load_nested_rules()
        agent = self._session.agents.get(request.agent_name) or self._session.lead
        if not request.addresses:
            return ConnectionVerdict(await self._authorize_host(agent, request, request.host))
        verdicts = {address: self._decide(agent, request, address).verdict for address in request.addresses}
        if allowed_addresses := tuple(address for address, verdict in verdicts.items() if verdict == "allow"):
            if is_private_address(allowed_addresses[0]):
                await self._authorize_host(agent, request, allowed_addresses[0])  # for the audit trail
            return ConnectionVerdict(addresses=allowed_addresses)
        # IPv4 first, since a local server often listens only there.
        address = min(verdicts, key=lambda each: (verdicts[each] == "deny", ":" in each))
        denial_reason = await self._authorize_host(agent, request, address)
        return ConnectionVerdict(denial_reason, () if denial_reason else (address,))

    def _decide(self, agent: Agent, request: ConnectionRequest, host: str) -> PermissionDecision:
        decision = self._policy.decide_connection(
            agent, host, request.port, bool(request.addresses), request.is_unresolved
        )
        if decision.verdict == "ask":
            return self._user_decisions.get(format_domain_entry(host, request.port), decision)
        return decision

    async def _authorize_host(self, agent: Agent, request: ConnectionRequest, host: str) -> str:
        """Return why `host`, which is the request's host or one of its addresses, is denied, or "" if it is not."""
        prefix = f"{request.host} resolves to {host}. " if request.addresses else ""
        while (decision := self._decide(agent, request, host)).verdict == "ask":
            if final_decision := await self._request_approval(agent, request, host, decision, prefix):
                decision = final_decision
                break
        self._record_decision(agent, request, host, decision, prefix)
        return "" if decision.verdict == "allow" else f"{prefix}{decision.reason}"

    async def _request_approval(
        self, agent: Agent, request: ConnectionRequest, host: str, decision: PermissionDecision, prefix: str
    ) -> PermissionDecision | None:
        """Return a decision if the user cannot be asked, or None after an answer or a change of the policy."""
        session = self._session
        entry = format_domain_entry(host, request.port)
        remedy = f" The user can add {entry} to the setting sandbox.allowed_domains." * bool(decision.suggested_rules)
        if source := self._rule_set.restrictions.switches.get("no_prompts"):
            return PermissionDecision("deny", f"{decision.reason} Prompts are disabled by {source}.{remedy}")
        if not session.requests.can_ask or get_effective_mode(agent) == "dontAsk":
            if decision.suggested_rules and (approval := await self._decide_by_command_rule(agent, request, host)):
                return approval
            return PermissionDecision("deny", f"{decision.reason} Nobody can be asked in this run.{remedy}")
        if entry not in self._open_prompts and len(self._open_prompts) >= MAX_OPEN_PROMPTS:
            return PermissionDecision("deny", f"{MAX_OPEN_PROMPTS} other hosts are waiting for the user's approval.")
        if not (prompt := self._open_prompts.get(entry)) or prompt.task.done():
            reason, command = f"{prefix}{decision.reason}", session.config.redact(request.command)
            user_request = PermissionRequest("connect", entry, reason, command, decision.suggested_rules, True)
            prompt = self._open_prompts[entry] = _OpenPrompt(asyncio.create_task(self._ask_user(agent, user_request)))

        async def evaluate_policy() -> PermissionDecision:
            return self._decide(agent, request, host)

        prompt.waiter_count += 1
        try:
            while not prompt.task.done() and await evaluate_policy() == decision:
                await self._permissions.wait_for_answer_or_change(prompt.task, decision, evaluate_policy)
        finally:
            prompt.waiter_count -= 1
            if not prompt.waiter_count:
                prompt.task.cancel()
                if self._open_prompts.get(entry) is prompt:
                    del self._open_prompts[entry]
        return prompt.task.result() if prompt.task.done() else None

    async def _decide_by_command_rule(
        self, agent: Agent, request: ConnectionRequest, host: str
    ) -> PermissionDecision | None:
        """Without an allowlist, allow a public `host` for a download that a rule allows outside the sandbox.

        The command line or the user's own configuration of the tool must name it, so an install script gets no other.
        """
        if self._rule_set.settings.sandbox.allowed_domains or is_private_address(host):
            return None
        if not (parts := list(filter(downloads_files, parse_command(request.command).parts))):
            return None
        access = RunAccess(request.command, agent.working_directory, unsandboxed=True)
        decision = await self._permissions.preview_decision(agent, access)
        if decision.verdict != "allow" or decision.confinement != "no":
            return None
        authority = (host, request.port)
        for part in parts:
            if not request.is_unresolved and authority in list_named_authorities(part):
                return PermissionDecision("allow", f"The command names it. {decision.reason}")
            if authority in await self._registries.list_authorities(part):
                return PermissionDecision("allow", f"It is the tool's own registry. {decision.reason}")
        return None

    async def _ask_user(self, agent: Agent, request: PermissionRequest) -> None:
        entry = request.subject
        is_blocking = agent.activity.state == "running"  # a background job does not hold up its agent
        answer = await self._session.requests.ask(agent, request, PermissionAnswer, is_blocking)
        answer = answer or PermissionAnswer("deny")
        if answer.choice == "deny":
            detail = f"and said: {answer.reason}" if answer.reason else "so do not try to reach it another way."
            self._user_decisions[entry] = PermissionDecision("deny", f"The user refused it, {detail}")
            suffix = f": {answer.reason}" if answer.reason else "."
            agent.add_notice(f"You denied connections to {entry}{suffix}", echo=True)
            return
        scope = "until the app exits"
        if answer.choice == "always" and request.suggested_rules:
            try:
                self._save_allowed_domain(entry)
                scope = "and saved it in sandbox.allowed_domains"
            except (SettingsError, OSError) as error:
                self._session.emit_alert(f"{entry} may not be saved. {self._session.format_error(error)}")
        self._user_decisions[entry] = PermissionDecision("allow", f"You allowed it {scope}.")
        agent.add_notice(f"You allowed connections to {entry} {scope}.", echo=True)

    def _save_allowed_domain(self, entry: str) -> None:
        def add_entry(data: dict[str, Any]) -> None:
            section = data["sandbox"] = data.get("sandbox") or {}
            old_entries = section.get("allowed_domains") or []
            section["allowed_domains"] = [*([old_entries] if isinstance(old_entries, str) else old_entries), entry]

        update_yaml(self._session.paths.personal_settings_file, add_entry)
        self._rule_set.reload()

    def _record_decision(
        self, agent: Agent, request: ConnectionRequest, host: str, decision: PermissionDecision, prefix: str
    ) -> None:
        """Write one audit record for each command and host, since an install opens hundreds of connections."""
        authority = format_authority(host, request.port)
        key = (agent.name, hash(request.command), authority, decision.verdict, decision.reason)
        if key in self._audited_keys:
            return
        if len(self._audited_keys) >= _MAX_AUDIT_KEYS:
            self._audited_keys.clear()
        self._audited_keys.add(key)
        is_allowed = decision.verdict == "allow"
        command = one_line(self._session.config.redact(request.command), _MAX_AUDITED_COMMAND_CHARS)
        reason = f"{prefix}{decision.reason}"
        audit_store.record_decision(agent, "connect", authority, is_allowed, f"{reason} Command: {command}")
        if not is_allowed and not self._session.requests.interactive:
            self._session.emit_alert(f"The sandbox blocked {authority}. {reason}")

    def _on_entry_appended(self, event: EntryAppended) -> None:
        if isinstance(event.entry, UserMessage) and event.entry.origin == "user":
            decisions = self._user_decisions.items()
            self._user_decisions = {entry: decision for entry, decision in decisions if decision.verdict == "allow"}
