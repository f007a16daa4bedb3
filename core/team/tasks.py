"""Task data types, id parsing and validation of text fields."""

import re
from string import ascii_lowercase
from typing import Literal

from msgspec import Struct

from harness_tui.core.errors import HarnessError
from harness_tui.core.text import replace_surrogates

TaskStatus = Literal["pending", "in_progress", "completed", "cancelled"]
AttemptOutcome = Literal["", "won", "lost", "failed"]

USER = "user"
MAX_SUBJECT_LENGTH = 500
MAX_TEXT_LENGTH = 100_000
MAX_BLOCKERS = 2000
MAX_ATTEMPTS = 26  # each has a letter
_ATTEMPT_NUMBER_BASE = 100  # task_7b has the number -702


class Task(Struct, frozen=True, gc=False):
    number: int
    subject: str
    description: str
    check: str
    unsandboxed: bool
    creator: str
    session: str
    status: TaskStatus
    owner: str
    on_hold: bool
    previous_owner: str
    status_changed_at: float
    blockers: tuple[int, ...]
    open_blockers: tuple[int, ...]  # the blockers that are not completed
    review: str = ""  # a reviewer, beside those of the settings
    is_in_review: bool = False  # it is in progress, but its owner is free to take another task
    attempt_count: int = 0  # of a best-of-N task, which stays pending until one has won or none is left
    attempt_model: str = ""  # of an attempt
    attempt_outcome: AttemptOutcome = ""

    @property
    def id(self) -> str:
        return format_task_id(self.number)

    @property
    def is_attempt(self) -> bool:
        return self.number < 0

    @property
    def root_number(self) -> int:
        """For an attempt, the number of the task that it attempts; otherwise `number`."""
        return -self.number // _ATTEMPT_NUMBER_BASE if self.is_attempt else self.number

    @property
    def sort_key(self) -> int:
        """Orders tasks by number, each followed by its attempts."""
        return -self.number if self.is_attempt else self.number * _ATTEMPT_NUMBER_BASE

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "in_progress")

    @property
    def title(self) -> str:
        return f"{self.id}: {self.subject}"

    def is_in_session(self, session: str) -> bool:
        return self.session in ("", session)


class TaskHistoryEntry(Struct, frozen=True):
    """One event in a task's history."""

    timestamp: float
    text: str
    kind: str
    detail: str


class TaskChanges(Struct, frozen=True, kw_only=True):
    """Changes to a task. A field that is None is left unchanged."""

    subject: str | None = None
    description: str | None = None
    check: str | None = None
    blockers: tuple[str, ...] | None = None
    status: TaskStatus | None = None
    owner: str | None = None
    feedback: str = ""  # why a completed task is reopened


class ModelWins(Struct, frozen=True):
    """A model's record over the project's closed attempts."""

    model: str
    win_count: int
    failure_count: int
    attempt_count: int


def make_attempt_number(task_number: int, index: int) -> int:
    """Return the number of the attempt `index`, from 0. It is negative, so task ids still count up without gaps."""
    return -(task_number * _ATTEMPT_NUMBER_BASE + index + 1)


def format_task_number(number: int) -> str:
    """Return `7` for a task, and `7b` for its second attempt."""
    task_number, position = divmod(-number, _ATTEMPT_NUMBER_BASE)
    return f"{task_number}{ascii_lowercase[position - 1]}" if number < 0 else str(number)


def format_task_id(number: int) -> str:
    return f"task_{format_task_number(number)}"


def format_task_ids(numbers: tuple[int, ...]) -> str:
    return ", ".join(map(format_task_id, numbers))


def parse_id_number(raw_id: str, prefix: str = "task") -> int:
    """Return the number of `task_3`, `Task 3`, `#3`, `3` or the attempt `task_3b`, or 0 if `raw_id` is not an id."""
    match = re.fullmatch(rf"(?:{prefix}[-_ ]?|#)?([0-9]{{1,15}})([a-z]?)", raw_id.strip(), re.IGNORECASE | re.ASCII)
    if match and match[2]:
        return make_attempt_number(int(match[1]), ascii_lowercase.index(match[2].lower())) if prefix == "task" else 0
    return int(match[1]) if match else 0


def is_attempt_id(raw_id: str) -> bool:
    return parse_id_number(raw_id) < 0


def build_not_found_error(raw_id: str, entity_name: str, prefix: str) -> HarnessError:
    number = parse_id_number(raw_id, prefix)
    name = (
        f"{prefix}_{format_task_number(number)}"
        if number
        else f"{entity_name} {raw_id[:60]!r}; ids look like {prefix}_1"
    )
    return HarnessError(f"There is no {name}.", "not_found")


def validate_required_line(text: str, field_name: str, max_length: int = MAX_SUBJECT_LENGTH) -> str:
    return validate_required_text(" ".join(text.split()), field_name, max_length)


def validate_required_text(text: str, field_name: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    if not text.strip():
        raise HarnessError(f"The {field_name} cannot be empty.", "invalid_argument")
    return validate_text_length(text, field_name, max_length)


def validate_text_length(text: str, field_name: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    if len(text) > max_length:
        raise HarnessError(
            f"The {field_name} has {len(text):,} characters, and the limit is {max_length:,}; shorten it.",
            "limit_exceeded",
        )
    return replace_surrogates(text)
