"""Patterns that are compiled, and modules that are imported, on first use."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness_tui.core import lazy_imports
from harness_tui.core.lazy_packages import defer_initializer


def test_pattern_is_compiled_on_first_use_with_its_flags():
    invalid_pattern = lazy_imports.compile_lazily("(")
    assert invalid_pattern.pattern == "("
    with pytest.raises(re.error):
        invalid_pattern.search("")
    assert lazy_imports.compile_lazily("key", re.IGNORECASE).findall("KEY key") == ["KEY", "key"]


def test_every_lazy_pattern_is_valid():
    root, proxy_type = Path(lazy_imports.__file__).parent, type(lazy_imports.compile_lazily(""))
    values = []
    for file in root.rglob("*.py"):
        if "= compile_lazily(" in file.read_text():
            name = ".".join(file.relative_to(root).with_suffix("").parts)
            for value in list(vars(importlib.import_module(f"harness_tui.core.{name}")).values()):
                values += value if isinstance(value, tuple) else [value]
    patterns = [value for value in values if isinstance(value, proxy_type)]
    assert patterns
    assert all(pattern.flags & (re.UNICODE | re.ASCII) for pattern in patterns)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
@pytest.mark.parametrize(
    ("setup", "package_code", "is_loaded"),
    [("defer_imports()", "", False), ("defer_imports()", "VALUE", True), ("", "", True)],
)
def test_reexports_are_skipped_only_by_the_command_and_only_if_unused(tmp_path, setup, package_code, is_loaded):
    (tmp_path / "example").mkdir()
    (tmp_path / "example/__init__.py").write_text(f"from .large import *\n{package_code}")
    (tmp_path / "example/large.py").write_text("VALUE = 1")
    script = f"""from harness_tui.core.lazy_imports import *
{setup}
import_without_reexports("example", "large")
import example, sys
print("example.large" in sys.modules)
from example.large import VALUE
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output == f"{is_loaded}\n"


def test_a_deferred_package_imports_only_the_names_that_are_used(tmp_path, monkeypatch):
    files = {
        "__init__": "from .small import (\n    A as A,  # first\n    B as C,\n)\nfrom .large import D\nE = 5\n",
        "small": "from . import other\nA, B = 1, other.VALUE",
        "other": "VALUE = 2",
        "large": "D = 4",
    }
    (tmp_path / "deferred_example").mkdir()
    for name, text in files.items():
        (tmp_path / f"deferred_example/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    defer_initializer("deferred_example")
    defer_initializer("deferred_example.missing")
    package = importlib.import_module("deferred_example")
    assert (package.A, package.C, hasattr(package, "__wrapped__")) == (1, 2, False)
    assert "deferred_example.large" not in sys.modules
    assert (package.E, package.D, hasattr(package, "unknown")) == (5, 4, False)


@pytest.mark.slow
@pytest.mark.parametrize(("api", "package"), [("anthropic", "anthropic"), ("chat", "openai")])
def test_the_command_loads_no_resource_module_of_an_sdk(api, package):
    script = f"""import sys
from harness_tui.core.lazy_imports import defer_imports
defer_imports()
from harness_tui.core.models.providers import Provider
from harness_tui.core.models.sdk import open_client
open_client(Provider("test", "{api}", "http://localhost"))
print("{package}._client" in sys.modules, "{package}.resources" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], env={}, text=True) == "True False\n"
