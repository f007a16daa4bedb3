"""Replay recorded conversations through the engine, and print their input bill with and without clearing old results.

    python -m benchmarks.replay ~/.claude/projects

Each PATH is a Claude Code log (`*.jsonl`), a recording (`*.json.xz`), or a directory that is searched for both. A
recording is a JSON list of rounds: `{inputs, time, text, thinking, calls: [{name, arguments, result, is_error}]}`.
Tools keep their schemas and return the recorded results, so no recorded command runs, and nothing leaves this machine.
The baseline is the same engine with `context.clear_old_results` off.

A re-read is charged when a recorded call copies a string from an earlier result that is no longer in the request: one
extra round reads that result again. The prompt cache expires after five minutes of recorded time. The last line of
output is the report as JSON.
"""

import argparse
import asyncio
import dataclasses
import json
import lzma
import re
import sys
import tempfile
from pathlib import Path

import msgspec

from benchmarks._claude_code_logs import read_claude_code_log
from harness_tui.core.agent.prompt_cache import PromptCacheTracker
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call as ToolCallContext
from harness_tui.core.agent.tool import ToolOutcome
from harness_tui.core.engine import Engine
from harness_tui.core.events import EpochStarted
from harness_tui.core.settings.config import Config, Flags
from harness_tui.core.tools.mentions import MentionAttacher
from tests.support.model_server import BYTES_PER_TOKEN, Call, Json, ModelServer, Reply, Request
from tests.support.project import KEY

CACHE_READ_PRICE = 0.1
CACHE_WRITE_PRICE = 1.25
CACHE_TTL_SECONDS = 300
CONTEXT_WINDOW = 1_000_000
SUMMARY_TEXT = "word " * 1280
MIN_LINE_LENGTH = 12
MIN_IDENTIFIER_LENGTH = 8
DISTINCTIVE_IDENTIFIER = re.compile(r"[a-z][A-Z]|[A-Za-z]_[A-Za-z]|[A-Za-z]\d")
ROUND_COUNT_RANGES = {
    "short": range(51),
    "medium": range(51, 150),
    "long": range(150, sys.maxsize),
    "all": range(sys.maxsize),
}


class RecordedCall(msgspec.Struct):
    name: str
    arguments: dict[str, object]
    result: str
    is_error: bool


class RecordedRound(msgspec.Struct):
    inputs: list[str]
    time: float
    text: str
    thinking: str
    calls: list[RecordedCall]


class ReplayError(Exception):
    """The engine stopped before the end of a conversation."""


def join_strings(value: object) -> str:
    if isinstance(value, dict | list):
        return "\n".join(map(join_strings, value.values() if isinstance(value, dict) else value))
    return str(value)


def list_copied_strings(call: Json) -> set[str]:
    """Return the lines of an edit's `old_text`, and the distinctive identifiers in any argument."""
    if call["is_error"] or call["name"] == "todo_write":
        return set()
    lines = {line.strip() for line in str(call["arguments"].get("old_text", "")).splitlines()}
    words = re.findall(r"[A-Za-z_]\w+", join_strings(call["arguments"]), re.ASCII)
    return {line for line in lines if len(line) >= MIN_LINE_LENGTH} | {
        word for word in words if len(word) >= MIN_IDENTIFIER_LENGTH and DISTINCTIVE_IDENTIFIER.search(word)
    }


