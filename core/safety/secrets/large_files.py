"""Reduces a large data file to the parts that may assign a password, since parsing all of it would be slow."""

import re
from itertools import islice

from harness_tui.core.credentials.printed_passwords import get_excerpt
from harness_tui.core.safety.secrets.files import read_small_file

MAX_SEARCHED_BYTES = 4 * 10**6
PASSWORD_NAME_PATTERN = re.compile(r"(?i)passw|passphrase|pwd|secret|api_?key")
_MAX_EXCERPTS = 500


def read_password_excerpts(path: str) -> str:
    """Return the text around each password name in `path`, or all of a CSV file that has such a column."""
    text = read_small_file(path, MAX_SEARCHED_BYTES)
    if path.lower().endswith(".csv"):
        return text if PASSWORD_NAME_PATTERN.search(text.partition("\n")[0]) else ""
    offsets = (match.start() for match in islice(PASSWORD_NAME_PATTERN.finditer(text), _MAX_EXCERPTS))
    return "\n".join(get_excerpt(text, offset) for offset in offsets)
