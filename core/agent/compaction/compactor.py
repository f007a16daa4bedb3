"""Decides before each request whether to trim or summarise the conversation."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.compaction.history_items import split_into_rounds
from harness_tui.core.agent.compaction.images import list_images, remove_oldest_images
from harness_tui.core.agent.compaction.retention import list_visible_sources
from harness_tui.core.agent.compaction.summary import can_summarise, summarise_conversation
from harness_tui.core.agent.compaction.trim import RetentionPolicy, TrimPlan, plan_trim
from harness_tui.core.agent.file_reads import FileReadTracker
from harness_tui.core.agent.prompt_cache import PromptCacheTracker, get_cache_price_ratios
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.slash_commands import SlashCommand, SlashCommandRegistry
from harness_tui.core.agent.system_prompt import resend_context
from harness_tui.core.agent.token_estimator import BYTES_PER_TOKEN, estimate_history_tokens
from harness_tui.core.errors import HarnessError, TurnHaltedError
from harness_tui.core.events import ModelChanged
from harness_tui.core.models.exchange import (
    ContextOverflowError,
    ImageCountError,
    RequestLimitError,
    TokenRateLimitError,
)
from harness_tui.core.models.messages import Message
from harness_tui.core.text import pluralize

RETAINED_ROUND_COUNT = 6
MIN_PROMPT_BATCHES = 4  # a cached prompt is trimmed only from this many times `context.clear_batch`
EXPIRED_RETENTION_FACTOR = 2  # a trim that no size forces retains more
MAX_OUTLINE_CHARS = 20_000
OUTLINE_CHARS_PER_TOKEN = 0.1  # of the context window, so that an outline takes under 3% of a small one
READ_RETENTION_RATIO = 0.25  # of the context window
REFETCH_THRESHOLD = 3  # this many repeated reads of cleared results mean that too little was retained
MAX_RETENTION_FACTOR = 16
MIN_CONTEXT_WINDOW = 2048
TRIM_TARGET_RATIO = 0.6  # of the context window; no summary is needed if trimming reaches it


@dataclass
class _CompactionState:
    tokens_at_last_plan: int = 0  # the prompt size when `removable_tokens` was last computed
    removable_tokens: int = 0  # tokens that trimming would remove
    retention_cost_tokens: float = 0  # the cost so far of resending `removable_tokens`, in input tokens
    min_summary_tokens: int = 0  # no automatic summary below this size, since the last one failed or was no smaller
    pending_summary_focus: str | None = None  # the focus of a requested summary
    retention_factor: int = 1  # of the last trim
    # The sources that the last trim removed from the context.
    evicted_sources: set[tuple[str, str]] = field(default_factory=set)


class ContextCompactor:
    def __init__(
        self,
        session: Session,
        slash_commands: SlashCommandRegistry,
        read_tracker: FileReadTracker,
        prompt_cache: PromptCacheTracker,
    ) -> None:
        self._session = session
        self._prompt_cache = prompt_cache
        self._read_tracker = read_tracker
        self._states: WeakKeyDictionary[Agent, _CompactionState] = WeakKeyDictionary()
        command = SlashCommand(
            "compact", "Replace the conversation so far by a summary", "[FOCUS]", self._run_compact_command
        )
        slash_commands.register_commands("context", [command])
        session.subscribe(ModelChanged, self._on_model_changed)

    def _on_model_changed(self, event: ModelChanged) -> None:
        """`min_summary_tokens` may exceed the new model's context window."""
        if agent := self._session.agents.get(event.agent):
            self._get_state(agent).min_summary_tokens = 0

    async def _run_compact_command(self, focus: str) -> None:
        if not (lead := self._session.lead).busy and not can_summarise(lead):
            raise HarnessError("There is nothing to summarise yet.", "invalid_state")
        self.request_summary(lead, focus.strip())

    def request_summary(self, agent: Agent, focus: str = "") -> None:
        """Summarise now if `agent` is idle, otherwise before its next request."""

        async def run_summary_turn() -> str:
            await agent.model.ensure_ready()
            await self._summarise_history(agent, focus, requested=True)
            return ""

        if not agent.try_start_turn(run_summary_turn):
            self._get_state(agent).pending_summary_focus = focus

    def _get_state(self, agent: Agent) -> _CompactionState:
        return self._states.setdefault(agent, _CompactionState())

    async def compact_if_needed(self, agent: Agent) -> None:
        state, token_count, window = self._get_state(agent), agent.token_estimator.tokens, agent.model.window
        if state.pending_summary_focus is not None:
            focus, state.pending_summary_focus = state.pending_summary_focus, None
            await self._try_summary(agent, focus, requested=True)
        elif token_count > max(window * self._session.settings.context.summarise_at, state.min_summary_tokens):
            await self._free_context(agent)
        elif self._session.settings.context.clear_old_results:
            self._trim_if_cost_effective(agent, state, token_count)

    def _trim_if_cost_effective(self, agent: Agent, state: _CompactionState, token_count: int) -> None:
        """Trim if the prompt cache has expired, or once resending the removable tokens has cost a cache rewrite."""
        batch = self._session.settings.context.clear_batch
        read, write = get_cache_price_ratios(agent.model)
        state.retention_cost_tokens += state.removable_tokens * read
        if token_count < batch:
            return
        is_expired = self._prompt_cache.is_expired(agent)
        if not is_expired and abs(token_count - state.tokens_at_last_plan) < batch / 8:
            return
        state.tokens_at_last_plan = token_count
        # Outlines are slow to build and small, so the estimate omits them.
        state.removable_tokens = _estimate_saved_tokens(agent, self._plan_trim(agent, with_outlines=False).messages)
        is_due = is_expired or (
            token_count >= batch * MIN_PROMPT_BATCHES
            and state.retention_cost_tokens >= (token_count - state.removable_tokens) * (write - read)
        )
        if is_due and state.removable_tokens >= batch:
            self._apply_trim(agent, self._plan_trim(agent))

    async def _free_context(self, agent: Agent) -> None:
        plan = self._plan_trim(agent)
        is_sufficient = (
            agent.token_estimator.tokens - _estimate_saved_tokens(agent, plan.messages)
            < agent.model.window * TRIM_TARGET_RATIO
        )
        trimmed = self._session.settings.context.clear_old_results and is_sufficient and self._apply_trim(agent, plan)
        if not trimmed and can_summarise(agent):
            await self._try_summary(agent, "", requested=False)

    async def reduce_request(self, agent: Agent, error: RequestLimitError) -> bool:
        """Reduce the quantity that `error` limits. Only `ContextOverflowError` changes the context window."""
        if isinstance(error, ContextOverflowError):
            return await self._handle_overflow(agent, error)
        images, tokens = list_images(agent.conversation.messages), agent.token_estimator.tokens
        half = len(images) // 2
        if isinstance(error, ImageCountError):
            # Staying a quarter below the limit avoids a cache reset for every further image.
            keep_count = error.limit - error.limit // 4 if error.limit and error.limit < len(images) else half
            return self._remove_images(agent, error, len(images) - keep_count)
        if isinstance(error, TokenRateLimitError):
            max_tokens = min(error.limit or tokens // 2, tokens)
        elif sum(len(image.data) for image in images) > tokens * BYTES_PER_TOKEN / 2:
            return self._remove_images(agent, error, len(images) - half)
        else:
            max_tokens = tokens // 2
        return await self._compact_to(agent, error, max_tokens) or self._remove_images(agent, error, len(images) - half)

    def _remove_images(self, agent: Agent, error: RequestLimitError, count: int) -> bool:
        if count:
            cause = f"{pluralize(count, 'image')} removed"
            self._replace_history(agent, cause, remove_oldest_images(agent.conversation.messages, count))
            agent.add_notice(f"{error.description}. {cause} from the context, oldest first.", "warning")
        return count > 0

    async def _compact_to(self, agent: Agent, error: RequestLimitError, max_tokens: int) -> bool:
        """Clear old results if that leaves enough of `max_tokens` free, else summarise. True if the prompt shrank."""
        if not can_summarise(agent):
            return False
        before, max_tokens = agent.token_estimator.tokens, max(max_tokens, MIN_CONTEXT_WINDOW)
        agent.add_notice(f"{error.description}. The conversation is compacted to fit.", "warning")
        plan = self._plan_trim(agent, max_tokens)
        is_sufficient = before - _estimate_saved_tokens(agent, plan.messages) < max_tokens * TRIM_TARGET_RATIO
        trimmed = self._session.settings.context.clear_old_results and is_sufficient and self._apply_trim(agent, plan)
        if not trimmed:
            await self._summarise_or_trim(agent, max_tokens)
        return agent.token_estimator.tokens < before * 0.9

    async def _summarise_or_trim(self, agent: Agent, max_tokens: int | None = None) -> None:
        if can_summarise(agent) and not await self._try_summary(agent, "", requested=False, max_tokens=max_tokens):
            self._apply_trim(
                agent,
                plan_trim(agent.conversation.messages, RetentionPolicy(1, 2, read_tokens=0), agent.get_output_path),
            )

    async def _handle_overflow(self, agent: Agent, error: ContextOverflowError) -> bool:
        """Handle a context overflow. If `error` names no window, this request's size is an upper bound."""
        before, was_small_context = agent.token_estimator.tokens, agent.small_context
        agent.model.set_context_window(
            error.window or min(agent.model.window, max(MIN_CONTEXT_WINDOW, int(before * 0.9)))
        )
        agent.token_estimator.record_token_count(max(before, agent.model.window))
        before = agent.token_estimator.tokens
        await self._summarise_or_trim(agent)
        return agent.token_estimator.tokens < before or agent.small_context != was_small_context

    def _plan_trim(self, agent: Agent, max_tokens: int | None = None, with_outlines: bool = True) -> TrimPlan:
        window = max_tokens or agent.model.window
        is_optional = agent.token_estimator.tokens < window * TRIM_TARGET_RATIO and self._prompt_cache.is_expired(agent)
        min_factor = EXPIRED_RETENTION_FACTOR if is_optional else 1
        policy = RetentionPolicy(
            self._session.settings.context.keep_results,
            RETAINED_ROUND_COUNT,
            window * READ_RETENTION_RATIO,
            max(self._compute_retention_factor(agent), min_factor),
            min(MAX_OUTLINE_CHARS, int(window * OUTLINE_CHARS_PER_TOKEN)) if with_outlines else 0,
        )
        return plan_trim(agent.conversation.messages, policy, agent.get_output_path)

    def _compute_retention_factor(self, agent: Agent) -> int:
        """Return a higher factor for an agent that rereads cleared results, so that it does not reread in a loop."""
        state = self._get_state(agent)
        missed = (
            len(state.evicted_sources & list_visible_sources(split_into_rounds(agent.conversation.messages)))
            >= REFETCH_THRESHOLD
        )
        return min(state.retention_factor * 2, MAX_RETENTION_FACTOR) if missed else max(state.retention_factor // 2, 1)

    def _apply_trim(self, agent: Agent, plan: TrimPlan) -> bool:
        if not plan.cause:
            return False
        plan.save()
        self._replace_history(agent, plan.cause, plan.messages)
        return True

    async def _try_summary(self, agent: Agent, focus: str, requested: bool, max_tokens: int | None = None) -> bool:
        try:
            await self._summarise_history(agent, focus, requested, max_tokens)
        except TurnHaltedError:
            raise
        except HarnessError as error:
            agent.add_notice(f"No summary was made, and the conversation is unchanged. {error}", "warning")
            return False
        else:
            return True
        finally:
            self._get_state(agent).min_summary_tokens = agent.token_estimator.tokens + agent.model.window // 20

    async def _summarise_history(
        self, agent: Agent, focus: str, requested: bool, max_tokens: int | None = None
    ) -> None:
        for callback in self._session.callbacks.before_compaction:
            await callback(agent, requested, focus)
        agent.set_activity("thinking", "writing a summary")
        before, messages = agent.token_estimator.tokens, await summarise_conversation(agent, focus, max_tokens)
        cause = "a summary was asked for" if requested else "a summary near the end of the window"
        cause = "a summary to fit a limit of the server" if max_tokens else cause
        self._replace_history(agent, cause, messages, summary=True)
        agent.add_notice(f"Summarised: {before:,} tokens of context became about {agent.token_estimator.tokens:,}.")

    def _replace_history(self, agent: Agent, cause: str, messages: list[Message], summary: bool = False) -> None:
        retention_factor, evicted_sources = (
            self._compute_retention_factor(agent),
            list_visible_sources(split_into_rounds(agent.conversation.messages))
            - list_visible_sources(split_into_rounds(messages)),
        )
        with self._session.store.transaction():
            agent.conversation.start_epoch(cause, messages, summary=summary)
            self._read_tracker.invalidate_reads(agent, [name for kind, name in evicted_sources if kind == "file"])
        resend_context(agent, self._session.callbacks.context_providers)
        self._states[agent] = _CompactionState(
            tokens_at_last_plan=agent.token_estimator.tokens,
            retention_factor=retention_factor,
            evicted_sources=evicted_sources,
        )
        self._session.emit(self._session.usage_tracker.build_usage_event(agent))


def _estimate_saved_tokens(agent: Agent, messages: list[Message]) -> int:
    return int(
        (estimate_history_tokens(agent.conversation.messages) - estimate_history_tokens(messages))
        * agent.token_estimator.scale_factor
    )
