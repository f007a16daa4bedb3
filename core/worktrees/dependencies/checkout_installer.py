"""Offers the user's own checkout the install that a landed task calls for."""

import asyncio

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.models.messages import create_note
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.permissions import audit_store
from harness_tui.core.safety.permissions.decision import get_effective_mode
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.permissions.rules import escape_wildcards
from harness_tui.core.safety.requests import PermissionAnswer, PermissionRequest
from harness_tui.core.worktrees.dependencies.commands import run_install
from harness_tui.core.worktrees.dependencies.manifests import Install
from harness_tui.core.worktrees.dependencies.pending import PendingInstalls
from harness_tui.core.worktrees.manager import WorktreeManager


class CheckoutInstaller:
    """It asks even in `auto`, since an install can disturb a server that the user runs there."""

    def __init__(
        self,
        session: Session,
        rule_set: PermissionRuleSet,
        permissions: PermissionAuthorizer,
        worktrees: WorktreeManager,
        pending: PendingInstalls,
    ) -> None:
        self._session = session
        self._rule_set = rule_set
        self._permissions = permissions
        self._worktrees = worktrees
        self._pending = pending
        self._offered_installs: set[tuple[Install, str]] = set()
        self._task: asyncio.Task[None] | None = None
        self._has_new_landing = False
        self._is_approval_pending = False
        self._state_changed = asyncio.Event()

    def handle_landing(self) -> None:
        self._has_new_landing = True
        if self._session.running and (not self._task or self._task.done()):
            self._task = self._session.run_in_background(self._offer_installs())
            self._task.add_done_callback(lambda _: self._state_changed.set())

    async def wait_for_installs(self) -> bool:
        """Wait for a running install, but not for the user's answer. It starts no turn, so this returns False."""
        while self._task and not self._task.done() and not self._is_approval_pending:
            self._state_changed.clear()
            await self._state_changed.wait()
        return False

    async def _offer_installs(self) -> None:
        while self._has_new_landing:
            self._has_new_landing = False
            for install, task in (await self._pending.list_pending()).items():
                if (install, task) not in self._offered_installs:
                    await self._offer_install(install, task)

    async def _offer_install(self, install: Install, task: str) -> None:
        lead, command = self._session.lead, install.checkout_command
        workspace = await self._worktrees.get_workspace()
        directory = workspace.repository.root / install.directory
        location = (
            "" if directory == self._session.paths.workspace else f" in {workspace.format_path(install.directory)}"
        )
        reason = f"{task} added dependencies that your checkout{location} lacks."
        is_approved = await self._get_approval(RunAccess(command, directory), reason)
        latest_task = (await self._pending.list_pending()).get(install)
        self._offered_installs |= {(install, task), (install, latest_task or task)}
        if not latest_task:  # the user has installed it meanwhile
            return
        if not is_approved:
            self._report(f"{reason} To install them, run `{command}`{location}.")
            return
        try:
            with self._pending.track_install(workspace.repository.root, install):
                await run_install(self._permissions, lead, RunAccess(command, directory, approved=True), {})
        except HarnessError as error:
            self._report(f"{reason} `{command}` did not install them. {error}")
        else:
            lead.add_notice(f"`{command}` installed the dependencies of {task} in your checkout{location}.", "success")
            self._inform_lead(f"`{command}` has installed the dependencies of {task} in the workspace{location}.")

    async def _get_approval(self, access: RunAccess, reason: str) -> bool:
        session, lead, command = self._session, self._session.lead, access.command
        decision = await self._permissions.preview_decision(lead, access)
        rule = self._rule_set.find_first_rule("allow", lead, lambda each: each.matches_command(command))
        if decision.verdict == "deny" or (decision.verdict == "allow" and (rule or session.mode == "bypass")):
            return decision.verdict == "allow"
        if get_effective_mode(lead) == "dontAsk" or "no_prompts" in self._rule_set.restrictions.switches:
            return False
        rules = () if decision.requires_user else (f"Bash({escape_wildcards(command)})",)
        request = PermissionRequest(
            "run", command, reason, "", rules, sandboxed=decision.confinement != "no", is_from_app=True
        )
        self._is_approval_pending = session.requests.interactive
        self._state_changed.set()
        if self._is_approval_pending:
            self._inform_lead(f"The user is being asked to run `{command}` in the workspace; leave that to them.")
        try:
            answer = await session.requests.ask(lead, request, PermissionAnswer, blocking=False)
        finally:
            self._is_approval_pending = False
        if not answer or answer.choice == "deny":
            audit_store.record_decision(lead, "run", command, False, f"It was not approved. {reason}")
            return False
        if answer.choice == "always":
            try:
                self._rule_set.save_rules("allow", rules)
            except (HarnessError, OSError) as error:
                session.emit_alert(f"The rule may not be saved. {session.format_error(error)}")
        return True

    def _inform_lead(self, text: str) -> None:
        """Add `text` to the lead's next request, without starting a turn."""
        self._session.lead.post_message(create_note(text), trigger_turn=False)

    def _report(self, text: str) -> None:
        if self._session.requests.interactive:
            self._session.lead.add_notice(text, "warning")
        else:
            self._session.emit_alert(text)
