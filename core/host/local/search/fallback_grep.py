"""The search used when rg and git are unavailable. Run as a program: PATTERN TARGET IGNORE_ROOT HOME [NAME...]."""

import io
import os
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files.encoding import SNIFF_BYTES, Encoding, open_regular_file
from harness_tui.core.host.local.search import globs
from harness_tui.core.host.local.search.walker import DirectoryWalker

_MAX_LINE_CHARS = 2**24


def search_file(pattern: re.Pattern[str], path: Path) -> None:
    with suppress(OSError, HarnessError, UnicodeError), open_regular_file(path, path.name) as file:
        encoding = Encoding.detect(start := file.read(SNIFF_BYTES))
        if encoding.is_binary(start):
            return
        file.seek(len(encoding.bom))
        reader = io.TextIOWrapper(file, encoding.name, encoding.errors, newline="\n")
        number = 1
        while line := reader.readline(_MAX_LINE_CHARS):
            text = line.rstrip("\r\n")
            if match := pattern.search(text):
                column = len(os.fsencode(text[: match.start()])) + 1
                sys.stdout.buffer.write(os.fsencode(f"{path}\0{number}:{column}:{text}\n"))
            number += line[-1] == "\n"


def main(expression: str, target: Path, ignore_root: Path, home: Path, name_patterns: list[str]) -> int:
    try:
        with warnings.catch_warnings(action="ignore"):
            pattern = re.compile(expression)
    except (re.error, OverflowError, RecursionError) as error:
        print(error, file=sys.stderr)
        return 2
    if target.is_dir():
        path_filter = globs.compile_globs([f"**/{name}" for name in name_patterns]).fullmatch if name_patterns else None
        for _, entry in DirectoryWalker(target, ignore_root, home).iter_entries(path_filter):
            if entry.is_file(follow_symlinks=False):
                search_file(pattern, Path(entry.path))
    else:
        search_file(pattern, target)
    return 0


if __name__ == "__main__":
    expression, target, ignore_root, home, *names = sys.argv[1:]
    sys.exit(main(expression, Path(target), Path(ignore_root), Path(home), names))
