"""Prices and context windows from genai-prices. Lookups are cached on disk, so the table is rarely loaded."""

import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.files import read_text, write_private_file
from harness_tui.core.settings.providers import PriceSettings

_DAY_SECONDS, _HALF_HOUR_SECONDS = 86400, 1800
_HOSTED_MODEL_PATTERN = re.compile(r"claude|gpt-\d|o\d(-|$)|gemini|grok|deepseek-(chat|reasoner)$")
"""Models that cost their list price behind a gateway too. An open model on an unknown server may well be free."""


class Prices(Struct, frozen=True):
    """US dollars per token."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    @classmethod
    def from_per_million(cls, settings: PriceSettings) -> "Prices":
        read, write = (
            settings.input if price is None else price for price in (settings.cache_read, settings.cache_write)
        )
        return cls(settings.input / 1e6, settings.output / 1e6, read / 1e6, write / 1e6)


PriceTiers = tuple[tuple[int, Prices], ...]
"""Prices by the prompt size above which they apply, smallest first."""


class PriceListing(Struct, frozen=True):
    # Prices change at midnight, and some with the time of day.
    expires_at: float = msgspec.field(default=0, name="until")
    tiers: PriceTiers = ()
    window: int | None = None
    matches_server: bool = msgspec.field(default=False, name="for_this_server")


def select_price_tier(tiers: PriceTiers, prompt_tokens: int) -> Prices | None:
    return next((prices for start, prices in reversed(tiers) if prompt_tokens > start or not start), None)


def look_up_prices(cache_path: Path, url: str, model_id: str) -> PriceListing:
    now, key = time.time(), f"{model_id} {url}"
    listings: dict[str, PriceListing] = {}
    with suppress(SettingsError, msgspec.DecodeError):
        listings = msgspec.json.decode(read_text(cache_path) or "{}", type=dict[str, PriceListing])
    listings = {name: listing for name, listing in listings.items() if now < listing.expires_at <= now + _DAY_SECONDS}
    if key not in listings:
        listings[key] = _read_price_table(url, model_id, now)
        with suppress(OSError):
            write_private_file(cache_path, msgspec.json.encode(listings).decode())
    return listings[key]


def _read_price_table(url: str, model_id: str, now: float) -> PriceListing:
    from datetime import UTC, datetime

    from genai_prices.data_snapshot import get_snapshot
    from genai_prices.types import TimeOfDateConstraint

    name = model_id.lower().rpartition("/")[2].rpartition("anthropic.")[2]  # Bedrock's ids have that prefix
    for ref, server in [
        (model_id.removeprefix("models/"), url),
        *([(name, None)] if _HOSTED_MODEL_PATTERN.match(name) else []),
    ]:
        with suppress(LookupError):
            model = get_snapshot().find_provider_model(ref, None, None, server)[1]
            conditions = model.prices if isinstance(model.prices, list) else []
            step = (
                _HALF_HOUR_SECONDS
                if any(isinstance(c.constraint, TimeOfDateConstraint) for c in conditions)
                else _DAY_SECONDS
            )
            tiers = _build_tiers(model.get_prices(datetime.fromtimestamp(now, UTC)))
            return PriceListing((now // step + 1) * step, tiers, model.context_window, server is not None)
    return PriceListing((now // _DAY_SECONDS + 1) * _DAY_SECONDS)


def _build_tiers(table: Any) -> PriceTiers:
    rates = [table.input_mtok, table.output_mtok, table.cache_read_mtok, table.cache_write_mtok]
    if rates[0] is None or rates[1] is None:
        return ()

    def get_tier_price(rate: Any, start: int) -> float:
        rate = rates[0] if rate is None else rate
        higher = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        return float(higher[-1] if higher else getattr(rate, "base", rate)) / 1e6

    starts = sorted({0, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))})
    return tuple((start, Prices(*(get_tier_price(rate, start) for rate in rates))) for start in starts)
