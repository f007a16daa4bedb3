"""Adapts the setting worktrees.setup, which is written for a new worktree, to a check's tree."""

import re
import shlex
from pathlib import Path

# The tree replaces the main checkout, so the source of `cp ~/code/shop/dev.db .` is also its target.
SETUP_PRELUDE = """\
_check_is_same_file() {
  local target=${!#} source=${*:$#-1:1}
  [ "$source" -ef "$target" ] || [ "$source" -ef "$target/${source##*/}" ] ||
    [ "$target" -ef "${target##*/}" -a "${source:0:2}" = -s ]
}
cp() { _check_is_same_file "$@" || command cp "$@"; }
ln() { _check_is_same_file "$@" || command ln "$@"; }
export -f _check_is_same_file cp ln
"""


def resolve_workspace_paths(command: str, main_root: Path, prefix: str) -> str:
    """Replace each `../..` that leads from a worktree to the workspace. `prefix` is the workspace in `main_root`."""
    if prefix or re.search(r"\b(cd|pushd)\b.*\.\./\.\.", command, re.DOTALL):
        return command
    return re.sub(r"(?<![^\s=])\.\./\.\.(?=/(?!\.\.))", lambda _: shlex.quote(str(main_root)), command)
