"""Prompt cache and cost calculations on recorded requests."""

from tests.support.model_server import BYTES_PER_TOKEN, list_prompt_blocks


def get_prompt_blocks(request):
    return [
        {key: value for key, value in block.items() if key != "cache_control"} for block in list_prompt_blocks(request)
    ]


def is_prompt_prefix(earlier, later):
    old = get_prompt_blocks(earlier)
    return get_prompt_blocks(later)[: len(old)] == old


def count_billed_tokens(requests):
    """Return the input tokens of `requests`, weighted 0.1 if cached and 1.25 otherwise."""
    return sum(r.cached_bytes * 0.1 + (r.prompt_bytes - r.cached_bytes) * 1.25 for r in requests) / BYTES_PER_TOKEN
