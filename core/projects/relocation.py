"""Replacing a moved workspace's previous path in stored text."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any


class PathRewriter:
    """Rewrites absolute and `~/` spellings. Applying it twice gives the same result as applying it once."""

    def __init__(self, previous_paths: Iterable[str], workspace: Path, home: Path) -> None:
        self._replacements: dict[str, str] = {}
        # A permission rule reads a single leading slash as the project root, so `~/` has to stay `~/`.
        for path in (*map(Path, previous_paths), workspace):
            self._replacements[str(path)] = str(workspace)
            if path != home and path.is_relative_to(home):
                self._replacements[f"~/{path.relative_to(home)}"] = _format_from_home(workspace, home)
        alternatives = "|".join(map(re.escape, sorted(self._replacements, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<![\w.~-])(?:{alternatives})(?![\w+@~-]|\.\w)")

    def rewrite_text(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._replacements[match[0]], text)

    def rewrite_value(self, value: Any) -> Any:
        """Rewrite every string in the lists and dictionary values of `value`."""
        if isinstance(value, dict):
            return {key: self.rewrite_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.rewrite_value(item) for item in value]
        return self.rewrite_text(value) if isinstance(value, str) else value


def _format_from_home(workspace: Path, home: Path) -> str:
    """Outside `home` the result starts with two slashes, which both a shell and a rule read as an absolute path."""
    return f"~/{workspace.relative_to(home)}" if workspace.is_relative_to(home) else f"/{workspace}"
