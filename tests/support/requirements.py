"""Skips a test whose external dependency is missing, or fails it in CI."""

import os
import shutil

import pytest


def require_dependency(available, description):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")


def require_program(name):
    require_dependency(shutil.which(name), name)