class Replay:
    """Replays the model replies and tool results of one recording, and totals the input cost of the requests."""

    def __init__(self, rounds: list[Json]) -> None:
        self.rounds = rounds
        self.index = 0
        self.billed_tokens = 0.0
        self.reread_count = 0
        self.reset_count = -1  # epochs after the first
        self.pending_results: dict[str, ToolOutcome] = {}  # by call id
        self._checked_index = -1
        self._sent_results: dict[str, tuple[str, str]] = {}  # call id -> (path to read it again, text as first sent)
        self._read_paths: dict[str, str] = {}

    def make_reply(self, request: Request) -> Reply:
        purpose = request.headers.get("x-harness-purpose")
        if purpose not in ("turn", "summary"):
            return Reply("[]")
        if self.index == len(self.rounds):  # the engine answered a call itself, and asks once more
            return Reply("Done.")
        self._bill_request(request)
        if purpose == "summary":
            return Reply(SUMMARY_TEXT)
        is_first_attempt = self._checked_index < self.index
        self._checked_index = self.index
        for call_id, text in request.results.items():
            self._sent_results.setdefault(call_id, (self._read_paths.get(call_id, f"saved/{call_id}.txt"), text))
        if is_first_attempt and (sources := self._find_missing_sources(request)):
            self.reread_count += 1
            calls = [Call("read_file", {"path": path}) for path, _ in sources]
            self.pending_results = {call.id: ToolOutcome(text) for call, (_, text) in zip(calls, sources, strict=True)}
            return Reply(calls=calls)
        recorded = self.rounds[self.index]
        self.index += 1
        calls = [Call(call["name"], call["arguments"]) for call in recorded["calls"]]
        results = [ToolOutcome(call["result"], call["is_error"]) for call in recorded["calls"]]
        self.pending_results = {call.id: result for call, result in zip(calls, results, strict=True)}
        self._read_paths |= {call.id: call.args.get("path", "") for call in calls if call.name == "read_file"}
        return Reply(recorded["text"], calls, recorded["thinking"])

    def get_recorded_time(self) -> float:
        return self.rounds[min(self.index, len(self.rounds) - 1)]["time"]

    def count_reset(self, event: object) -> None:
        self.reset_count += isinstance(event, EpochStarted)

    def pop_input(self) -> str:
        """Return the user message that precedes the next round, once; empty if there is none."""
        inputs = self.rounds[self.index]["inputs"] if self.index < len(self.rounds) else []
        return inputs.pop() if inputs else ""

    def _bill_request(self, request: Request) -> None:
        idle_seconds = self.rounds[self.index]["time"] - self.rounds[max(self._checked_index, 0)]["time"]
        cached_bytes = 0 if idle_seconds > CACHE_TTL_SECONDS else request.cached_bytes
        new_bytes = request.prompt_bytes - cached_bytes
        self.billed_tokens += (cached_bytes * CACHE_READ_PRICE + new_bytes * CACHE_WRITE_PRICE) / BYTES_PER_TOKEN

    def _find_missing_sources(self, request: Request) -> list[tuple[str, str]]:
        prompt = join_strings(request.body["messages"])
        sources: list[tuple[str, str]] = []
        for call in self.rounds[self.index]["calls"]:
            for text in sorted(list_copied_strings(call)):
                if text not in prompt and not any(text in source for _, source in sources):
                    sources += [source for source in self._sent_results.values() if text in source[1]][-1:]
        return sources


async def run_engine(
    replay: Replay, server: ModelServer, directory: Path, clear_old_results: bool, uses_recorded_time: bool
) -> None:
    async def return_recorded_result(call: ToolCallContext, _: object) -> ToolOutcome:
        server.requests.clear()
        result = replay.pending_results.pop(call.request.id)
        if not replay.pending_results:
            engine.send(replay.pop_input())
        return result

    def replace_tools(session: Session) -> None:
        session.callbacks.before_input.remove(
            session.part(MentionAttacher).attach_mentioned_files
        )  # a recorded @path must not read a local file
        if uses_recorded_time:
            session.part(PromptCacheTracker).clock = replay.get_recorded_time
        for name, tool in session.tools.items():
            session.tools[name] = dataclasses.replace(
                tool,
                run=return_recorded_result,
                touches=lambda *_: (),
                effect="coordinate",
                parallel=False,
                schema=tool.spec.schema,
            )

    home = directory / "home"
    workspace = directory / "workspace"
    home.mkdir()
    workspace.mkdir()
    (home / "settings.yaml").write_text(json.dumps({"context": {"clear_old_results": clear_old_results}}))
    env = {"HOME": str(home), "HARNESS_HOME": str(home), "PATH": "/usr/bin:/bin", "MODEL": "claude-sonnet-4-6"}
    env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url}
    flags = Flags(interactive=False, permission_mode="bypass", context_window=CONTEXT_WINDOW)
    engine = Engine(Config.load(workspace, env, flags), replay.count_reset, extras=[replace_tools])
    try:
        session = await engine.open()
        while replay.index < len(replay.rounds):
            start_index = replay.index
            engine.send(replay.pop_input() or "Continue.")
            await session.settled()
            if replay.index == start_index:
                last_turn = session.lead.last_turn
                raise ReplayError(f"round {start_index + 1} cannot be replayed: {last_turn and last_turn.text}")
    finally:
        await engine.close()


