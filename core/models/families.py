"""Infers a model's limits and capabilities from its name."""

import re

from msgspec import Struct

ALIASES = {
    "sonnet": "claude-sonnet-5-6",
    "opus": "claude-opus-5-6",
    "haiku": "claude-haiku-5-5",
    "fable": "claude-fable-5-2",
}
DEFAULT_MODELS = {"anthropic": ALIASES["sonnet"], "openai": "gpt-6.2-sol"}
SMALL_MODELS = {"anthropic": ALIASES["haiku"], "openai": "gpt-6-luna"}

_CLAUDE_PATTERN = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d{1,2})(?!\d))?")
_GPT_PATTERN = re.compile(r"(?:^|/)(?:gpt-(\d+)(?:\.(\d+))?|o\d(?:-|$))")
_GEMINI_PATTERN = re.compile(r"gemini-(?!1\.|2\.0|.*(?:image|tts|live|embed|audio))")
_LONG_THINKING_PATTERN = re.compile(r"deepseek(?!-coder)|kimi|(?<![a-z])glm-?(?:4[.p][5-9]|[5-9])")
_LONG_THINKING_LIMIT = 65_536


class ModelFamily(Struct, frozen=True):
    vendor: str = ""
    version: tuple[int, int] = (0, 0)
    window: int | None = None
    max_output: int | None = None
    supports_reasoning: bool = False  # accepts an effort, and decides itself when to think
    initial_output: int = 32_000  # the output limit of a first request, if `max_output` is known


def detect_model_family(model_id: str) -> ModelFamily:
    name = model_id.lower()
    if match := _CLAUDE_PATTERN.search(name):
        version = (int(match[1]), int(match[2] or 0))
        if version >= (4, 6):
            return ModelFamily("anthropic", version, 1_000_000, 128_000, supports_reasoning=True)
        return ModelFamily("anthropic", version, 200_000, 64_000 if version >= (4, 5) else None)
    if match := _GPT_PATTERN.search(name):
        version = (int(match[1] or 0), int(match[2] or 0))
        if version >= (5, 0):
            return ModelFamily("openai", version, 400_000, 128_000, supports_reasoning="chat" not in name)
        return ModelFamily("openai", version, supports_reasoning=not match[1])
    if _GEMINI_PATTERN.search(name):
        return ModelFamily(window=1_048_576, max_output=_LONG_THINKING_LIMIT, initial_output=_LONG_THINKING_LIMIT)
    if _LONG_THINKING_PATTERN.search(name):  # no window: these open models also run on servers with a small one
        return ModelFamily(max_output=2 * _LONG_THINKING_LIMIT, initial_output=_LONG_THINKING_LIMIT)
    return ModelFamily("anthropic" if name.startswith("claude") or name in ALIASES else "")
