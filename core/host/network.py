"""The interface between a sandbox's proxy, which runs on the host, and the engine, which decides."""

from collections.abc import Awaitable, Callable

from msgspec import Struct


class ConnectionRequest(Struct, frozen=True):
    """A sandboxed command's attempt to connect. A name is authorised twice: before and after its resolution."""

    agent_name: str
    command: str
    host: str  # canonical: a lower-case ASCII name, or an IP address without brackets
    port: int
    addresses: tuple[str, ...] = ()  # what `host` resolves to; empty before the resolution
    is_unresolved: bool = False  # the resolution failed, so the user's proxy would choose the address


class ConnectionVerdict(Struct, frozen=True):
    denial_reason: str = ""  # a sentence for the model; empty if the connection is allowed
    addresses: tuple[str, ...] = ()  # those of the request that may be dialled


ConnectionAuthorizer = Callable[[ConnectionRequest], Awaitable[ConnectionVerdict]]
"""Decides a connection, and may wait for the user. Cancelling the call withdraws its prompt."""
