"""Queries a server's model list and the models' limits."""

import asyncio
import re
from typing import Any

from msgspec import Struct

from harness_tui.core.models.connection import ProviderConnection
from harness_tui.core.models.errors import ApiErrorResponse, RetryableError, classify_error
from harness_tui.core.models.exchange import ModelError

LIST_TIMEOUT_SECONDS = 10
_OLLAMA_LOAD_TIMEOUT_SECONDS = 120
_WINDOW_FIELDS = (
    "n_ctx",
    "max_model_len",
    "max_input_tokens",
    "max_input_token_length",
    "context_length",
    "context_window",
    "max_context_length",
)
_OUTPUT_FIELDS = ("max_tokens", "max_output_tokens", "max_completion_tokens", "max_output_token_length")
_NON_CHAT_MODEL_PATTERN = re.compile(r"embed|rerank|whisper|tts|transcribe|audio|realtime|image|dall-e|sora|moderation")


class ModelInfo(Struct, frozen=True):
    id: str
    window: int | None = None
    max_output: int | None = None
    owner: str = ""

    @property
    def is_chat_model(self) -> bool:
        return not _NON_CHAT_MODEL_PATTERN.search(self.id)


async def list_models(connection: ProviderConnection, timeout_seconds: float = LIST_TIMEOUT_SECONDS) -> list[ModelInfo]:
    provider = connection.provider
    if provider.endpoint:
        return []  # a cloud lists its deployments only in its management API
    await connection.ensure_ready()
    try:
        async with asyncio.timeout(timeout_seconds):
            body = await connection.fetch_json("/models?limit=1000" if provider.vendor == "anthropic" else "/models")
    except ApiErrorResponse as response:
        if response.status in (404, 405, 501):
            return []  # not every server has a list
        error = classify_error(response, provider, "a list of models")
        if isinstance(error, RetryableError):
            error = ModelError(f"{provider.host} did not list its models ({error.detail}); try again later.")
        raise error from None
    except (RetryableError, TimeoutError) as failure:
        reason = f" ({failure})" if str(failure) else ""
        raise ModelError(
            f"{provider.host} did not list its models{reason}; check its address and that it runs."
        ) from None
    return [_parse_model_info(row) for row in _extract_rows(body, "data") if isinstance(row.get("id"), str)]


async def find_model_info(connection: ProviderConnection, model_id: str, timeout_seconds: float) -> ModelInfo | None:
    """Look up `model_id`, ignoring failures: the first real request reports them better."""
    try:
        models = await list_models(connection, timeout_seconds)
    except ModelError:
        return None
    model_info = next((model_info for model_info in models if model_info.id in (model_id, f"{model_id}:latest")), None)
    if model_info is None and len(models) == 1 and models[0].owner == "llamacpp":
        return models[0]  # it serves its one model under any name
    if (
        model_info
        and not model_info.window
        and (model_info.owner == "library" or connection.provider.host.endswith(":11434"))
    ):
        return ModelInfo(model_info.id, await _fetch_ollama_window(connection, model_info.id))
    return model_info


async def _fetch_ollama_window(connection: ProviderConnection, model_id: str) -> int | None:
    """Ollama silently truncates a prompt that does not fit, and reports the context window only of a loaded model."""
    root = connection.provider.url.removesuffix("/v1")
    try:
        async with asyncio.timeout(_OLLAMA_LOAD_TIMEOUT_SECONDS):
            await connection.fetch_json(f"{root}/api/generate", {"model": model_id, "stream": False})
            loaded = _extract_rows(await connection.fetch_json(f"{root}/api/ps"), "models")
    except (ApiErrorResponse, RetryableError, TimeoutError):
        return None
    return next((_find_integer_field(row, _WINDOW_FIELDS) for row in loaded if row.get("model") == model_id), None)


def _extract_rows(body: Any, field: str) -> list[dict[str, Any]]:
    rows = body.get(field) if isinstance(body, dict) else body
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []


def _parse_model_info(row: dict[str, Any]) -> ModelInfo:
    return ModelInfo(
        row["id"],
        _find_integer_field(row, _WINDOW_FIELDS),
        _find_integer_field(row, _OUTPUT_FIELDS),
        str(row.get("owned_by") or ""),
    )


def _find_integer_field(row: dict[str, Any], names: tuple[str, ...]) -> int | None:
    parts = (row.get("meta"), row, row.get("top_provider"), row.get("token_limits"))  # llama.cpp, OpenRouter, Ark
    sections = [section for section in parts if isinstance(section, dict)]
    values = (section.get(name) for name in names for section in sections)
    return next((value for value in values if isinstance(value, int) and value > 1), None)
