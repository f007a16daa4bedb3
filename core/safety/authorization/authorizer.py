"""Authorises an agent's accesses, and asks the user where the policy requires it."""

import asyncio
import os
import shlex
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from msgspec.structs import replace

from harness_tui.core.agent.access import Access, AccessGrant, Read, RunAccess, ToolAccess, UserDeniedError, WriteAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call
from harness_tui.core.errors import DeniedError, SettingsError
from harness_tui.core.events import ModeChanged
from harness_tui.core.host.commands import SandboxRequest
from harness_tui.core.host.path_lookup import evaluate_on_host
from harness_tui.core.safety.authorization.policy import PermissionPolicy
from harness_tui.core.safety.events import PermissionDenied
from harness_tui.core.safety.permissions import access_summary, audit_store
from harness_tui.core.safety.permissions.decision import PermissionDecision, get_effective_mode
from harness_tui.core.safety.permissions.file_policy import DEFAULT_ALLOW, FilePolicy
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.permissions.rule_variants import list_rule_variants
from harness_tui.core.safety.permissions.rules import READ_TOOLS, WRITE_TOOLS, PermissionRule, parse_rule
from harness_tui.core.safety.requests import PermissionAction, PermissionAnswer, PermissionRequest
from harness_tui.core.safety.sandbox.manager import SandboxManager
from harness_tui.core.text import one_line

PermissionDecider = Callable[[Agent, PermissionRequest, Call | None], Awaitable[PermissionAnswer | None]]
"""Answers a permission request before the user is asked, or returns None."""

PermissionApprover = Callable[[Agent, PermissionRequest, Call | None], Awaitable[PermissionAnswer]]
"""Answers a permission request in place of the user. It may raise `CallRevisedError`."""

_ACCESS_DECLARING_TOOLS = ("bash", "web_fetch", "web_search", *READ_TOOLS, *WRITE_TOOLS)
_NO_WORKAROUND_INSTRUCTION = "so do not try it another way. Do what you can without it, and say what is left undone."
_MAX_NOTICE_CHARS = 160


