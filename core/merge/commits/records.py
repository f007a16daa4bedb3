"""The input and the result of committing tasks."""

from msgspec import Struct

from harness_tui.core.text import format_code_block


class LandedTask(Struct, frozen=True):
    id: str
    subject: str
    description: str = ""
    check: str = ""
    blockers: tuple[str, ...] = ()
    created_at: float = 0

    def format_summary(self, with_heading: bool) -> str:
        """Return the task's section of a pull request, in Markdown."""
        check = f"It passed this check when it landed:\n\n{format_code_block(self.check, 'sh')}" if self.check else ""
        return "\n\n".join(filter(None, (f"### {self.subject}" * with_heading, self.description.strip(), check)))


class Landing(Struct, frozen=True):
    """One write of a task's work into the workspace. A reworked task has several."""

    id: int  # increases with time
    task: LandedTask
    tree_before: str
    tree_after: str


class CommitRequest(Struct, frozen=True, kw_only=True):
    task_ids: tuple[str, ...] = ()  # empty: every task whose change is uncommitted
    branch: str = ""  # empty: the current branch
    branch_per_task: bool = False
    start_point: str = "HEAD"  # of a new branch
    messages: dict[str, str] = {}  # by task id, in place of the generated ones
    max_landing_id: int | None = None  # excludes what landed after a preview


class TaskCommit(Struct, frozen=True):
    task_id: str
    branch: str  # empty for a detached HEAD
    commit: str  # in a preview, a commit that no repository keeps
    message: str
    paths: tuple[str, ...]
    parent_branches: tuple[str, ...] = ()  # the branches of other tasks on which this one is stacked
    warnings: tuple[str, ...] = ()
    patch: str = ""  # only in a preview

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


class TaskBranch(Struct, frozen=True):
    task_id: str
    name: str
    parent_branches: tuple[str, ...]


class SkippedTask(Struct, frozen=True):
    task_id: str
    reason: str  # a sentence that starts with the task's id
    is_blocked: bool = True  # false if there is nothing to commit
    needed_task_ids: tuple[str, ...] = ()


class CommitReport(Struct, frozen=True):
    commits: tuple[TaskCommit, ...]
    skipped_tasks: tuple[SkippedTask, ...]
    max_landing_id: int
    task_branches: tuple[TaskBranch, ...] = ()  # with `branch_per_task`: also those that needed no new commit

    @property
    def has_blocked_tasks(self) -> bool:
        return any(each.is_blocked for each in self.skipped_tasks)

    def format_lines(self, is_preview: bool = False) -> list[str]:
        """Return one line for each commit, warning and skipped task."""
        lines = []
        for each in self.commits:
            stacked = f", stacked on {', '.join(each.parent_branches)}" if each.parent_branches else ""
            label = "Would commit:" if is_preview else each.commit[:7]
            lines.append(f"{label} {each.subject} ({each.task_id}, on {each.branch or 'HEAD'}{stacked})")
            lines += [f"  Warning: {warning}" for warning in each.warnings]
        return [*lines, *(each.reason for each in self.skipped_tasks)] or ["No landed task has uncommitted changes."]
