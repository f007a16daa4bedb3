"""The parts of the Language Server Protocol's data types that the client reads."""

from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Struct

from harness_tui.core.host.diagnostics import Diagnostic
from harness_tui.core.host.local.diagnostics.lsp.connection import RequestRefusedError

T = TypeVar("T")
_ERROR_SEVERITY = 1

CLIENT_CAPABILITIES = {
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "didChangeWatchedFiles": {"dynamicRegistration": True, "relativePatternSupport": True},
        "symbol": {},
    },
    "textDocument": {
        "synchronization": {"didSave": True},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
        "definition": {},
        "references": {},
    },
    "experimental": {"serverStatusNotification": True},
}


class Position(Struct, frozen=True):
    line: int = 0
    character: int = 0  # in UTF-16 code units


class Range(Struct, frozen=True):
    start: Position = Position()


class Location(Struct, frozen=True, rename="camel"):
    """A `Location` or a `LocationLink`."""

    uri: str = ""
    range: Range = Range()
    target_uri: str = ""
    target_selection_range: Range | None = None

    @property
    def path(self) -> Path | None:
        return parse_uri(self.target_uri or self.uri)

    @property
    def start(self) -> Position:
        return (self.target_selection_range or self.range).start


class Symbol(Struct, frozen=True, rename="camel"):
    """A `DocumentSymbol`, a `SymbolInformation` or a `WorkspaceSymbol`."""

    name: str
    container_name: str | None = None
    location: Location | None = None
    selection_range: Range = Range()
    children: "list[Symbol] | None" = None


class _LspDiagnostic(Struct, frozen=True):
    message: str
    range: Range = Range()
    severity: int | None = None
    code: str | int | None = None
    source: str | None = None

    @property
    def error_code(self) -> str:
        """gopls gives a syntax error no code, only a source."""
        return str(self.code or ("syntax-error" if self.source == "syntax" else ""))


class _TsserverPosition(Struct, frozen=True):
    line: int = 1
    offset: int = 1


class _TsserverDiagnostic(Struct, frozen=True):
    text: str
    category: str
    start: _TsserverPosition = _TsserverPosition()
    code: int = 0


def convert_list(value: Any, item_type: type[T]) -> list[T]:
    """Convert a result that is null, one item or a list. Raises `RequestRefusedError` if it has another shape."""
    try:
        return [msgspec.convert(item, item_type) for item in ([value] if isinstance(value, dict) else value or ())]
    except (msgspec.ValidationError, TypeError) as error:
        raise RequestRefusedError(f"it sent an invalid result: {error}") from None


def convert_errors(path: Path, items: Any) -> list[Diagnostic]:
    """Return the errors among the LSP diagnostics `items`."""
    return [
        Diagnostic(path, each.range.start.line + 1, each.range.start.character + 1, each.message, each.error_code)
        for each in convert_list(items, _LspDiagnostic)
        if each.severity in (_ERROR_SEVERITY, None)
    ]


def convert_tsserver_errors(path: Path, items: Any) -> list[Diagnostic]:
    return [
        Diagnostic(path, each.start.line, each.start.offset, each.text, str(each.code))
        for each in convert_list(items, _TsserverDiagnostic)
        if each.category == "error"
    ]


def parse_uri(uri: str) -> Path | None:
    if not uri.startswith("file:/"):
        return None
    path = unquote(urlsplit(uri).path, errors="surrogateescape")
    return None if "\0" in path else Path(path)


def identify_document(path: Path) -> dict[str, Any]:
    return {"textDocument": {"uri": path.as_uri()}}