class PermissionAuthorizer:
    def __init__(
        self,
        session: Session,
        rule_set: PermissionRuleSet,
        file_policy: FilePolicy,
        sandbox: SandboxManager,
        policy: PermissionPolicy,
    ) -> None:
        self._sandbox = sandbox
        self._policy = policy
        self.session = session
        self.deciders: list[PermissionDecider] = []
        self.approver: PermissionApprover | None = None
        self._rule_set = rule_set
        self._file_policy = file_policy
        self._change_waiters: set[asyncio.Future[None]] = set()
        self._rule_set.change_listeners.append(self._notify_policy_changed)
        session.subscribe(ModeChanged, lambda _: self._notify_policy_changed())

    async def authorize_tool_call(self, call: Call) -> None:
        """Raise `DeniedError` if a rule forbids `call` by its tool name or arguments."""
        name = call.request.name

        async def evaluate_policy() -> PermissionDecision:
            return self._apply_hook_verdict(
                self._policy.decide_tool_call(call.agent, name, call.arguments) or DEFAULT_ALLOW, call
            )

        decision = await evaluate_policy()
        asks_later = name in _ACCESS_DECLARING_TOOLS or name.startswith("mcp__")  # with the command or the diff to show
        if decision.verdict == "deny" or (decision.verdict == "ask" and not asks_later):
            await self._resolve_decision(call.agent, ToolAccess(name, call.arguments), call, evaluate_policy)

    async def authorize(self, agent: Agent, access: Access, call: Call | None = None) -> AccessGrant:
        """Return the grant for `access`, or raise `DeniedError` with a reason that the model can act on."""
        tool, arguments = (call.request.name, call.arguments) if call else ("", {})

        async def evaluate_policy() -> PermissionDecision:
            decision = await self._policy.decide_access(agent, access, tool, arguments)
            if not call or not (tool in _ACCESS_DECLARING_TOOLS or isinstance(access, ToolAccess)):
                return decision
            if decision.verdict != "deny" and (tool_decision := self._policy.decide_tool_call(agent, tool, arguments)):
                decision = replace(
                    tool_decision,
                    confinement=decision.confinement,
                    is_unsandboxed_inferred=decision.is_unsandboxed_inferred,
                )
            return self._apply_hook_verdict(decision, call)

        if isinstance(access, Read):
            await evaluate_on_host(agent.host, lambda: self._sandbox.check_private_tmp_path(agent, access.path))
        decision = await self._resolve_decision(agent, access, call, evaluate_policy)
        if isinstance(access, RunAccess) and decision.confinement != "no":
            is_read_only = decision.confinement == "read-only"
            return AccessGrant(
                SandboxRequest(
                    agent.name,
                    access.command,
                    access.working_directory,
                    is_read_only,
                    access.unsandboxed,
                    access.approved,
                )
            )
        if isinstance(access, Read | WriteAccess | RunAccess):
            self._sandbox.record_permitted_access(agent, access)
        return AccessGrant()

    async def preview_decision(self, agent: Agent, access: Access) -> PermissionDecision:
        """Return what the mode and rules say about `access`. Nobody is asked, and nothing is recorded."""
        return await self._policy.decide_access(agent, access)

    def add_readable_directories(self, *directories: Path) -> None:
        """Let every agent read `directories` without approval, except for their secret files."""
        self._file_policy.readable_directories.update(map(os.path.realpath, directories))

    def allow_for_turn(self, agent: Agent, rules: Iterable[str], source: str) -> None:
        self._rule_set.add_turn_rules(agent, rules, source)

    def rule_matches_call(self, rule_text: str, call: Call) -> bool:
        """Return whether `call` matches, or may match at run time, `rule_text` parsed as a deny rule."""
        rule = parse_rule(rule_text, "deny", "a hook", self.session.paths.workspace)
        return any(self._variant_matches_call(variant, call) for variant in list_rule_variants(rule))

    def _variant_matches_call(self, rule: PermissionRule, call: Call) -> bool:
        tool = call.request.name
        value = str(call.arguments.get({"bash": "command", "web_fetch": "url"}.get(tool, "path"), ""))
        if rule.matches_call(tool, call.arguments):
            return True
        if tool == "bash" and rule.matches_tool(tool):
            from harness_tui.core.safety.permissions.command_rules import matches_any_part, may_match_at_runtime
            from harness_tui.core.safety.permissions.script_rules import ScriptRuleMatcher
            from harness_tui.core.safety.shell.parser import parse_command

            script = parse_command(value)
            script_matcher = ScriptRuleMatcher(self._rule_set.path_classifier, call.agent.working_directory)
            return (
                matches_any_part(rule, value, script)
                or may_match_at_runtime(rule, script)
                or script_matcher.matches_script(rule, script)
            )
        if tool == "web_fetch":
            return rule.matches_url(value)
        related = rule.tool in (tool, "edit_file" if tool in WRITE_TOOLS else "read_file")
        return (
            related
            and tool in (*READ_TOOLS, *WRITE_TOOLS)
            and self._file_policy.rule_matches_any_alias(rule, call.path(value))
        )

    def build_read_filter(self, agent: Agent, root: Path) -> Callable[[Path], bool]:
        """Return a predicate for the files that a search of the authorised directory `root` may report."""
        return self._file_policy.build_read_filter(agent, root)

    def get_read_denial_reason(self, agent: Agent, path: Path) -> str:
        """Return the deny rule that blocks even a user's mention of `path`, as a sentence, or an empty string."""
        rule = self._file_policy.find_restricting_rule("deny", path, is_write=False)
        return f"It matches {rule}." if rule else ""

    def is_always_readable(self, path: Path) -> bool:
        """Return whether `path` is in a directory that every agent may read, such as a plugin's, and is not hidden."""
        return self._file_policy.is_always_readable(path)

    def is_hidden(self, path: Path) -> bool:
        """Return whether `path` is a secret, git's data, or covered by a `Read` deny or ask rule."""
        return self._file_policy.is_hidden(path)

    def _apply_hook_verdict(self, decision: PermissionDecision, call: Call) -> PermissionDecision:
        if not call.hook_decision or decision.verdict == "deny" or decision.requires_user:
            return decision
        verdict, reason = call.hook_decision
        if verdict == "ask":
            return replace(decision, verdict="ask", reason=reason or "A hook wants your approval.", suggested_rules=())
        if decision.verdict == "allow":
            return decision
        return PermissionDecision(
            "allow",
            "A hook allowed it.",
            confinement="yes" if decision.is_unsandboxed_inferred else decision.confinement,
        )

    async def _resolve_decision(
        self,
        agent: Agent,
        access: Access,
        call: Call | None,
        evaluate_policy: Callable[[], Awaitable[PermissionDecision]],
    ) -> PermissionDecision:
        decision, rules = await evaluate_policy(), tuple[str, ...]()
        while decision.verdict == "ask":
            rules = decision.suggested_rules
            decision = await self._request_approval(agent, access, call, decision, evaluate_policy)
        if decision is not DEFAULT_ALLOW:
            action, subject = await self._summarize_access(agent, access)
            audit_store.record_decision(agent, action, subject, decision.verdict == "allow", decision.reason)
        if decision.verdict == "deny":
            self._raise_denial(agent, call, decision, rules)
        return decision

    async def _summarize_access(self, agent: Agent, access: Access) -> tuple[PermissionAction, str]:
        summarize = partial(
            access_summary.summarize_access, access, self._rule_set.path_classifier, self._file_policy.to_engine_path
        )
        return await evaluate_on_host(agent.host, summarize)

    def _raise_denial(
        self, agent: Agent, call: Call | None, denial: PermissionDecision, rules: tuple[str, ...]
    ) -> NoReturn:
        reason = f"Denied. {denial.reason}"
        if call:
            name, id_, rules = call.request.name, call.request.id, self._drop_rules_with_secrets(rules)
            self.session.emit(PermissionDenied(agent.name, name, id_, call.arguments, reason, rules))
        raise (UserDeniedError if denial.is_user_decision else DeniedError)(reason)

    def _drop_rules_with_secrets(self, rules: tuple[str, ...]) -> tuple[str, ...]:
        """Return `rules`, or no rules if one contains a key."""
        return rules if all(self.session.config.redact(rule) == rule for rule in rules) else ()

    async def _request_approval(
        self,
        agent: Agent,
        access: Access,
        call: Call | None,
        ask_decision: PermissionDecision,
        evaluate_policy: Callable[[], Awaitable[PermissionDecision]],
    ) -> PermissionDecision:
        """Return the user's decision, or the policy's new decision if the mode or rules change first."""
        redact = self.session.config.redact
        action, subject = await self._summarize_access(agent, access)
        rules = self._drop_rules_with_secrets(ask_decision.suggested_rules)
        request = PermissionRequest(
            action, redact(subject), redact(ask_decision.reason), "", rules, ask_decision.confinement != "no"
        )
        for decider in self.deciders:
            if answer := await decider(agent, request, call):
                if answer.choice == "deny":
                    return PermissionDecision("deny", f"A hook refused it. {answer.reason}".strip())
                if not ask_decision.requires_user:
                    return replace(ask_decision, verdict="allow", reason="A hook allowed it.")
        if self.approver and get_effective_mode(agent) != "dontAsk":
            if (answer := await self.approver(agent, request, call)).choice == "deny":
                return PermissionDecision("deny", answer.reason)
            if (current_decision := await evaluate_policy()).verdict == "deny":  # the answer may have added a rule
                return current_decision
            return replace(ask_decision, verdict="allow", reason=f"The script allowed it. {ask_decision.reason}")
        if not self.session.requests.interactive or get_effective_mode(agent) == "dontAsk":
            return PermissionDecision("deny", _format_unattended_denial(request))
        request = replace(request, detail=redact(await access_summary.format_access_detail(access)))
        answer_future = asyncio.ensure_future(self.session.requests.ask(agent, request, PermissionAnswer))
        try:
            while not answer_future.done():
                if (
                    current_decision := await self.wait_for_answer_or_change(
                        answer_future, ask_decision, evaluate_policy
                    )
                ) != ask_decision and not answer_future.done():
                    return current_decision
        finally:
            answer_future.cancel()
            await asyncio.wait([answer_future])
        if (current_decision := await evaluate_policy()).verdict == "deny":
            return current_decision
        return self._apply_answer(
            agent, request, ask_decision, answer_future.result() or PermissionAnswer("deny"), call
        )

    async def wait_for_answer_or_change(
        self,
        answer_future: "asyncio.Future[Any]",
        ask_decision: PermissionDecision,
        evaluate_policy: Callable[[], Awaitable[PermissionDecision]],
    ) -> PermissionDecision:
        """Return the current decision: at once if it differs from `ask_decision`, else after an answer or a change."""
        changed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._change_waiters.add(changed)
        try:
            if (current_decision := await evaluate_policy()) == ask_decision:
                futures: list[asyncio.Future[Any]] = [answer_future, changed]
                await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
            return current_decision
        finally:
            self._change_waiters.discard(changed)

    def _notify_policy_changed(self) -> None:
        while self._change_waiters:
            self._change_waiters.pop().set_result(None)

    def _apply_answer(
        self,
        agent: Agent,
        request: PermissionRequest,
        ask_decision: PermissionDecision,
        answer: PermissionAnswer,
        call: Call | None,
    ) -> PermissionDecision:
        subject = "it"  # the call's row in the transcript shows the subject
        if request.action == "confirm":
            subject = "the schedule"
        elif not call or call.request.name not in _ACCESS_DECLARING_TOOLS:
            subject = f"`{one_line(request.subject, _MAX_NOTICE_CHARS)}`"
        if answer.choice == "deny":
            agent.add_notice(f"You denied {subject}" + (f": {answer.reason}" if answer.reason else "."), echo=True)
            detail = f"and said: {answer.reason}" if answer.reason else _NO_WORKAROUND_INSTRUCTION
            return PermissionDecision("deny", f"The user refused this, {detail}", is_user_decision=True)
        scope_suffix = " once"
        if answer.choice == "always" and request.suggested_rules:
            try:
                self._rule_set.save_rules("allow", request.suggested_rules)
                scope_suffix = f" and saved {', '.join(request.suggested_rules)}"
            except (SettingsError, OSError) as error:
                self.session.emit_alert(f"The rule may not be saved. {self.session.format_error(error)}")
        sandbox_suffix = " outside the sandbox" if request.action == "run" and not request.sandboxed else ""
        agent.add_notice(f"You allowed {subject}{sandbox_suffix}{scope_suffix}.", echo=True)
        return replace(ask_decision, verdict="allow", reason=f"You allowed it{scope_suffix}. {ask_decision.reason}")


def _format_unattended_denial(request: PermissionRequest) -> str:
    rules = shlex.join(request.suggested_rules)
    remedy = f" The user can allow it with --allowedTools {rules}." if rules else ""
    return (
        f"{request.reason} Nobody can be asked for permission in this run. "
        f"Carry on without it if you can, and say what was left undone.{remedy}"
    )
