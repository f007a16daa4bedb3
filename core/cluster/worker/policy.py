"""A worker's replica of the engine's mode, rules and agents, from which it decides accesses to its own files."""

from msgspec.structs import replace

from harness_tui.core.agent.access import Read, RunAccess, WriteAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.cluster.messages import AgentState, PolicyState
from harness_tui.core.cluster.worker.configuration import RuleTranslator
from harness_tui.core.errors import HarnessError
from harness_tui.core.safety.authorization.policy import PermissionPolicy
from harness_tui.core.safety.authorization.tool_policy import ToolPolicy, ToolPolicyEnforcer
from harness_tui.core.safety.permissions.decision import PermissionDecision
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.permissions.rules import VERDICTS, PermissionRule, RuleVerdict
from harness_tui.core.safety.sandbox.manager import SandboxManager


class ReplicatedRuleSet(PermissionRuleSet):
    """The engine's rules, and the deny rules of this machine's own settings."""

    def __init__(self, session: Session, translator: RuleTranslator) -> None:
        super().__init__(session)
        self.translator = translator
        self.turn_rules_by_agent: dict[str, list[PermissionRule]] = {}
        self._own_denials = [*super().get_rules("deny"), *translator.list_checkout_denials()]
        self._engine_rules: tuple[PermissionRule, ...] = ()
        self._rules_by_verdict: dict[RuleVerdict, list[PermissionRule]] = {"deny": self._own_denials}

    async def load_nested_rules(self) -> None:
        """The engine's rules include them."""

    def get_rules(self, verdict: RuleVerdict, agent: Agent | None = None) -> list[PermissionRule]:
        rules = self._rules_by_verdict.get(verdict, [])
        return rules + self.turn_rules_by_agent.get(agent.name, []) if agent and verdict == "allow" else rules

    def set_engine_rules(self, rules: tuple[PermissionRule, ...]) -> None:
        if rules != self._engine_rules:
            self._engine_rules = rules
            translated = [*self.translate_rules(rules), *self._own_denials]
            self._rules_by_verdict = {
                verdict: [rule for rule in translated if rule.verdict == verdict] for verdict in VERDICTS
            }
            self._notify_listeners()

    def translate_rules(self, rules: tuple[PermissionRule, ...]) -> list[PermissionRule]:
        return [each for rule in rules for each in self.translator.translate_rule(rule)]


class PolicyReplica:
    def __init__(
        self,
        session: Session,
        rule_set: ReplicatedRuleSet,
        permission_policy: PermissionPolicy,
        tool_policies: ToolPolicyEnforcer,
        sandbox: SandboxManager,
    ) -> None:
        self._session = session
        self._rule_set = rule_set
        self._permission_policy = permission_policy
        self._tool_policies = tool_policies
        self._sandbox = sandbox

    async def apply_state(self, state: PolicyState) -> None:
        session = self._session
        session.mode = state.mode
        self._rule_set.set_engine_rules(state.rules)
        for agent_state in state.agents:
            self._update_agent(agent_state)
        for name in session.agents.keys() - {each.name for each in state.agents}:
            await session.remove_agent(session.agents[name])

    async def decide_access(
        self, agent_name: str, access: Read | WriteAccess | RunAccess, tool: str
    ) -> PermissionDecision:
        """Raises `HarnessError` if the agent has left, or the path exists only in its commands' private /tmp."""
        if (agent := self._session.agents.get(agent_name)) is None:
            raise HarnessError(f"The agent {agent_name} has left the session, so nothing was run.", "not_found")
        if isinstance(access, Read):
            self._sandbox.check_private_tmp_path(agent, access.path)
        return await self._permission_policy.decide_access(agent, access, tool)

    def _update_agent(self, state: AgentState) -> None:
        session, translate_rules = self._session, self._rule_set.translate_rules
        role = replace(state.role, name=state.name)  # a tool policy belongs to a role, so each agent needs its own
        agent = session.agents.get(state.name) or session.add_agent(state.name, role)
        agent.role = role
        agent.parent = session.agents.get(state.parent_name)
        agent.restriction = state.restriction
        if state.working_directory.is_relative_to(session.paths.workspace):
            agent.working_directory = state.working_directory
        self._rule_set.turn_rules_by_agent[state.name] = translate_rules(state.turn_rules)
        self._tool_policies.restrict_role(role, ToolPolicy("", (), tuple(translate_rules(state.read_denials))))
