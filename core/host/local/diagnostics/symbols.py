"""Finds a symbol's definitions and references by name, although LSP asks for them by position."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from harness_tui.core.host.diagnostics import SymbolLocation
from harness_tui.core.host.local.diagnostics.definitions import get_defined_name
from harness_tui.core.host.local.diagnostics.lsp.client import LanguageClient
from harness_tui.core.host.local.diagnostics.lsp.messages import (
    Location,
    Position,
    Symbol,
    convert_list,
    identify_document,
)
from harness_tui.core.host.local.diagnostics.sources import compile_words, read_source

MAX_OPENED_FILES = 40
_MAX_DEFINITIONS = 50
_MAX_USES_PER_FILE = 5
_MAX_DECORATOR_LINES = 20
_SEPARATOR = re.compile(r"[^\w$]+")

_Site = tuple[Path, Position]


def split_qualified_name(name: str) -> list[str]:
    """Return the identifiers of a name such as `Parser.parse`, `parser::parse` or `(*Parser).Parse()`."""
    return [part for part in _SEPARATOR.split(name) if part]


class SymbolSearch:
    def __init__(self, name: str, search_root: Path, is_readable: Callable[[Path], bool]) -> None:
        *self._qualifiers, self._identifier = split_qualified_name(name)
        self._pattern = compile_words([self._identifier])
        self._search_root = search_root
        self._is_readable = is_readable
        self._lines: dict[Path, list[str]] = {}

    def select_files(self, texts: Mapping[Path, str]) -> dict[Path, str]:
        """Return the files of `texts` to open, preferring those that appear to define the symbol. It blocks."""

        def get_rank(path: Path) -> tuple[bool, bool]:
            lines = (line for line in texts[path].split("\n") if self._identifier in line)
            is_defined = any(get_defined_name(line) == self._identifier for line in lines)
            return not is_defined, not all(word in texts[path] for word in self._qualifiers)

        return {path: texts[path] for path in sorted(texts, key=get_rank)[:MAX_OPENED_FILES]}

    async def find_locations(
        self, client: LanguageClient, texts: Mapping[Path, str], references: bool
    ) -> list[SymbolLocation]:
        """`texts` is the result of `select_files`. Raises `ServerError`."""
        await client.open_documents(texts)
        self._lines |= {path: text.split("\n") for path, text in texts.items()}
        definitions = await self._find_definitions(client, texts)
        sites = list(definitions)
        if references:
            context = {"context": {"includeDeclaration": True}}
            for site in definitions.values():
                sites += await _query_sites(client, "textDocument/references", site, context)
        return await asyncio.to_thread(self._describe_sites, sites)

    async def _find_definitions(self, client: LanguageClient, texts: Mapping[Path, str]) -> dict[_Site, _Site]:
        """Return each definition, with a site in the project that resolves to it."""
        declared: list[_Site] = []
        for path in texts:
            symbols = await client.query("textDocument/documentSymbol", identify_document(path))
            declared += self._match_symbols(convert_list(symbols, Symbol), path, [])
        if not declared or len(texts) == MAX_OPENED_FILES:
            symbols = await client.query("workspace/symbol", {"query": self._identifier})
            sites = self._match_symbols(convert_list(symbols, Symbol), None, [])
            declared += [site for site in sites if site[0].is_relative_to(self._search_root)]
        names = await asyncio.to_thread(lambda: [self._find_identifier(*site) for site in declared[:_MAX_DEFINITIONS]])
        definitions: dict[_Site, _Site] = {}
        # A declared name may be an import. Without any, a use leads to a library, a local variable or a field.
        for site in dict.fromkeys(names or self._list_uses(texts)):
            resolved = await _query_sites(client, "textDocument/definition", site, {})
            for definition in resolved or [site] * bool(names):
                definitions.setdefault(definition, site)
        return definitions

    def _match_symbols(self, symbols: Iterable[Symbol], path: Path | None, parents: list[str]) -> Iterator[_Site]:
        for symbol in symbols:
            parts = split_qualified_name(symbol.name)
            location = symbol.location
            if (file := location.path if location else path) and parts[-1:] == [self._identifier]:
                containers = {*parents, *parts[:-1], *split_qualified_name(symbol.container_name or "")}
                if containers.union(file.with_suffix("").parts, ["crate"]).issuperset(self._qualifiers):
                    yield file, location.start if location else symbol.selection_range.start
            yield from self._match_symbols(symbol.children or (), path, [*parents, *parts])

    def _list_uses(self, texts: Mapping[Path, str]) -> list[_Site]:
        uses = []
        for path in texts:
            found = [
                (path, _to_position(number, line, match.start()))
                for number, line in enumerate(self._lines[path])
                if self._identifier in line and all(word in line for word in self._qualifiers[-1:])
                for match in self._pattern.finditer(line)
            ]
            uses += found[:_MAX_USES_PER_FILE]
        return uses[:_MAX_DEFINITIONS]

    def _find_identifier(self, path: Path, start: Position) -> _Site:
        """Return the position of the name, since a symbol's range may start at its keyword or decorator."""
        lines = self._read_lines(path)[start.line : start.line + _MAX_DECORATOR_LINES]
        for number, line in enumerate(lines, start.line):
            for match in self._pattern.finditer(line):
                position = _to_position(number, line, match.start())
                if number > start.line or position.character >= start.character:
                    return path, position
        return path, start

    def _describe_sites(self, sites: Iterable[_Site]) -> list[SymbolLocation]:
        line_numbers = dict.fromkeys((path, position.line) for path, position in sites)
        return [
            SymbolLocation(path, number + 1, line.strip())
            for path, number in line_numbers
            for line in self._read_lines(path)[number : number + 1]
        ]

    def _read_lines(self, path: Path) -> list[str]:
        if path not in self._lines:
            real_path = path.resolve()
            text = read_source(real_path) if self._is_readable(path) and self._is_readable(real_path) else None
            self._lines[path] = text.split("\n") if text else []
        return self._lines[path]


async def _query_sites(client: LanguageClient, method: str, site: _Site, extra: Mapping[str, object]) -> list[_Site]:
    result = await client.query(method, {**identify_document(site[0]), "position": site[1], **extra})
    return [(each.path, each.start) for each in convert_list(result, Location) if each.path]


def _to_position(line_index: int, line: str, index: int) -> Position:
    return Position(line_index, len(line[:index].encode("utf-16-le", "surrogatepass")) // 2)
