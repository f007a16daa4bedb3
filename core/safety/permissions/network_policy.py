"""Decides from the settings and rules whether a sandboxed command may connect to a host."""

from collections.abc import Iterable

from harness_tui.core.addresses import is_private_host
from harness_tui.core.agent.agent import Agent
from harness_tui.core.safety.permissions.decision import (
    BYPASS_DECISION,
    PermissionDecision,
    build_rule_decision,
    get_effective_mode,
)
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.permissions.rules import PermissionRule, RuleVerdict
from harness_tui.core.settings.domains import format_authority, is_ip_address, parse_domain_pattern

_WEB_PORTS = (80, 443)
_LOCALHOST_ADDRESSES = ("127.0.0.1", "::1")


def is_private_address(host: str) -> bool:
    return host == "localhost" or (is_ip_address(host) and is_private_host(host))


def format_domain_entry(host: str, port: int) -> str:
    """Return the entry of `sandbox.allowed_domains` that a prompt offers. It names any port but a public web port."""
    return host if port in _WEB_PORTS and not is_private_address(host) else format_authority(host, port)


class NetworkPolicy:
    """Every `host` is canonical. `WebFetch` allow rules do not count: reading a site is not uploading to it."""

    def __init__(self, rule_set: PermissionRuleSet) -> None:
        self._rule_set = rule_set

    def find_denial(self, host: str, port: int) -> PermissionDecision | None:
        if entry := _find_entry(self._rule_set.settings.sandbox.denied_domains, host, port):
            return PermissionDecision("deny", f"It matches {entry} in sandbox.denied_domains.")
        rule = self._find_fetch_rule("deny", host, port)
        return build_rule_decision(rule) if rule else None

    def decide_connection(
        self, agent: Agent, host: str, port: int, is_resolved: bool, is_unresolved: bool = False
    ) -> PermissionDecision:
        """`is_resolved` is true if `host` is an address of a name that is allowed already.

        `is_unresolved` is true if `host` is a name whose address only the user's proxy knows.
        """
        if denial := self.find_denial(host, port):
            return denial
        is_private = is_private_address(host)
        if is_resolved and not is_private:
            return PermissionDecision("allow", "")
        restrictions = self._rule_set.restrictions
        source = restrictions.switches.get("no_unlisted_domains")
        if source and not restrictions.allows_domain(host):
            return PermissionDecision("deny", f"It is not an allowed domain under {source}.")
        is_bypass = get_effective_mode(agent) == "bypass"
        if not is_bypass and (rule := self._find_fetch_rule("ask", host, port)):
            return build_rule_decision(rule)
        entries = list(self._rule_set.settings.sandbox.allowed_domains)
        if is_private or (is_unresolved and is_private_host(host)):
            entries = [entry for entry in entries if "*" not in entry]
        elif is_unresolved:
            entries = [entry for entry in entries if parse_domain_pattern(entry).host != "*"]
        entry = _find_entry(entries, host, port)
        if not entry and is_resolved and host in _LOCALHOST_ADDRESSES:
            entry = _find_entry(entries, "localhost", port)
        if entry:
            return PermissionDecision("allow", f"It matches {entry} in sandbox.allowed_domains.")
        if source := restrictions.switches.get("strict_domain_allowlist"):
            return PermissionDecision("deny", f"It is not in sandbox.allowed_domains, which {source} requires.")
        if is_bypass and "no_network" not in restrictions.switches:
            return BYPASS_DECISION
        reason = "It is this machine or a private address." if is_private else "It is not in sandbox.allowed_domains."
        if is_unresolved:
            reason = "It does not resolve on this machine, so the user's proxy may lead to a private address."
        return PermissionDecision("ask", reason, (format_domain_entry(host, port),))

    def _find_fetch_rule(self, verdict: RuleVerdict, host: str, port: int) -> PermissionRule | None:
        """A bare `WebFetch` names a tool and no host, so it does not count."""
        authority = format_authority(host, port)
        urls = [
            f"{scheme}://{name}/" for scheme in ("https", "http") for name in (authority, authority.rpartition(":")[0])
        ]
        return self._rule_set.find_first_rule(
            verdict, None, lambda rule: bool(rule.pattern) and any(map(rule.matches_url, urls))
        )


def _find_entry(entries: Iterable[str], host: str, port: int) -> str:
    return next((entry for entry in entries if parse_domain_pattern(entry).matches(host, port)), "")
