"""A session's view of the task board. Emits `TasksChanged` for changes made by any process."""

from contextlib import suppress

from harness_tui.core.agent.session import Session
from harness_tui.core.team.change_notifier import TeamChangeNotifier
from harness_tui.core.team.events import TasksChanged
from harness_tui.core.team.task_store import TaskStore, get_change_marker_path


class LiveTaskBoard(TaskStore):
    def __init__(self, session: Session, change_notifier: TeamChangeNotifier) -> None:
        self._session = session
        self._change_notifier = change_notifier
        super().__init__(session.store, session.paths, self._change_notifier.notify_changed)
        self._is_watching = session.requests.interactive
        # only an interactive front end needs the existing tasks
        self._last_emitted_revision = 0 if self._is_watching else self.revision
        self._change_notifier.listeners.append(self._emit_task_changes)
        if self._is_watching:
            self._watch_change_marker()

    def start_watching(self) -> None:
        """Start watching for changes by other processes. A headless run does so only once it has teammates."""
        if not self._is_watching:
            self._is_watching = True
            self._watch_change_marker()
            self._session.run_in_background(self._session.watcher.run())

    def _watch_change_marker(self) -> None:
        with suppress(OSError):
            get_change_marker_path(self._session.paths).parent.mkdir(exist_ok=True)
        self._session.watcher.watch_paths([get_change_marker_path(self._session.paths)], self._on_marker_changed)

    def _on_marker_changed(self) -> None:
        if self.revision != self._last_emitted_revision:
            self._change_notifier.notify_changed()

    def _emit_task_changes(self) -> None:
        if (revision := self.revision) != self._last_emitted_revision:
            tasks = self.list_changed_after(self._last_emitted_revision)
            self._last_emitted_revision = revision
            self._session.emit(TasksChanged(tuple(tasks)))
