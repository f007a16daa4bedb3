"""Warns an agent as soon as it writes a file that git ignores, which will not be merged."""

from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.agent.compaction.retention import WRITE_TOOLS
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.host.local.git.tree_objects import read_versions
from harness_tui.core.host.path_lookup import evaluate_on_host, get_real_path
from harness_tui.core.worktrees.manager import WorktreeManager

_IGNORED_FILE_WARNING = (
    "Git ignores this path, so it will not land and the check will not see it. "
    "If it is part of the work, make an exception in .gitignore."
)


async def warn_if_ignored(worktrees: WorktreeManager, call: Call, output: ToolOutcome) -> ToolOutcome:
    """Append a warning to `output` if `call` wrote an ignored file.

    The path is recorded, so that the file is backed up, and saved even if it is in a build output directory.
    """
    if call.request.name not in WRITE_TOOLS or output.is_error:
        return output
    task = worktrees.find_task_by_directory(call.agent.working_directory)
    if not task or (checkout := await worktrees.find_checkout(task)) is None:
        return output
    file = Path(await evaluate_on_host(call.agent.host, lambda: get_real_path(call.path(call.arguments["path"]))))
    if file.is_relative_to(checkout.root):
        path = str(file.relative_to(checkout.root))
        record, objects = checkout.record, checkout.workspace.store.database
        is_in_snapshot = (await read_versions(objects, record.backup_tree or record.head, [path]))[path]
        if not is_in_snapshot and await checkout.host.filter_ignored_paths(checkout.spec, [path]):
            worktrees.records.update(
                task, written_ignored_paths=tuple(dict.fromkeys((*checkout.record.written_ignored_paths, path)))
            )
            await checkout.back_up_ignored_files()
            return replace(output, text=f"{output.text} {_IGNORED_FILE_WARNING}")
    return output
