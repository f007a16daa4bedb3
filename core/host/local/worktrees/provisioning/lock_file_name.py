"""Keeps the name of a worktree's or a check's directory out of `package-lock.json`."""

import json
import re
from contextlib import suppress
from pathlib import Path

from harness_tui.core.durable import write_file_atomically
from harness_tui.core.host.local.worktrees.provisioning import node

_LOCK_FILE_NAME = "package-lock.json"
_NAME_PATTERN = re.compile(rb'\A(\{\s*"name":\s*)("(?:[^"\\]|\\.)*")')


def restore_lock_file_name(main_root: Path, tree_root: Path) -> None:
    """If `package.json` has no `name`, npm writes that of `tree_root`. Replace it with the main checkout's."""
    path = tree_root / _LOCK_FILE_NAME
    if path.is_symlink() or not path.is_file() or node.read_manifest(tree_root).get("name"):
        return
    content = path.read_bytes()
    if not (match := _NAME_PATTERN.match(content)) or match[2] != _encode_name(tree_root):
        return
    name = _encode_name(main_root)
    with suppress(OSError):
        if main_match := _NAME_PATTERN.match((main_root / _LOCK_FILE_NAME).read_bytes()):
            name = main_match[2]
    if name != match[2]:
        write_file_atomically(path, match[1] + name + content[match.end() :], durability="none")


def _encode_name(directory: Path) -> bytes:
    return json.dumps(directory.name, ensure_ascii=False).encode(errors="surrogateescape")
