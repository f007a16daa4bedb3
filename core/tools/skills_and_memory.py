"""load_skill and remember."""

from harness_tui.core.agent.tool import TEAM_AGENT_KINDS, AnyTool, Args, Call, Tool, ToolOutcome
from harness_tui.core.instructions.skill_invocation import SkillInvoker
from harness_tui.core.memory.store import MemoryKind, MemoryStore

MAX_SKILL_CHARS = 100_000


class LoadSkillArgs(Args, frozen=True):
    name: str
    arguments: str = ""


class RememberArgs(Args, frozen=True):
    name: str
    description: str
    body: str
    type: MemoryKind | None = None


class SkillAndMemoryTools:
    def __init__(self, skill_invoker: SkillInvoker, memories: MemoryStore) -> None:
        self._skill_invoker = skill_invoker
        self._memories = memories

    @property
    def tools(self) -> list[AnyTool]:
        return [
            Tool("load_skill", "Get a skill's instructions.", LoadSkillArgs, "coordinate", self._load_skill),
            Tool(
                "remember",
                "Save a durable fact that the code does not show, for later conversations. The same name corrects it.",
                RememberArgs,
                "coordinate",
                self._save_memory,
                agent_kinds=TEAM_AGENT_KINDS,
            ),
        ]

    async def _load_skill(self, call: Call, args: LoadSkillArgs) -> str:
        # Raise the limit, because truncation would drop the middle of the instructions.
        call.max_chars = max(call.max_chars, min(MAX_SKILL_CHARS, call.agent.model.window // 2))
        return await self._skill_invoker.load(call.agent, args.name, args.arguments, call.request.id)

    async def _save_memory(self, call: Call, args: RememberArgs) -> ToolOutcome:
        existing = self._memories.find(args.name)
        saved = self._memories.save(args.name, args.description, args.body, args.type)
        verb = "Corrected" if existing else "Saved"
        return ToolOutcome(f"{verb} the memory {saved.name}.", summary=verb.lower())
