"""The provider-neutral message format, which is also the stored format."""

import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

T = TypeVar("T")
Json = dict[str, Any]

Origin = Literal["user", "note", "mail", "job", "cron", "shell", "summary", "parent"]
"""The source of an input. Only `user` authorises an action; a `note` is internal and not displayed."""

_SUBJECT_ARGUMENT_NAMES = ("command", "pattern", "path", "file_path", "url", "subject", "name", "to", "task_id")
_NOTE_TAG = re.compile(r"<(?=\s*/?\s*harness-note)", re.IGNORECASE)


class Record(Struct, frozen=True, omit_defaults=True, gc=False):
    """An immutable value that can be stored."""


class Image(Record, frozen=True):
    media_type: str
    data: str  # base64


class Text(Record, frozen=True, tag="text"):
    text: str
    native: Json | None = None  # data that the API which produced this part requires back


class Thinking(Record, frozen=True, tag="thinking"):
    text: str
    native: Json | None = None


class ToolCall(Record, frozen=True, tag="call"):
    id: str  # unique in the conversation, and valid in every API
    name: str
    arguments: Json
    # The parse error of the arguments; such a call gets an error result and never runs.
    parse_error: str = msgspec.field(default="", name="problem")
    native: Json | None = None

    @property
    def subject(self) -> str:
        """The call's most descriptive argument, on one line."""
        for value in (*map(self.arguments.get, _SUBJECT_ARGUMENT_NAMES), *self.arguments.values()):
            if isinstance(value, str):
                return " ".join(value[:300].split())
        return ""

    @property
    def display_title(self) -> str:
        return f"{self.name} {self.subject}".rstrip()


Part = Text | Thinking | ToolCall


class UserMessage(Record, frozen=True, tag="user"):
    text: str
    origin: Origin = "user"
    sender: str = ""  # a teammate's name, a job's id
    images: tuple[Image, ...] = ()
    topic: str = ""  # the context topic that this note states
    # Displayed instead of `text`: `/review src`, as the user typed it.
    display_text: str = msgspec.field(default="", name="shown")
    failed: bool = False  # for display: the job that it reports failed
    is_verbatim: bool = False  # a script composed it, so `@path` attaches no file

    @property
    def model_text(self) -> str:
        """A user's text unchanged; any other text inside a tag that the text cannot close."""
        if self.origin == "user":
            return self.text
        author = f"{self.origin} {self.sender}".strip()
        source = "" if self.origin == "note" else f' from="{author}"'
        return f"<harness-note{source}>\n{_NOTE_TAG.sub('&lt;', self.text)}\n</harness-note>"


class AssistantMessage(Record, frozen=True, tag="assistant"):
    parts: tuple[Part, ...]
    model: str = ""  # PROVIDER:ID
    api: str = ""  # the API that can read the parts' `native`

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


class ToolResult(Record, frozen=True, tag="result"):
    call_id: str
    name: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    summary: str = msgspec.field(default="", name="brief")  # displayed beside the call: `+31 −2`, `14 matches`
    diff: str = ""  # for display: a unified diff of the change
    # The part of `text` that only the model needs; a collapsed row omits it.
    model_only_text: str = msgspec.field(default="", name="aside")
    # It contains the user's answer, so compaction retains it like a user message.
    keep_in_context: bool = msgspec.field(default=False, name="lasting")
    error_code: str = ""  # an `ErrorCode`, if known; a string, so that a later release's codes can be decoded

    @property
    def model_text(self) -> str:
        """The text with an error prefix if needed, for APIs that have no error flag."""
        return f"Error: {self.text}" if self.is_error and not self.text.startswith("Error") else self.text


Message = UserMessage | AssistantMessage | ToolResult


def create_note(text: str, topic: str = "") -> UserMessage:
    return UserMessage(text, origin="note", topic=topic)


def decode_json_list(value: Any) -> Any:
    """Decode `value` if it is the JSON text of a list, which many models occasionally send instead of the list."""
    with suppress(msgspec.DecodeError, TypeError):
        return msgspec.json.decode(value, type=list)
    return value


def encode_json(value: object) -> bytes:
    """Encode `value` as JSON. A lone surrogate, as from an undecodable file name, becomes `?`: no API accepts one."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        import json

        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")


def try_decode(decode: Callable[[bytes], T], body: bytes) -> T | None:
    """Return `decode(body)`, or None if `body` is corrupt. SQLite has no checksums to detect that earlier."""
    try:
        return decode(body)
    except (ValueError, TypeError, zlib.error):
        return None
