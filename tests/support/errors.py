"""Assertions on error codes."""

from typing import get_args

import pytest

from harness_tui.core.errors import ErrorCode, HarnessError


def raises_code(code, match=None):
    """Like `pytest.raises`, for a `HarnessError` with `code`. Use `match` for a value that the message must name."""
    assert code in get_args(ErrorCode), f"{code!r} is not an ErrorCode"
    return pytest.raises(HarnessError, match=match, check=lambda error: error.code == code)
