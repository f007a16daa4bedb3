"""Calls a function in a child interpreter, for a parser that would hold the GIL or never return."""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar, get_type_hints

import msgspec

from harness_tui.core.errors import HarnessError

if TYPE_CHECKING:
    from harness_tui.core.host.local.processes.executor import Executor

A = TypeVar("A")
R = TypeVar("R")

_MAX_ADDRESS_SPACE_BYTES = 2 * 2**30
_CHILD_SCRIPT = f"import sys; sys.path[:] = sys.argv[3:]; import {__name__} as m; m.serve_call(*sys.argv[1:3])"


async def call_in_child(executor: "Executor", function: Callable[[A], R], request: A, timeout: float) -> R:
    """Return `function(request)`. `function` is top-level, and its parameter is named `request`.

    Raises the `HarnessError` of `function`, or one with the code `timeout` or `failed` if the child does not answer.
    """
    # With -I, a PYTHONPATH from the settings cannot supply modules that a sandboxed command wrote.
    assert isinstance(function, FunctionType)
    argv = (sys.executable, "-I", "-c", _CHILD_SCRIPT, function.__module__, function.__name__, *sys.path)
    result = await executor.run(argv, Path("/"), stdin=msgspec.msgpack.encode(request), timeout=timeout)
    if result.timed_out:
        raise HarnessError(f"The parser did not finish within {timeout:g} s.", "timeout")
    if result.exit_code:
        raise HarnessError(f"The parser ended with status {result.exit_code}.")
    value, error = msgspec.msgpack.decode(result.stdout)
    if error:
        raise HarnessError(*error)
    converted: R = msgspec.convert(value, get_type_hints(function)["return"])
    return converted


def serve_call(module_name: str, function_name: str) -> None:
    """The child's side of `call_in_child`."""
    import resource

    with suppress(ValueError, OSError):  # macOS refuses it
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_ADDRESS_SPACE_BYTES, _MAX_ADDRESS_SPACE_BYTES))
    function = getattr(import_module(module_name), function_name)
    request = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=get_type_hints(function)["request"])
    reply: tuple[Any, Any]
    try:
        reply = function(request), None
    except HarnessError as error:
        reply = None, (str(error), error.code)
    sys.stdout.buffer.write(msgspec.msgpack.encode(reply))
