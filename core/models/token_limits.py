"""A model's known context window and maximum output, and the output limit of each request."""

import re
from typing import NamedTuple

from harness_tui.core.models.errors import OutputLimitTooLargeError
from harness_tui.core.models.exchange import ContextOverflowError, CreditError, TokenRateLimitError
from harness_tui.core.models.families import ModelFamily

DEFAULT_CONTEXT_WINDOW = 128_000
DEFAULT_MAX_OUTPUT_TOKENS = 65_536
_DEFAULT_INITIAL_OUTPUT_TOKENS = 8192
MIN_OUTPUT_TOKENS = 512
_MIN_OUTPUT_RATIO = 0.15
_GROWTH_FACTOR = 4
_MAX_PROMPT_RATIO = 1.5  # a short prompt's ratio mostly reflects the server's template
_TEMPLATE_TOKENS = 256  # what a server adds to a prompt
_MIN_USEFUL_OUTPUT_TOKENS = 4096  # below it, compacting the prompt is better than truncating replies


class _RateLimit(NamedTuple):
    """A limit on tokens per minute that a request's output limit counts toward."""

    tokens: int
    prompt_ratio: float  # the tokens that the server counts for each estimated prompt token


class TokenLimits:
    def __init__(self, family: ModelFamily, window: int | None, max_output: int | None) -> None:
        """`window` and `max_output` are the user's settings, which override model lists and price tables."""
        self.window_fixed = window is not None
        self._output_fixed = max_output is not None
        self.window = window or family.window or DEFAULT_CONTEXT_WINDOW
        self.window_known = bool(window or family.window)
        self.max_output = max_output or family.max_output or DEFAULT_MAX_OUTPUT_TOKENS
        # Most compatible servers refuse a request whose prompt and limit together exceed the window.
        self._shares_window = not family.vendor
        self._initial_output = family.initial_output
        self._rate_limit: _RateLimit | None = None
        self._default_output_limit = (
            self._initial_output if max_output or family.max_output else _DEFAULT_INITIAL_OUTPUT_TOKENS
        )

    def apply_reported_limits(self, window: int | None, max_output: int | None = None) -> None:
        if window and not self.window_fixed:
            self.window = window
            self.window_known = True
        if max_output and not self._output_fixed:
            self.max_output = max_output
            self._default_output_limit = self._initial_output

    def set_context_window(self, tokens: int) -> None:
        self.window = tokens
        self.window_known = True
        self.window_fixed = True

    def get_output_limit(self, tokens: int) -> int:
        """Return the output limit for a prompt of `tokens`.

        That overestimates, so a share of the window is the minimum.
        """
        remaining_tokens = max(
            self.window - tokens - _TEMPLATE_TOKENS, int(self.window * _MIN_OUTPUT_RATIO), MIN_OUTPUT_TOKENS
        )
        output_limit = min(
            self._default_output_limit, self.max_output, remaining_tokens if self._shares_window else self.max_output
        )
        if rate_limit := self._rate_limit:
            available = rate_limit.tokens - int(tokens * rate_limit.prompt_ratio) - _TEMPLATE_TOKENS
            # With less, the server's rejection starts a compaction, or shows that the limit was raised.
            if available >= _get_min_useful_output(rate_limit.tokens):
                return min(output_limit, available)
        return output_limit

    def raise_output_limit(self, output_limit: int, tokens: int) -> bool:
        """Raise the limit after a truncation at `output_limit`.

        It stays raised, so the next long reply is billed once.
        """
        self._default_output_limit = max(self._default_output_limit, output_limit * _GROWTH_FACTOR)
        return self.get_output_limit(tokens) > output_limit

    def lower_output_limit(self, output_limit: int, error_text: str) -> bool:
        """Lower the limit after `output_limit` was rejected: to the maximum that `error_text` names, or to half."""
        if output_limit <= MIN_OUTPUT_TOKENS:
            return False
        matches = re.findall(r"(?<![\w.-])(\d{4,6})(?![\w-])( \(exclusive)?", error_text, re.ASCII)
        numbers = (int(number) - bool(exclusive) for number, exclusive in matches)
        self.max_output = max((n for n in numbers if MIN_OUTPUT_TOKENS <= n < output_limit), default=output_limit // 2)
        return True

    def find_retry_limit(
        self,
        error: CreditError | ContextOverflowError | TokenRateLimitError,
        output_limit: int,
        tokens: int,
        repeated: bool,
    ) -> int | None:
        """Return a limit below `output_limit` with which the rejected request can succeed, or None.

        `tokens` is the estimated prompt size. `repeated` is True if `output_limit` already came from this method.
        The result applies to one request, since credit and prompt size change. A rate limit is remembered.
        """
        available, minimum = 0, MIN_OUTPUT_TOKENS
        match error:
            case OutputLimitTooLargeError():
                # vLLM stops counting a prompt once it is too long, so the remainder shrinks by one token per attempt.
                available = min(error.remaining_tokens, output_limit // 2) if repeated else error.remaining_tokens
            case CreditError(affordable_tokens=int(affordable)):
                available = min(affordable, output_limit * 9 // 10) if repeated else affordable
            case TokenRateLimitError(limit=int(rate_limit), requested_tokens=int(requested)) if not repeated:
                # Groq counts the prompt plus the output limit; other servers count one of the two.
                prompt = requested - output_limit if requested - output_limit > tokens / 2 else min(tokens, requested)
                available = rate_limit - prompt
                minimum = _get_min_useful_output(rate_limit)
                if minimum <= available < output_limit:
                    self._rate_limit = _RateLimit(rate_limit, min(max(1, prompt / max(tokens, 1)), _MAX_PROMPT_RATIO))
            case ContextOverflowError(may_count_output=True) if (
                self._shares_window and output_limit > _DEFAULT_INITIAL_OUTPUT_TOKENS
            ):
                available = min(_DEFAULT_INITIAL_OUTPUT_TOKENS, (error.window or self.window) - tokens)
        return available if minimum <= available < output_limit else None

    def is_window_full(self, prompt_tokens: int, output_tokens: int) -> bool:
        """Return whether a truncated reply hit the context window rather than the output limit."""
        if self.window_known:
            return prompt_tokens > self.window * 0.75 and prompt_tokens + output_tokens >= self.window * 0.99
        return prompt_tokens > DEFAULT_CONTEXT_WINDOW / 5 and output_tokens <= 2


def _get_min_useful_output(rate_limit: int) -> int:
    return max(MIN_OUTPUT_TOKENS, min(_MIN_USEFUL_OUTPUT_TOKENS, rate_limit // 8))
