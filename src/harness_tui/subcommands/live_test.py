"""`harness-tui live-test`: runs a short suite of billed requests against the user's provider."""

import argparse
import asyncio
import os
from collections import Counter

import msgspec

from harness_tui.core.api.live_test import CASE_NAMES, LiveCaseResult, run_live_cases
from harness_tui.core.settings.config import Config, Flags
from harness_tui.core.settings.paths import get_current_directory
from harness_tui.core.text import strip_control_chars

_OUTCOME_ICONS = {"passed": "✓", "inconclusive": "?", "failed": "✗"}


def main(arguments: list[str]) -> int:
    description = "Test a model on your real provider, with about ten billed requests and nothing of your project."
    parser = argparse.ArgumentParser(prog="harness-tui live-test", description=description)
    parser.add_argument("--model", default="", metavar="[PROVIDER:]ID", help="the model to test")
    parser.add_argument("--case", action="append", choices=CASE_NAMES, help="run only this case; may be repeated")
    parser.add_argument("--timeout", type=float, default=180, metavar="SECONDS", help="for each case (default: 180)")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each case")
    parser.add_argument("--trust", action="store_true", help="first trust this repository's settings")
    args = parser.parse_args(arguments)
    if not args.timeout > 0:
        parser.error(f"--timeout must be positive, got {args.timeout:g}")
    config = Config.load(
        get_current_directory(), os.environ, Flags(model=args.model, interactive=False, trust=args.trust)
    )
    config = config.grant_trust() if args.trust else config
    results = asyncio.run(_print_results(config, args.case or CASE_NAMES, args.timeout, args.json))
    if not args.json:
        print(_format_summary(results))
    return int(any(result.outcome == "failed" for result in results))


async def _print_results(
    config: Config, names: list[str] | tuple[str, ...], timeout_seconds: float, as_json: bool
) -> list[LiveCaseResult]:
    results = []
    async for result in run_live_cases(config, names, timeout_seconds):
        results.append(result)
        print(msgspec.json.encode(result).decode() if as_json else _format_result(result), flush=True)
    return results


def _format_result(result: LiveCaseResult) -> str:
    lines = [f"{_OUTCOME_ICONS[result.outcome]} {result.case:<9} {result.seconds:5.1f} s  {result.detail}"]
    lines += [f"{'':21}Retried: {reason}" for reason in result.retries]
    return strip_control_chars("\n".join(lines))


def _format_summary(results: list[LiveCaseResult]) -> str:
    counts: Counter[str] = Counter(result.outcome for result in results)
    costs = [result.cost_usd for result in results]
    cost = "unknown" if None in costs else f"${sum(filter(None, costs)):.4f}"
    outcomes = ", ".join(f"{counts[outcome]} {outcome}" for outcome in _OUTCOME_ICONS)
    return strip_control_chars(f"{results[0].model}: {outcomes}. Cost: {cost}.")