def read_rounds(path: Path) -> list[Json]:
    """Raises `ValueError` if a recording does not have the documented fields."""
    if path.suffix.lower() == ".jsonl":
        return read_claude_code_log(path)
    rounds: list[Json] = json.loads(lzma.decompress(path.read_bytes()))
    msgspec.convert(rounds, list[RecordedRound])
    return rounds


def list_conversation_files(path: Path) -> list[Path]:
    return sorted([*path.rglob("*.json.xz"), *path.rglob("*.jsonl")]) if path.is_dir() else [path]


def run_replay(path: Path, clear_old_results: bool, uses_recorded_time: bool = False) -> Replay:
    replay = Replay(read_rounds(path))
    with ModelServer(replay.make_reply, CONTEXT_WINDOW) as server, tempfile.TemporaryDirectory() as directory:
        asyncio.run(run_engine(replay, server, Path(directory), clear_old_results, uses_recorded_time))
    assert not server.violations, server.violations[0]
    return replay


def summarize_pairs(pairs: list[tuple[Replay, Replay]]) -> dict[str, float]:
    """Compare replays under default settings with their baselines."""
    baseline_tokens = sum(baseline.billed_tokens for _, baseline in pairs)
    return {
        "bill_ratio": round(sum(default.billed_tokens for default, _ in pairs) / baseline_tokens, 3),
        "reread_rounds": sum(default.reread_count - baseline.reread_count for default, baseline in pairs),
        "rounds": sum(len(default.rounds) for default, _ in pairs),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    parser.add_argument("--limit", type=int, metavar="COUNT", help="replay only the COUNT newest conversations")
    parser.add_argument(
        "--recorded-time",
        action="store_true",
        help="give the engine the recorded time, so that it also clears when the cache has expired, as in real use",
    )
    args = parser.parse_args()
    if args.limit is not None and args.limit < 1:
        parser.error(f"--limit must be at least 1; got {args.limit}")
    roots = [path.expanduser() for path in args.paths]
    if missing_path := next((root for root in roots if not root.exists()), None):
        parser.error(f"{missing_path} does not exist")
    files = {path.resolve(): path for root in roots for path in list_conversation_files(root) if path.is_file()}
    candidates = list(files.values())
    if args.limit:
        candidates.sort(key=lambda path: path.stat().st_mtime, reverse=True)
    paths: list[Path] = []
    for path in candidates:
        if len(paths) == args.limit:
            break
        try:
            paths += [path] if read_rounds(path) else []
        except (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, lzma.LZMAError) as error:
            print(f"Skipped {path}: {type(error).__name__}: {error}", file=sys.stderr)
    if not paths:
        parser.error("found no conversation in a *.jsonl or *.json.xz file")
    pairs = []
    print(f"{'conversation':<44}{'rounds':>8}{'bill ratio':>12}{'re-reads':>10}{'resets':>8}")
    for path in paths:
        try:
            default = run_replay(path, clear_old_results=True, uses_recorded_time=args.recorded_time)
            # Without a reset, the baseline would send the same requests.
            pairs.append((default, run_replay(path, clear_old_results=False) if default.reset_count else default))
        except ReplayError as error:
            print(f"Skipped {path}: {error}", file=sys.stderr)
            continue
        row = summarize_pairs(pairs[-1:])
        figures = f"{row['rounds']:>8}{row['bill_ratio']:>12.3f}{row['reread_rounds']:>10}{default.reset_count:>8}"
        print(f"{path.name:<44}{figures}", flush=True)
    if not pairs:
        sys.exit("No conversation could be replayed.")
    groups = {
        label: [pair for pair in pairs if len(pair[0].rounds) in round_counts]
        for label, round_counts in ROUND_COUNT_RANGES.items()
    }
    print(json.dumps({label: summarize_pairs(group) for label, group in groups.items() if group}))


if __name__ == "__main__":
    main()
