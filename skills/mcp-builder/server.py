"""A small MCP server over a directory of Markdown notes. It needs `mcp` 2."""

import os
from pathlib import Path
from typing import Annotated

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

NOTES_DIRECTORY = Path(os.environ.get("NOTES_DIRECTORY", ".")).resolve()
PAGE_CHARS = 20_000
READ_ONLY = ToolAnnotations(read_only_hint=True)

server = MCPServer("notes")


def list_notes() -> dict[str, Path]:
    """Map note names to paths. Tools look up by name, so no argument is ever used as a path."""
    return {
        path.stem: path
        for path in sorted(NOTES_DIRECTORY.glob("*.md"))
        if path.resolve().is_relative_to(NOTES_DIRECTORY)
    }


@server.tool(annotations=READ_ONLY)
def search_notes(words: str, limit: Annotated[int, Field(ge=1, le=100)] = 20) -> str:
    """Find the notes that contain all of these words. Returns their names, for read_note."""
    texts = {name: path.read_text("utf-8", "replace").lower() for name, path in list_notes().items()}
    matches = [name for name, text in texts.items() if all(word in text for word in words.lower().split())]
    if len(matches) > limit:
        matches[limit:] = [f"[{len(matches) - limit} more; add a word or raise limit.]"]
    return "\n".join(matches) or "No note contains all of those words; try fewer."


@server.tool(annotations=READ_ONLY)
def read_note(name: str, offset: Annotated[int, Field(ge=0)] = 0) -> str:
    """Read a note, by a name from search_notes."""
    if (path := list_notes().get(name)) is None:
        raise ToolError(f"There is no note named {name!r}; search_notes finds names.")
    text = path.read_text("utf-8", "replace")
    end = offset + PAGE_CHARS
    return text[offset:end] + (f"\n[There is more; call again with offset={end}.]" if len(text) > end else "")


if __name__ == "__main__":
    server.run()
