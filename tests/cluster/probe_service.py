"""A service for tests of the transport. It records its events in the file `events` of the worker's home directory."""

import asyncio
import contextlib
import socket
from pathlib import Path

from harness_tui.core.errors import HarnessError


def record_event(text):
    with (Path.home() / "events").open("a") as file:
        file.write(f"{text}\n")


def read_events(machine):
    path = machine.home / "events"
    return path.read_text().splitlines() if path.exists() else []


class ProbeService:
    def __init__(self, context):
        self.context = context

    async def echo(self, value):
        return value

    async def describe_machine(self, path):
        return socket.gethostname(), path.exists()

    async def stream_items(self, items, listener):
        for item in items:
            listener(item)
            await asyncio.sleep(0)
        return len(items)

    async def raise_error(self, error):
        raise error

    async def return_unpicklable(self):
        return lambda: None

    async def record(self, text):
        record_event(text)

    async def wait_until_cancelled(self, name, listener):
        listener("started")
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            record_event(f"cleaned up {name}")


@contextlib.asynccontextmanager
async def open_probe_service(name, context):
    if name == "broken":
        raise HarnessError("The service cannot start.", "setup_failed")
    try:
        yield ProbeService(context)
    finally:
        record_event(f"closed {name}")
