"""Converts ACP prompts and MCP server definitions to engine types."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema
from msgspec import Struct

from harness_tui.core.api.files import decode_image
from harness_tui.core.api.mcp import McpServerConfig, McpServerDeclaration, parse_server_declaration
from harness_tui.core.errors import SettingsError
from harness_tui.core.models.messages import Image, UserMessage, create_note
from harness_tui.core.settings.restrictions import Restrictions

MAX_ATTACHMENT_CHARS = 100_000


class EditorPrompt(Struct, frozen=True):
    text: str
    images: tuple[Image, ...]
    attachments: tuple[UserMessage, ...]  # separate notes, since file content has no user authority


def read_prompt(blocks: Sequence[Any], workspace: Path) -> EditorPrompt:
    """Convert content `blocks` to a prompt.

    Decoding images blocks, so call it on a worker thread. Raises `SettingsError` for an unsupported block or invalid
    base64.
    """
    fragments, images, attachments = [], [], []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                fragments.append(block.text)
            case schema.ImageContentBlock():
                images.append(decode_image(block.data))
            case schema.ResourceContentBlock():
                fragments.append(f"`{_format_uri(block.uri, workspace)}`")
            case schema.EmbeddedResourceContentBlock(resource=resource):
                fragments.append(f"`{(location := _format_uri(resource.uri, workspace))}`")
                if isinstance(resource, schema.TextResourceContents):
                    truncation_note = "\n[The rest is left out.]" if len(resource.text) > MAX_ATTACHMENT_CHARS else ""
                    attachments.append(
                        create_note(
                            f"The user attached {location}:\n{resource.text[:MAX_ATTACHMENT_CHARS]}{truncation_note}"
                        )
                    )
                elif (resource.mime_type or "").startswith("image/"):
                    images.append(decode_image(resource.blob))
            case _:
                raise SettingsError(f"A prompt cannot hold {block.type}.")
    text = ""
    for fragment in fragments:
        text += fragment if not text or text[-1].isspace() or fragment[:1].isspace() else f" {fragment}"
    return EditorPrompt(text, tuple(images), tuple(attachments))


def read_servers(servers: Sequence[Any], restrictions: Restrictions) -> list[McpServerDeclaration]:
    """Return declarations for `servers`.

    ACP requires connecting to all, so each is always loaded unless `restrictions` forbid it.
    """
    return [
        parse_server_declaration(server.name, _to_server_config(server) | {"always_load": True}, "the editor")
        if restrictions.allows_mcp_server(server.name, _to_server_config(server))
        else McpServerDeclaration(
            server.name, "the editor", McpServerConfig(), error="Claude Code's settings do not allow this server."
        )
        for server in servers
    ]


def _to_server_config(server: Any) -> dict[str, Any]:
    if isinstance(server, schema.McpServerStdio):
        return {"command": server.command, "args": server.args, "env": {each.name: each.value for each in server.env}}
    if isinstance(server, schema.HttpMcpServer | schema.SseMcpServer):
        return {"type": server.type, "url": server.url, "headers": {each.name: each.value for each in server.headers}}
    return {"type": server.type}


def _format_uri(uri: str, workspace: Path) -> str:
    if not uri.startswith("file://"):
        return uri
    parts = urlsplit(uri)
    path = Path(unquote(parts.path))
    display_path = path.relative_to(workspace) if path.is_relative_to(workspace) else path
    return f"{display_path}#{parts.fragment}" if parts.fragment else str(display_path)
