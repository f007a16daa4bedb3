"""Reads and validates the messages that a script writes to standard input, one JSON object on each line."""

import asyncio
import json
import os
import select
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.api.files import decode_image
from harness_tui.core.errors import SettingsError
from harness_tui.core.models.messages import Image, Json
from harness_tui.core.settings.flags import ClientHookGroup, FlagDocument, Flags

MAX_LINE_BYTES = 64 * 2**20


class InitializeRequest(Struct, frozen=True, rename="camel"):
    hooks: dict[str, tuple[ClientHookGroup, ...]] | None = None
    agents: Json | None = None
    skills: tuple[str, ...] | None = None
    forward_subagent_text: bool = False
    # The TypeScript SDK sends these here, and the Python SDK as flags.
    sdk_mcp_servers: tuple[str, ...] | None = None
    system_prompt: str | tuple[str, ...] | None = None
    append_system_prompt: str | None = None
    json_schema: Json | None = None

    def apply_to_flags(self, flags: Flags) -> Flags:
        prompt = "\n\n".join(self.system_prompt) if isinstance(self.system_prompt, tuple) else self.system_prompt
        servers = {name: {"type": "sdk"} for name in self.sdk_mcp_servers or ()}
        return replace(
            flags,
            client_hooks=self.hooks or {},
            agents=(*flags.agents, FlagDocument(Path("--agents"), self.agents or {})),
            skills=self.skills,
            mcp_configs=(*flags.mcp_configs, FlagDocument(Path("--mcp-config"), servers)),
            system_prompt=flags.system_prompt if prompt is None else prompt,
            append_system_prompt=self.append_system_prompt or flags.append_system_prompt,
            json_schema=flags.json_schema if self.json_schema is None else self.json_schema,
        )


async def read_messages(fd: int) -> AsyncIterator[Json]:
    """Yield each object on `fd` until its end. Raises `SettingsError` for a line that is invalid or too long.

    A thread reads, since `fd` may be a regular file, and the script may write while this process blocks on stdout.
    """
    loop, chunks = asyncio.get_running_loop(), asyncio.Queue[bytes]()

    def read_chunks() -> None:
        with suppress(RuntimeError):  # the event loop has closed
            with suppress(OSError):
                while select.select([fd], [], []) and (chunk := os.read(fd, 2**20)):
                    loop.call_soon_threadsafe(chunks.put_nowait, chunk)
            loop.call_soon_threadsafe(chunks.put_nowait, b"")

    threading.Thread(target=read_chunks, name="stdin", daemon=True).start()
    line, line_number, is_at_end = bytearray(), 1, False
    while not is_at_end:
        is_at_end = not (chunk := await chunks.get())
        for index, piece in enumerate((chunk or b"\n").split(b"\n")):
            if index:
                if line.strip():
                    yield _decode_line(line, line_number)
                line, line_number = bytearray(), line_number + 1
            line += piece
            if len(line) > MAX_LINE_BYTES:
                raise SettingsError(f"Line {line_number} of the input is longer than {MAX_LINE_BYTES // 2**20} MB.")


def _decode_line(line: bytearray, line_number: int) -> Json:
    # Unlike msgspec, `json` accepts the lone surrogates that the SDK writes for undecodable text.

    try:
        message = json.loads(line.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"Line {line_number} of the input is not valid JSON: {error}.") from None
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise SettingsError(f"Line {line_number} of the input must be an object with a `type`.")
    return message


def convert_fields(fields: Any, target_type: Any, subject: str) -> Any:
    """Return `fields` as `target_type`. Raises `SettingsError`, which names `subject`."""
    try:
        return msgspec.convert(fields, target_type)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise SettingsError(f"Invalid {subject}: {error}.", "invalid_argument") from None


def parse_content(message: Json) -> tuple[str, tuple[Image, ...]]:
    """Return the text and images of a user message. It blocks. Raises `HarnessError` for any other content."""
    match message.get("message"):
        case {"content": str(text)}:
            blocks = [{"type": "text", "text": text}]
        case {"content": list(blocks)}:
            pass
        case _:
            raise SettingsError("A user message needs `message.content`: a string or a list.", "invalid_argument")
    texts, images = [], []
    for block in blocks:
        match block:
            case {"type": "text", "text": str(text)} | {
                "type": "document",
                "source": {"type": "text", "data": str(text)},
            }:
                texts.append(text)
            case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
                images.append(decode_image(data))
            case _:
                raise SettingsError(
                    f"A user message holds text and base64 images, not {str(block)[:80]}; save it and name the file.",
                    "unsupported",
                )
    if not (text := "\n\n".join(texts)).strip() and not images:
        raise SettingsError("The user message is empty.", "invalid_argument")
    return text, tuple(images)
