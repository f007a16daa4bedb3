"""Saves binary data that a model cannot read, so that an agent's commands can process it."""

import hashlib
import mimetypes
from pathlib import Path


def save_binary_data(data: bytes, media_type: str | None, output_directory: Path) -> str:
    """Write `data` to `output_directory`, and return a sentence with its size, media type and path."""
    path = (
        output_directory
        / f"data-{hashlib.sha256(data).hexdigest()[:12]}{mimetypes.guess_extension(media_type or '') or ''}"
    )
    output_directory.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return f"{len(data):,} bytes of {media_type or 'data'}, saved as {path}."
