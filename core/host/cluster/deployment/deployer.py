"""Places the scheduler and the workers on machines, and records them so that they can be stopped."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, field

from harness_tui.core.errors import SettingsError
from harness_tui.core.host.cluster.deployment import daemons
from harness_tui.core.host.cluster.deployment.daemons import Daemon, InspectRequest, StartRequest, StopRequest
from harness_tui.core.host.cluster.deployment.ssh_machine import SshMachine, parse_destination
from harness_tui.core.host.cluster.transport import membership
from harness_tui.core.host.cluster.transport.cluster import request_status
from harness_tui.core.host.cluster.transport.interface import ClusterError, SchedulerUnreachableError
from harness_tui.core.settings.files import read_text, write_private_file
from harness_tui.core.settings.paths import Paths

_MAX_CONCURRENT_HOSTS = 8  # by default, an sshd or jump host drops connections beyond 10 concurrent handshakes
_JOIN_TIMEOUT_SECONDS = 60


class Member(Struct, frozen=True):
    daemon: Daemon
    destination: str  # for `ssh`; empty for this machine
    arguments: tuple[str, ...]
    command: str = ""


class Deployment(Struct):
    """What `cluster up` has started, and `cluster down` has not stopped."""

    members: list[Member] = field(default_factory=list)
    chosen_address: str = ""  # set if `cluster up` chose `cluster.address` itself

    def list_members(self, role: str) -> list[Member]:
        return [member for member in self.members if member.daemon.role == role]


class Deployer:
    """Passes progress to `report`. The failure of one machine is added to `failures`, and the others continue."""

    def __init__(self, paths: Paths, environment: Mapping[str, str], report: Callable[[str], None]) -> None:
        self._credentials_file = paths.cluster_credentials_file
        self._record_file = paths.state / "cluster/deployment.json"
        self._local_daemons = daemons.DaemonManager(paths.state, environment)
        self._environment = environment
        self._report = report
        self._host_limit = asyncio.Semaphore(_MAX_CONCURRENT_HOSTS)
        self.deployment = _read_deployment(self._record_file)
        self.failures: list[str] = []

    async def start_cluster(
        self, address: str, destinations: Sequence[str], worker_arguments: tuple[str, ...], worker_timeout: float
    ) -> str:
        """Start the scheduler unless it runs, and a worker on each destination, by default on the recorded ones.

        Without `address`, the scheduler goes on the first. Returns its address, or an empty string if no worker joined.
        """
        workers = self._plan_workers(destinations, worker_arguments)
        machines = {each: SshMachine(each, self._environment) for each, _ in workers.values()}
        is_running = asyncio.ensure_future(self._is_scheduler_running(address))
        installed = await asyncio.gather(
            *(self._try_step(name, machine.ensure_installation(self._report)) for name, machine in machines.items())
        )
        machines = {name: each for (name, each), is_ready in zip(machines.items(), installed, strict=True) if is_ready}
        scheduler = None
        if not await is_running and machines:
            address, machine = await self._select_scheduler_host(address, list(machines.values()))
            arguments = (f"--worker-timeout={worker_timeout}",)
            scheduler = _create_member(Daemon("scheduler", "main", address), machine, arguments)
            if not await self._start_member(scheduler):
                return ""
        members = [
            _create_member(Daemon("worker", name, address), machines[destination], (f"--name={name}", *arguments))
            for name, (destination, arguments) in workers.items()
            if destination in machines
        ]
        is_usable = bool(members) and await self._try_step("this machine", self._check_reachable(address))
        started = await asyncio.gather(*map(self._start_member, members)) if is_usable else []
        if names := {member.daemon.name for member, is_started in zip(members, started, strict=False) if is_started}:
            await self._try_step("this machine", self._wait_for_workers(address, names))
            return address
        if scheduler and not self.deployment.list_members("worker"):
            await self._stop_member(scheduler)
        return ""

    async def stop_cluster(self, hosts: Sequence[str]) -> None:
        """Stop the workers on `hosts`, or with none, every worker and then the scheduler."""
        workers = self.deployment.list_members("worker")
        if unknown := [host for host in hosts if not any(_is_on_host(member, host) for member in workers)]:
            known = ", ".join(member.daemon.name for member in workers) or "none"
            raise SettingsError(f"`cluster up` started no worker on {', '.join(unknown)}. Its workers: {known}.")
        selected = [member for member in workers if not hosts or any(_is_on_host(member, host) for host in hosts)]
        await asyncio.gather(*map(self._stop_member, selected))
        await asyncio.gather(*map(self._stop_member, [] if hosts else self.deployment.list_members("scheduler")))

    def _plan_workers(
        self, destinations: Sequence[str], arguments: tuple[str, ...]
    ) -> dict[str, tuple[str, tuple[str, ...]]]:
        """Return the destination and arguments of each worker, by its name."""
        recorded = self.deployment.list_members("worker")
        if not destinations:
            if not recorded:
                raise SettingsError("Name at least one host, as in `harness-tui cluster up build1 build2`.")
            return {each.daemon.name: (each.destination, arguments or each.arguments[1:]) for each in recorded}
        workers = {}
        owners = {member.daemon.name: member.destination for member in recorded}
        counts: Counter[str] = Counter()
        for destination in destinations:
            name = host = parse_destination(destination)[0]
            while name in workers or owners.get(name, destination) != destination:
                counts[host] += 1
                name = f"{host}-{counts[host] + 1}"
            workers[name] = (destination, arguments)
        return workers

    async def _is_scheduler_running(self, address: str) -> bool:
        try:
            return bool(address and await request_status(address, self._credentials_file))
        except ClusterError:
            return False

    async def _select_scheduler_host(self, address: str, machines: list[SshMachine]) -> tuple[str, SshMachine | None]:
        """Return the scheduler's address, and its machine, which is None for this one."""
        host = membership.parse_address(address)[0] if address else await machines[0].get_hostname()
        recorded = [each for each in self.deployment.list_members("scheduler") if each.daemon.address == address]
        destination = recorded[0].destination if recorded else host
        if address and (not destination or (not recorded and membership.is_local_host(host))):
            return address, None
        responses = await asyncio.gather(*(self._limit(each.send_request(InspectRequest(host))) for each in machines))
        if not address:
            host = host if all(each.is_resolvable for each in responses) else daemons.resolve_host(host) or host
            self.deployment.chosen_address = membership.format_address(host, responses[0].free_port)
            return self.deployment.chosen_address, machines[0]
        for machine, response in zip(machines, responses, strict=True):
            if machine.destination == destination if recorded else response.is_local:
                return address, machine
        machine = SshMachine(f"[{host}]" if destination == host and ":" in host else destination, self._environment)
        try:
            await machine.ensure_installation(self._report)
        except ClusterError as error:
            raise ClusterError(f"cluster.address is {address}, but its scheduler cannot start there: {error}") from None
        return address, machine

    async def _check_reachable(self, address: str) -> None:
        try:
            await request_status(address, self._credentials_file)
        except SchedulerUnreachableError:
            raise ClusterError(
                f"The scheduler started, but {address} is unreachable from here. Open that port, "
                "or choose an address that every machine reaches with `harness-tui cluster init HOST:PORT`."
            ) from None

    async def _wait_for_workers(self, address: str, names: set[str]) -> None:
        deadline = asyncio.get_running_loop().time() + _JOIN_TIMEOUT_SECONDS
        while missing := names - {
            each.name for each in (await request_status(address, self._credentials_file)).workers
        }:
            if asyncio.get_running_loop().time() > deadline:
                raise ClusterError(f"The scheduler does not list {', '.join(sorted(missing))}.")
            await asyncio.sleep(0.5)

    async def _start_member(self, member: Member) -> bool:
        """It is recorded first, so that `cluster down` finds it even if this command is interrupted."""
        for previous in list(self.deployment.members):
            is_replaced = (previous.daemon.role, previous.daemon.name) == (member.daemon.role, member.daemon.name)
            if is_replaced and previous.daemon != member.daemon:  # `cluster.address` has changed
                await self._stop_member(previous)
        was_recorded = self._update_record(member, is_running=True)
        request = StartRequest(member.daemon, member.arguments, self._credentials_file.read_text())
        if is_started := await self._send_request(member, request):
            self._report(f"{_format_location(member)}: the {member.daemon.role} is running")
        elif not was_recorded:
            self._update_record(member, is_running=False)
        return is_started

    async def _stop_member(self, member: Member) -> None:
        if await self._send_request(member, StopRequest(member.daemon)):
            self._update_record(member, is_running=False)
            self._report(f"{_format_location(member)}: stopped the {member.daemon.role}")

    async def _send_request(self, member: Member, request: daemons.Request) -> bool:
        if member.destination:
            step = SshMachine(member.destination, self._environment, member.command).send_request(request)
        else:
            step = asyncio.to_thread(self._local_daemons.handle_request, request)
        return await self._try_step(_format_location(member), step)

    async def _try_step(self, location: str, step: Awaitable[object]) -> bool:
        try:
            async with self._host_limit:
                await step
        except ClusterError as error:
            self.failures.append(f"{location}: {error}")
            return False
        return True

    async def _limit(self, step: Awaitable[daemons.Response]) -> daemons.Response:
        async with self._host_limit:
            return await step

    def _update_record(self, member: Member, is_running: bool) -> bool:
        """Return whether `member` was recorded before."""
        others = [each for each in self.deployment.members if each.daemon != member.daemon]
        was_recorded = len(others) < len(self.deployment.members)
        self.deployment.members = [*others, member] if is_running else others
        write_private_file(self._record_file, msgspec.json.encode(self.deployment).decode())
        return was_recorded


def _read_deployment(path: Path) -> Deployment:
    try:
        return msgspec.json.decode(read_text(path) or "{}", type=Deployment)
    except msgspec.DecodeError as error:
        raise ClusterError(f"{path} is invalid: {error}. Delete it, and run `cluster up` again.", "corrupt") from None


def _create_member(daemon: Daemon, machine: SshMachine | None, arguments: tuple[str, ...]) -> Member:
    return Member(daemon, machine.destination, arguments, machine.command) if machine else Member(daemon, "", arguments)


def _is_on_host(member: Member, host: str) -> bool:
    return host in (member.destination, member.daemon.name)


def _format_location(member: Member) -> str:
    return member.destination or "this machine"
