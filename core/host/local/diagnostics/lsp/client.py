"""The client's state of one running language server: its open documents and their errors."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness_tui.core.host.diagnostics import Diagnostic
from harness_tui.core.host.files import FileVersion
from harness_tui.core.host.local.diagnostics.lsp import messages
from harness_tui.core.host.local.diagnostics.lsp.catalog import ServerLaunch
from harness_tui.core.host.local.diagnostics.lsp.connection import (
    REQUEST_TIMEOUT_SECONDS,
    Connection,
    RequestRefusedError,
    ServerError,
)

_TSSERVER_COMMAND = "typescript.tsserverRequest"
_CREATED, _CHANGED, _DELETED = 1, 2, 3
_FIRST_PUBLICATION_TIMEOUT_SECONDS = 30
_MIN_PUBLICATION_TIMEOUT_SECONDS = 3
_INITIAL_SETTLE_SECONDS = 0.03
_MAX_SETTLE_SECONDS = 5


class LanguageClient:
    """A server either answers requests for diagnostics, or publishes them when it has them.

    Nothing marks a publication as final. So the client waits for one per document, and then for a quiet period, which
    grows when a server has been seen to publish again later. One task at a time may use a client.
    """

    def __init__(self, launch: ServerLaunch, write: Callable[[bytes], object]) -> None:
        self.connection = Connection(write, self._handle_call)
        self.on_late_errors: Callable[[], None] | None = None  # called if errors follow the last `collect_errors`
        self._launch = launch
        self._capabilities: dict[str, Any] = {}
        self._texts: dict[Path, str] = {}
        self._version = 0  # of every open document
        self._published: dict[Path, list[Diagnostic]] = {}
        self._unpublished: set[Path] = set()
        self._state_changed = asyncio.Event()
        self._is_loading = launch.name == "rust-analyzer"  # until it reports otherwise
        self._has_pulled_errors = False
        self._change_time = self._publication_time = 0.0
        self._max_latency_seconds: float | None = None
        self._settle_seconds = _INITIAL_SETTLE_SECONDS

    @property
    def may_publish(self) -> bool:
        """Whether errors may arrive after `collect_errors` has returned."""
        return not (self._has_pulled_errors or self._has_tsserver)

    @property
    def _has_tsserver(self) -> bool:
        """typescript-language-server publishes in stages and without versions, but forwards tsserver's requests."""
        return _TSSERVER_COMMAND in str(self._capabilities.get("executeCommandProvider"))

    async def initialize(self) -> None:
        """Raises `ServerError`."""
        root, settings = self._launch.root, self._launch.settings
        params = {
            "processId": None,  # the sandbox has its own process ids
            "clientInfo": {"name": "harness-tui"},
            "rootUri": root.as_uri(),
            "rootPath": str(root),
            "workspaceFolders": self._handle_call("workspace/workspaceFolders", None),
            "capabilities": messages.CLIENT_CAPABILITIES,
            "initializationOptions": settings.initialization_options,
        }
        self._capabilities = _get_member(await self.connection.send_request("initialize", params), "capabilities") or {}
        self.connection.send_notification("initialized", {})
        if settings.settings:
            self.connection.send_notification("workspace/didChangeConfiguration", {"settings": settings.settings})

    def close(self, reason: str) -> None:
        self.connection.close(reason)
        self._state_changed.set()

    def notify_file_changes(self, before: Mapping[str, FileVersion], after: Mapping[str, FileVersion]) -> None:
        """Report the files that differ between two snapshots of the disk."""
        changes = [
            {
                "uri": Path(path).as_uri(),
                "type": _DELETED if path not in after else _CHANGED if path in before else _CREATED,
            }
            for path in sorted({path for path, _ in before.items() ^ after.items()})
        ]
        if changes:
            self.connection.send_notification("workspace/didChangeWatchedFiles", {"changes": changes})

    async def open_documents(self, texts: Mapping[Path, str]) -> None:
        """Make `texts` the open documents. The server reads all other files from the disk."""
        self.on_late_errors = None
        notify = self.connection.send_notification
        if texts != self._texts:
            self._version += 1
            for path, text in texts.items():
                document = {"uri": path.as_uri(), "version": self._version}
                if path in self._texts:
                    notify("textDocument/didChange", {"textDocument": document, "contentChanges": [{"text": text}]})
                else:
                    document |= {"languageId": self._launch.get_language_id(path), "text": text}
                    notify("textDocument/didOpen", {"textDocument": document})
            for path in self._texts.keys() - texts.keys():
                notify("textDocument/didClose", messages.identify_document(path))
                notify("workspace/didChangeWatchedFiles", {"changes": [{"uri": path.as_uri(), "type": _CHANGED}]})
                self._published.pop(path, None)
            self._texts = dict(texts)
            self._unpublished = set(texts)
            self._change_time = time.monotonic()
        if not await self._wait_until(lambda: not self._is_loading, REQUEST_TIMEOUT_SECONDS):
            raise ServerError(f"it did not load the project in {REQUEST_TIMEOUT_SECONDS} s", "timeout")

    async def collect_errors(self, texts: Mapping[Path, str]) -> dict[Path, list[Diagnostic]]:
        """Return the errors of each document, given the content `texts`. Raises `ServerError`."""
        await self.open_documents(texts)
        if self._has_tsserver or self._capabilities.get("diagnosticProvider") not in (None, False):
            errors = {path: await self._pull_errors(path) for path in texts}
            self._has_pulled_errors |= any(errors.values())
            if not (self.may_publish and any(self._published.values())):  # some answer with nothing, and publish
                return errors
        latency = self._max_latency_seconds
        timeout = _FIRST_PUBLICATION_TIMEOUT_SECONDS if latency is None else 4 * latency
        # Some servers are silent if a document's diagnostics are unchanged.
        await self._wait_until(lambda: not self._unpublished, max(timeout, _MIN_PUBLICATION_TIMEOUT_SECONDS))
        deadline = time.monotonic() + 4 * self._settle_seconds
        while (delay := min(self._publication_time + self._settle_seconds, deadline) - time.monotonic()) > 0:
            await asyncio.sleep(delay)
        return {path: self._published.get(path, []) for path in texts}

    async def query(self, method: str, params: object) -> Any:
        """Return the result of a request, or None if the server does not support it. Raises `ServerError`."""
        with suppress(RequestRefusedError):
            return await self.connection.send_request(method, params)
        return None

    async def _pull_errors(self, path: Path) -> list[Diagnostic]:
        send_request = self.connection.send_request
        if not self._has_tsserver:
            report = await send_request("textDocument/diagnostic", messages.identify_document(path))
            return messages.convert_errors(path, _get_member(report, "items"))
        errors = []
        for command in ("syntacticDiagnosticsSync", "semanticDiagnosticsSync"):
            params = {"command": _TSSERVER_COMMAND, "arguments": [command, {"file": path.as_uri()}]}
            response = await send_request("workspace/executeCommand", params)
            errors += messages.convert_tsserver_errors(path, _get_member(response, "body"))
        return errors

    async def _wait_until(self, condition: Callable[[], bool], timeout: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not (condition() or self.connection.close_reason):
                    self._state_changed.clear()
                    await self._state_changed.wait()
        if self.connection.close_reason:
            raise ServerError(self.connection.close_reason)
        return condition()

    def _handle_call(self, method: str, params: Any) -> Any:
        match method:
            case "textDocument/publishDiagnostics":
                with suppress(RequestRefusedError):
                    self._record_publication(params)
            case "experimental/serverStatus":
                self._is_loading = not params["quiescent"]
                self._state_changed.set()
            case "workspace/configuration":
                return [self._get_configuration(item.get("section") or "") for item in params["items"]]
            case "workspace/workspaceFolders":
                return [{"uri": self._launch.root.as_uri(), "name": self._launch.root.name}]
            case "workspace/applyEdit":
                return {"applied": False}
        return None

    def _get_configuration(self, section: str) -> Any:
        settings = self._launch.settings
        value: Any = settings.settings
        for key in filter(None, section.split(".")):
            value = _get_member(value, key)
        value = settings.settings.get(section, value)
        if section == self._launch.name:  # gopls and rust-analyzer replace their options with this answer
            return settings.initialization_options | (value if isinstance(value, dict) else {})
        return value

    def _record_publication(self, params: Any) -> None:
        path = messages.parse_uri(params["uri"])
        if not path or path not in self._texts or params.get("version") not in (self._version, None):
            return
        errors = messages.convert_errors(path, params["diagnostics"])
        now = time.monotonic()
        is_late = bool(errors) and errors != self._published.get(path) and self.may_publish
        if path in self._unpublished:
            self._max_latency_seconds = max(self._max_latency_seconds or 0, now - self._change_time)
        elif is_late:
            gap_seconds = min(1.5 * (now - self._publication_time), _MAX_SETTLE_SECONDS)
            self._settle_seconds = max(self._settle_seconds, gap_seconds)
        self._published[path] = errors
        self._unpublished.discard(path)
        self._publication_time = now
        self._state_changed.set()
        if is_late and (callback := self.on_late_errors):
            self.on_late_errors = None
            callback()


def _get_member(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None
