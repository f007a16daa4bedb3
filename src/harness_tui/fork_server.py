"""The preloader's entry point, and what it loads: `python -m harness_tui.fork_server DIRECTORY IDLE_SECONDS`.

Standard input lists the modules that the launching session had loaded. Nothing here may depend on a project or a
user's settings, start a thread, or keep a file open.
"""

import gc
import importlib
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

from harness_tui.cli import run_command
from harness_tui.core.lazy_imports import compile_loaded_patterns, defer_imports
from harness_tui.process.preloader import Preloader
from harness_tui.process.preloaders import SDK_NAMES

_MODULES_BY_PREFIX = {
    "": (
        "_posixsubprocess argparse colorsys concurrent.futures.thread ctypes encodings.utf_8_sig h11 msgspec.structs "
        "watchfiles"
    ),
    "harness_tui.": (
        "command_line options.conversion live_conversation process.logout "
        "core.engine core.api.commands core.api.headless "
        "core.agent.claude_code_format core.agent.model_requests core.agent.text_tool_calls "
        "core.checkpoints.ignored_snapshots core.checkpoints.object_files core.checkpoints.repository "
        "core.checkpoints.secret_versions core.host.local.git.driver_overrides core.models.apis.wire_history "
        "core.host.confinement core.host.local.files.case_resolution core.host.local.files.writing "
        "headless.json_output headless.report headless.run headless.stdin tui.app tui.registry tui.session_server "
        "tui.rendering.lexers tui.terminal.colours tui.transcript.renderers"
    ),
    "anyio.": "_backends._asyncio to_thread streams.tls",
    "httpcore2.": "_async.connection _async.http11 _exceptions _models _trace _utils",
    "anthropic.": "_files _response _utils._json _utils._prepare _utils._sync lib.credentials._close",
    "openai.": "_files _response _utils._sync",
}
"""What a headless run and a first reply import, which the launching session may not have needed."""


def preload_modules(session_modules: Sequence[str]) -> None:
    gc.disable()
    defer_imports()
    importlib.import_module("harness_tui.tui.launch").configure_textual()
    _open_sdk_clients(name for name in SDK_NAMES if name in session_modules)
    _import_modules(session_modules)
    for prefix, names in _MODULES_BY_PREFIX.items():
        if not prefix or prefix[:-1] in sys.modules:  # not the other vendor's SDK
            _import_modules(prefix + name for name in names.split())
    _fill_caches()
    gc.freeze()  # without a collection, whose free blocks would spread each session's objects over shared pages


def _import_modules(names: Iterable[str]) -> None:
    for name in names:
        with suppress(ImportError):  # a library's private modules differ between its versions
            importlib.import_module(name)


def _open_sdk_clients(sdk_names: Iterable[str]) -> None:
    """Import each SDK as a session does. The clients have no key, and make no request."""
    from harness_tui.core.models.providers import Provider
    from harness_tui.core.models.sdk import open_client

    for name in sdk_names:
        open_client(Provider(name, "anthropic" if name == "anthropic" else "chat", "http://localhost"))


def _fill_caches() -> None:
    from genai_prices.data_snapshot import get_snapshot
    from rich.cells import cell_len
    from textual.theme import BUILTIN_THEMES

    from harness_tui.core.agent.tool import Args, derive_schema
    from harness_tui.core.settings.layers import merge_layers
    from harness_tui.options.parser import parse_arguments
    from harness_tui.tui.base_app import BaseApp, create_theme
    from harness_tui.tui.main_screen import MainScreen
    from harness_tui.tui.prompt.widget import Prompt
    from harness_tui.tui.rendering.markdown_layout import get_markdown_parser
    from harness_tui.tui.rendering.palette import Palette
    from harness_tui.tui.terminal.textual_internals import fill_textual_caches
    from harness_tui.tui.transcript.pane import Transcript

    for arguments_type in Args.__subclasses__():
        derive_schema(arguments_type)
    for provider in get_snapshot().providers:
        re.compile(provider.api_pattern)
        if provider.id in SDK_NAMES:
            provider.find_model("unknown")  # compiles the pattern of each model
    themes = (BUILTIN_THEMES["textual-dark"], *(create_theme(name, Palette("dark")) for name in ("auto", "dark")))
    fill_textual_caches(themes, (BaseApp, MainScreen, Prompt, Transcript))
    parse_arguments(["-p", "prompt"])
    merge_layers(())  # msgspec inspects each settings type once
    platform.python_version()  # the SDKs send it
    get_markdown_parser()
    cell_len("中")  # loads the table of widths
    compile_loaded_patterns()


if __name__ == "__main__":
    Preloader(sys.argv[1], float(sys.argv[2]), run_command).run(lambda: preload_modules(sys.stdin.read().split()))
