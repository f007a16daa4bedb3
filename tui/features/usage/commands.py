"""/context and /cost."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from harness_tui.core.api.usage import ContextBreakdown, ModelWins, UsageKey, UsageTotals, sum_usage
from harness_tui.core.text import format_cost, pluralize
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.base import NARROW_WIDTH
from harness_tui.tui.dialogs.viewer import DocumentViewer
from harness_tui.tui.rendering.blocks import Block, DocumentPart, DocumentParts
from harness_tui.tui.rendering.text import Line, justify_line, measure_line
from harness_tui.tui.widgets.layout import render_section, render_with_marker

_MAX_LISTED_RESETS = 50
_COST_DIALOG_WIDTH = 84
_USAGE_COLUMN_WIDTHS = {"cost": 9, "requests": 10, "input": 13, "cached": 8, "output": 11}
_WIN_COLUMN_TITLES = ("wins", "attempts", "win rate", "failed", "")


async def show_context(app: BaseApp, arguments: str) -> None:
    name = arguments.removeprefix("@") or app.main_screen.target_agent
    breakdown = await app.engine.usage.get_context_breakdown(name)
    await app.show_dialog(DocumentViewer(f"Context · {name}", _render_context(breakdown), preferred_width=NARROW_WIDTH))


def _render_context(breakdown: ContextBreakdown) -> DocumentParts:
    usage_text = (
        f"{breakdown.used_tokens:,} of {breakdown.window:,} tokens ({breakdown.used_tokens / breakdown.window:.0%})"
    )
    head: list[DocumentPart] = [
        [(usage_text, "bold"), (f"  {breakdown.model}", "muted")],
        Block(partial(_render_usage_bar, breakdown)),
    ]
    if not breakdown.tokens_by_category:
        return [*head, "", [("Nothing has been sent yet.", "muted")]]
    resets = [
        render_with_marker(time.strftime("%H:%M  ", time.localtime(timestamp)), "muted", [cause])
        for timestamp, cause in breakdown.cache_resets[-_MAX_LISTED_RESETS:]
    ]
    empty_state: Line = [("None: each request has extended the one before.", "muted")]
    return [
        *head,
        *render_section("What fills it", [Block(partial(_render_breakdown, breakdown))]),
        *render_section("Cache resets", resets or [empty_state]),
    ]


def _render_usage_bar(breakdown: ContextBreakdown, width: int) -> list[Line]:
    used = min(width, -(-breakdown.used_tokens * width // breakdown.window))
    return [[("━" * used, "accent"), ("─" * (width - used), "faint")]]


def _render_breakdown(breakdown: ContextBreakdown, width: int) -> list[Line]:
    name_width = max(len(kind) for kind, _ in breakdown.tokens_by_category)
    max_tokens = max(tokens for _, tokens in breakdown.tokens_by_category) or 1
    rows: list[Line] = []
    for kind, tokens in breakdown.tokens_by_category:
        row = [
            (f"{kind:<{name_width}} {tokens:>9,}", ""),
            (f" {tokens / (breakdown.used_tokens or 1):>4.0%}  ", "muted"),
        ]
        rows.append([*row, ("━" * -(-tokens * (width - measure_line(row)) // max_tokens), "accent")])
    return rows


async def show_cost(app: BaseApp, arguments: str) -> None:
    usage_by_key = dict(await app.engine.usage.list_usage())
    parts = [*_render_cost(usage_by_key), *_render_wins(await app.engine.usage.list_model_wins())]
    await app.show_dialog(DocumentViewer("Cost", parts, preferred_width=_COST_DIALOG_WIDTH))


def _render_cost(usage_by_key: Mapping[UsageKey, UsageTotals]) -> DocumentParts:
    if not usage_by_key:
        return [[("Nothing has been spent in this conversation.", "muted")]]
    grand_total = sum_usage(usage_by_key.values())
    groups: dict[str, Callable[[UsageKey], str]] = {
        "agent": lambda usage_key: usage_key.agent,
        "task": lambda usage_key: usage_key.task,
        "purpose": lambda usage_key: usage_key.purpose,
        "model": lambda usage_key: usage_key.model.partition(":")[2] or usage_key.model,
    }
    headline = "The cost is unknown" if grand_total.cost is None else format_cost(grand_total.cost)
    parts: list[DocumentPart] = [
        [(headline, "bold"), (f"  {pluralize(grand_total.request_count, 'request')}, at list prices", "muted")]
    ]
    for title, key in groups.items():
        totals_by_name = {
            name: sum_usage(totals for usage_key, totals in usage_by_key.items() if key(usage_key) == name)
            for name in sorted(set(map(key, usage_by_key)) - {""})
        }
        if totals_by_name:
            parts += ["", _render_cost_row([(f"By {title}", "bold accent")], _USAGE_COLUMN_WIDTHS, "muted")]
            for name, totals in sorted(totals_by_name.items(), key=lambda each: -(each[1].cost or 0)):
                parts.append(_render_cost_row([(name, "")], _format_totals(totals), ""))
    return parts


def _render_wins(records: Sequence[ModelWins]) -> DocumentParts:
    parts: list[DocumentPart] = [
        "",
        _render_cost_row([("Best-of-N wins, all time", "bold accent")], _WIN_COLUMN_TITLES, "muted"),
    ]
    for each in records:
        values = (
            each.win_count,
            each.attempt_count,
            f"{each.win_count / each.attempt_count:.0%}",
            each.failure_count,
            "",
        )
        parts.append(_render_cost_row([(each.model.partition(":")[2], "")], map(str, values), ""))
    return parts if records else []


def _format_totals(totals: UsageTotals) -> list[str]:
    read = totals.input_tokens + totals.cache_read_tokens + totals.cache_write_tokens
    return [
        format_cost(totals.cost),
        f"{totals.request_count:,}",
        f"{read:,}",
        f"{totals.cache_hit_ratio:.0%}",
        f"{totals.output_tokens:,}",
    ]


def _render_cost_row(name: Line, values: Iterable[str], style: str) -> Block:
    right = "".join(
        value.rjust(column_width) for value, column_width in zip(values, _USAGE_COLUMN_WIDTHS.values(), strict=True)
    )
    return Block(lambda width: [justify_line(name, [(right, style)], width)])


COMMANDS = [
    Command("context", "Show what fills the model's window", show_context, argument_hint="[AGENT]"),
    Command("cost", "Show spending by agent, task and purpose", show_cost),
    Command("usage", "Same as /cost", show_cost, is_overridable=True),
]
