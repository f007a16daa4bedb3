"""Stores unsubmitted reviews, one JSON file each, so that closing the screen or the app loses no comment."""

import json
from pathlib import Path

import msgspec

from harness_tui.core.durable import write_file_atomically
from harness_tui.core.merge.review_feedback import ReviewDraft

# The json module is used because, unlike msgspec's encoder, it accepts the surrogates of an undecodable file name.


def load_draft(path: Path) -> ReviewDraft:
    """Return the draft at `path`, or an empty one if the file is missing or invalid."""
    try:
        return msgspec.convert(json.loads(path.read_bytes()), ReviewDraft)
    except (FileNotFoundError, ValueError):
        return ReviewDraft()


def save_draft(path: Path, draft: ReviewDraft) -> None:
    """Write `draft` to `path`, or delete the file if `draft` is empty. Raises `OSError`."""
    if draft == ReviewDraft():
        path.unlink(missing_ok=True)
    else:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file_atomically(path, json.dumps(msgspec.to_builtins(draft)).encode(), mode=0o600, durability="none")
