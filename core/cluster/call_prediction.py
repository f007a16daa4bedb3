"""Predicts the read-only queries that a tool call makes on its host. A wrong prediction costs only a round trip."""

import os
from pathlib import Path
from typing import Any, cast

from harness_tui.core.agent.access import Read, RunAccess, WriteAccess
from harness_tui.core.agent.tool import Call
from harness_tui.core.cluster.call_batching import Query
from harness_tui.core.host.files import FileTarget
from harness_tui.core.host.search import SearchRequest
from harness_tui.core.host.worktrees import WorktreeSpec
from harness_tui.core.instructions.instruction_files import FILE_NAMES
from harness_tui.core.safety.permissions.rules import WRITE_TOOLS


def predict_queries(call: Call, worktree: WorktreeSpec | None) -> list[Query]:
    """Return the queries of `call`, whose agent works in `worktree`. A read follows the decision that permits it."""
    agent, tool, arguments = call.agent, call.request.name, call.arguments
    status_queries = [Query("worktrees.get_status", (worktree,))] if worktree else []

    def build_decision_query(access: Read | WriteAccess | RunAccess) -> Query:
        return Query("policy.decide_access", (agent.name, access, tool))

    if tool == "bash" and isinstance(command := arguments.get("command"), str):
        access = RunAccess(command, agent.working_directory, arguments.get("unsandboxed") is True)
        return [*status_queries, build_decision_query(access)]
    raw_path = arguments.get("path", "." if tool == "grep" else None)
    if tool not in ("read_file", "grep", *WRITE_TOOLS) or not isinstance(raw_path, str):
        return []
    path = call.path(raw_path)
    queries = [
        Query("files.resolve_symlinks", (path,)),
        Query("files.resolve_paths", ([str(path), *_list_instruction_paths(path, agent.working_directory)],)),
    ]
    if tool in WRITE_TOOLS:
        return [*status_queries, *queries, build_decision_query(WriteAccess((path,), cast(Any, None)))]
    queries.append(build_decision_query(Read(path)))
    target = FileTarget(raw_path, path, path)  # the worker refuses it if a symlink is involved
    if tool == "read_file":
        first_line, max_lines = arguments.get("offset") or 1, arguments.get("limit") or None
        if isinstance(first_line, int) and first_line > 0 and isinstance(max_lines, int | None):
            queries.append(Query("files.read_page", (target, call.max_chars, first_line, max_lines)))
    elif arguments.keys() <= {"pattern", "path", "glob"} and all(isinstance(each, str) for each in arguments.values()):
        request = SearchRequest(agent.name, target, arguments.get("pattern", ""), call.max_chars)
        queries.append(Query("search.find_lines", (request, agent.working_directory, arguments.get("glob", ""), 0)))
    return queries


def _list_instruction_paths(path: Path, working_directory: Path) -> list[str]:
    directories = [each for each in Path(os.path.normpath(path)).parents if working_directory in each.parents]
    return [str(directory / name) for directory in directories for name in FILE_NAMES]
