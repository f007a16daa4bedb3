"""Converts MCP content blocks to text and images for a model."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcp import types

from harness_tui.core.agent.tool import ToolOutcome
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files.images import prepare_image
from harness_tui.core.models.messages import Image
from harness_tui.core.web.downloads import save_binary_data

MAX_IMAGES = 8
McpContent = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents


def convert_to_output(
    blocks: Sequence[McpContent], output_directory: Path, structured_content: Any = None, is_error: bool = False
) -> ToolOutcome:
    """Convert `blocks`, saving binary data in `output_directory`. Call it in a thread, since images are slow."""
    images: list[Image] = []

    def format_binary(base64_data: str, media_type: str | None) -> str:
        try:
            data = base64.b64decode(base64_data)
        except ValueError:
            return f"[{media_type or 'Data'} that is not valid base64]"
        error_suffix = ""
        if (media_type or "").startswith("image/") and len(images) < MAX_IMAGES:
            try:
                images.append(prepare_image(data))
                return f"[Image {len(images)}]"
            except HarnessError as error:
                error_suffix = f" {error}"
        return f"[{save_binary_data(data, media_type, output_directory)}{error_suffix}]"

    def format_block(block: McpContent) -> str:
        match block:
            case types.TextContent() | types.TextResourceContents():
                return block.text
            case types.BlobResourceContents():
                return format_binary(block.blob, block.mime_type)
            case types.EmbeddedResource():
                return f"Resource {block.resource.uri}:\n{format_block(block.resource)}"
            case types.ResourceLink():
                return f"Resource {format_resource(block.uri, block.name, block.description)}"
        return format_binary(block.data, block.mime_type)

    texts = [format_block(block) for block in blocks]
    if structured_content is not None and not _is_duplicated_in_content(structured_content, blocks):
        texts.append(json.dumps(structured_content, ensure_ascii=False))
    return ToolOutcome("\n".join(filter(str.strip, texts)) or "(no content)", is_error, tuple(images))


def format_resource(uri: str, name: str, description: str | None) -> str:
    return f"{uri} ({name}){': ' + ' '.join(description.split()) if description else ''}"


def _is_duplicated_in_content(structured_content: Any, blocks: Sequence[McpContent]) -> bool:
    """Return whether `blocks` already contain `structured_content`, which most servers send in both forms."""
    texts = [block.text for block in blocks if isinstance(block, types.TextContent)]
    parsed = [_parse_json_or_text(text) for text in texts]
    serialized_blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in blocks]
    wrapped = (
        list(structured_content.values())
        if isinstance(structured_content, dict) and len(structured_content) == 1
        else []
    )
    return bool(blocks) and any(
        form in (*texts, *parsed, texts, parsed, serialized_blocks) for form in [structured_content, *wrapped]
    )


def _parse_json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
