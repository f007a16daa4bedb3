"""Packs the running installation as a wheel, so that another machine gets exactly this version."""

import base64
import hashlib
import io
import os
import zipfile
from functools import cache
from importlib import metadata
from pathlib import Path

import harness_tui

_WHEEL_FILE = b"Wheel-Version: 1.0\nGenerator: harness-tui\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@cache
def build_wheel() -> tuple[str, bytes]:
    """Return the wheel's file name and content."""
    distribution = metadata.distribution("harness-tui")
    stem = f"harness_tui-{distribution.version}"
    files = {f"{stem}.dist-info/WHEEL": _WHEEL_FILE}
    for name in ("METADATA", "entry_points.txt"):
        files[f"{stem}.dist-info/{name}"] = (distribution.read_text(name) or "").encode()
    package = Path(harness_tui.__file__).parent
    for directory, subdirectories, names in os.walk(package, followlinks=True):  # an editable one has links
        subdirectories[:] = [name for name in subdirectories if not name.startswith(("__pycache__", "."))]
        for path in (Path(directory, name) for name in names if not name.startswith(".")):
            files[str(path.relative_to(package.parent))] = path.read_bytes()
    record_name = f"{stem}.dist-info/RECORD"
    rows = [f"{name},sha256={_encode_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[record_name] = "".join([*rows, f"{record_name},,\n"]).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return f"{stem}-py3-none-any.whl", buffer.getvalue()


def _encode_digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
