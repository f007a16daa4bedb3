"""A scratch cluster whose machines are namespaces: each has its own network stack, file tree, processes and name.

The machines share a bridge in a further namespace, so nothing is added to this machine's network and no name or port
can collide. Each namespace is held by a process that ends with its input pipe, and so at the latest with this process.
"""

import asyncio
import contextlib
import ctypes
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
import yaml

from harness_tui.core.host.cluster.transport.membership import generate_credentials
from harness_tui.core.settings.files import update_yaml, write_private_file
from tests.support.model_server import ModelServer
from tests.support.project import COMMAND, Project
from tests.support.requirements import require_dependency, require_program

SOURCE_ROOT = Path(__file__).resolve().parents[2]
HUB_IP = "10.77.0.1"
SCHEDULER_IP = "10.77.0.2"
SCHEDULER_ADDRESS = f"{SCHEDULER_IP}:8786"
MACHINE_HOME = Path("/srv/home")
_ACCOUNTS = f"""root:*:0:0::{MACHINE_HOME}:/bin/bash
builder:*:0:0::{MACHINE_HOME}:/bin/bash
sshd:*:105:65534::/run/sshd:/usr/sbin/nologin
"""
_CLONE_NEWNET = 0x40000000


def wait_until(condition, description, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.02)
    return result


class Machine:
    """Its /srv is `directory` here. It sees the installed programs, but not `hidden_directories`."""

    def __init__(self, name, directory, hidden_directories=()):
        self.name = name
        self.directory = directory
        self.home = directory / "home"
        self.ip = None
        self.process = None  # the scheduler or worker
        self.log_file = directory / "log"
        self.env = {"HOME": str(MACHINE_HOME), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        self.env["PYTHONPATH"] = str(SOURCE_ROOT)  # for the services that tests define
        self._children = []
        for path in (self.home, directory / "tmp"):
            path.mkdir(parents=True)
        (directory / "tmp").chmod(0o1777)
        steps = [f"mount --bind {shlex.quote(str(directory))} /srv", f"echo {name} >/proc/sys/kernel/hostname"]
        (directory / "passwd").write_text(_ACCOUNTS)
        steps += ["mount --bind /srv/passwd /etc/passwd"]  # ssh and sshd take the home directory from there
        steps += [f"mount -t tmpfs none {shlex.quote(str(path))}" for path in hidden_directories]
        if not any(Path(path).resolve().is_relative_to("/tmp") for path in (SOURCE_ROOT, sys.prefix, sys.base_prefix)):
            steps.append("mount --bind /srv/tmp /tmp")
        script = " && ".join([*steps, "ip link set lo up", "echo ready", "read"])  # bash reaps orphans meanwhile
        namespaces = ("--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(["unshare", *namespaces, "bash", "-c", script], cwd="/", env=self.env, **pipes)
        assert self._holder.stdout.readline() == b"ready\n"
        [self._init] = psutil.Process(self._holder.pid).children()
        self.pid = self._init.pid

    @property
    def config_directory(self):
        return self.home / ".config/harness-tui"

    def build_argv(self, *argv):
        return ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--pid", *map(str, argv)]

    def run(self, *argv, check=True, **options):
        """Run `argv` on this machine, and return its `CompletedProcess`."""
        options = {"env": self.env, "capture_output": True, "text": True, "timeout": 110, **options}
        result = subprocess.run(self.build_argv(*argv), check=False, **options)
        assert not (check and result.returncode), f"{argv} failed: {result.stdout}{result.stderr}"
        return result

    def start(self, *argv):
        """Start `argv` on this machine as `process`, with its output in `log_file`."""
        with self.log_file.open("w") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            self.process = subprocess.Popen(self.build_argv(*argv), env=self.env, **options)
        self._children.append(self.process)

    def wait_for_log(self, text, count=1):
        def has_text():
            has_exited = self.process.poll() is not None
            log = self.log_file.read_text()
            assert log.count(text) >= count or not has_exited, f"{self.name} exited with: {log}"
            return log.count(text) >= count

        wait_until(has_text, f"{text!r} in {self.log_file}")

    def list_processes(self):
        """Return every live process on this machine, except its init."""
        found = []
        for parent in (self._init.pid, *(child.pid for child in self._children if child.poll() is None)):
            with contextlib.suppress(psutil.NoSuchProcess):
                found += psutil.Process(parent).children(recursive=True)
        return [process for process in found if _is_alive(process)]

    def list_listening_ports(self):
        return sorted(line.split()[4] for line in self.run("ss", "-Htuln").stdout.splitlines())

    def signal_process(self, number=signal.SIGKILL):
        """Signal the scheduler or worker alone, and not the commands that it started."""
        for process in psutil.Process(self.process.pid).children():
            process.send_signal(number)

    def freeze(self):
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)
        for child in self._children:  # nsenter stops itself when its child stops
            child.send_signal(signal.SIGCONT)

    def _signal_all(self, number):
        for process in self.list_processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def close(self):
        self.thaw()
        self._holder.communicate()  # the kernel kills every process of the namespace when its init exits
        for child in self._children:
            child.kill()
            child.wait()


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class ScratchCluster:
    """A context manager. `directory` gets the machines' files, and they cannot see `hidden_directories`.

    The default `worker_timeout` is too long for a loaded machine to exceed, so a test of freezing passes its own.
    """

    def __init__(self, directory, hidden_directories=(), worker_timeout=120):
        if sys.platform != "linux" or os.geteuid():
            pytest.skip("needs root on Linux")
        for program in ("ip", "ss", "unshare", "nsenter", "bwrap"):
            require_program(program)
        probe = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, check=False)
        require_dependency(probe.returncode == 0, "the permission to create namespaces")
        self.directory = directory
        self.credentials = generate_credentials()
        self.credentials_file = directory / "cluster.pem"
        write_private_file(self.credentials_file, self.credentials)
        self.scheduler = None
        self.workers = []
        self.round_trip_seconds = 0  # added to connections to `address`, if set before its first use
        self._hidden_directories = hidden_directories or [directory]
        self._worker_timeout = worker_timeout
        self._machines = []
        self._relay = None
        self._hub = Machine("hub", directory / "hub")
        self._configure_network(self._hub, "link add name bridge0 type bridge", *_list_link_steps("bridge0", HUB_IP))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._relay:
            self._relay.close()
        for machine in (*self._machines, self._hub):
            machine.close()

    @property
    def address(self):
        """The scheduler's address for this process: a loopback port that is relayed into the cluster's network."""
        self._relay = self._relay or _Relay(self.enter_network, self.round_trip_seconds / 2)
        return self._relay.address

    def start(self, worker_count=1, slots=2):
        """Start the scheduler and the workers `worker1`, `worker2` and so on, and wait until they have joined."""
        self.start_scheduler(wait=False)
        workers = [self.add_worker(slots, wait=False) for _ in range(worker_count)]
        self.scheduler.wait_for_log("listening")
        for worker in workers:
            worker.wait_for_log("joined")
        return self

    def configure_project(self, project, address=None):
        """Point `project` at this cluster. Call it after `project.write_settings`, which replaces the file."""
        write_private_file(project.home / "harness/cluster.pem", self.credentials)
        update_yaml(
            project.home / "harness/settings.yaml",
            lambda data: data.setdefault("cluster", {}).update(address=address or self.address),
        )

    def add_machine(self, name, is_member=True):
        """Return a new machine. The first one has `SCHEDULER_IP`. A member has the credentials and the address."""
        machine = Machine(name, self.directory / name, self._hidden_directories)
        self._machines.append(machine)
        machine.ip = f"10.77.0.{len(self._machines) + 1}"
        self._configure_network(
            self._hub,
            f"link add name v-{name} type veth peer name eth0 netns /proc/self/fd/0",
            f"link set dev v-{name} master bridge0 up",
            namespace_of=machine,
        )
        self._configure_network(machine, *_list_link_steps("eth0", machine.ip))
        if is_member:
            write_private_file(machine.config_directory / "cluster.pem", self.credentials)
            settings = {"cluster": {"address": SCHEDULER_ADDRESS, "worker_timeout": self._worker_timeout}}
            (machine.config_directory / "settings.yaml").write_text(yaml.safe_dump(settings))
        return machine

    def start_scheduler(self, wait=True):
        """Start the scheduler, or start it again after it was killed."""
        self.scheduler = self.scheduler or self.add_machine("scheduler")
        self.scheduler.start(COMMAND, "cluster", "scheduler")
        if wait:
            self.scheduler.wait_for_log("listening")

    def add_worker(self, slots=2, wait=True):
        self.workers.append(machine := self.add_machine(f"worker{len(self.workers) + 1}"))
        self.start_worker(machine, slots, wait)
        return machine

    def start_worker(self, machine, slots=2, wait=True):
        """Start the worker of `machine`, or start it again after it was killed."""
        machine.start(COMMAND, "cluster", "worker", "--slots", slots)
        if wait:
            machine.wait_for_log("joined")

    def add_ssh_host(self, name, client, **variables):
        """Return a new machine with an sshd, which `client` reaches as the alias `name`. Logins get `variables`."""
        require_program("ssh")
        require_dependency(sshd := shutil.which("sshd", path="/usr/sbin:/usr/bin"), "sshd")
        machine = self.add_machine(name, is_member=False)
        client_key = client.home / ".ssh/id_ed25519"
        for key in (client_key, machine.directory / "host_key"):
            if not key.exists():
                key.parent.mkdir(exist_ok=True)
                subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        shutil.copy(client_key.with_suffix(".pub"), machine.directory / "authorized_keys")
        with (client.home / ".ssh/known_hosts").open("a") as file:
            file.write(f"{machine.ip} {(machine.directory / 'host_key.pub').read_text()}")
        with (client.home / ".ssh/config").open("a") as file:
            file.write(f"Host {name}\n  HostName {machine.ip}\n")
        (client.home / ".ssh/config").chmod(0o600)
        environment = " ".join(f'"{key}={value}"' for key, value in (machine.env | variables).items())
        options = ["HostKey /srv/host_key", "AuthorizedKeysFile /srv/authorized_keys", f"ListenAddress {machine.ip}"]
        options += ["StrictModes no", "PidFile none", f"SetEnv {environment}"]
        (machine.directory / "sshd_config").write_text("\n".join(options))
        (machine.directory / "shadow").write_text("root:*:::::::\nbuilder:*:::::::\n")  # for the scratch accounts
        setup = "mount -t tmpfs none /run && mkdir -m 755 /run/sshd && mount --bind /srv/shadow /etc/shadow"
        machine.start("sh", "-c", f"{setup} && exec {sshd} -D -e -f /srv/sshd_config")
        machine.wait_for_log("Server listening")
        return machine

    def get_worker(self, name):
        return next(machine for machine in self.workers if machine.name == name)

    def partition(self, machine):
        """Drop every packet to and from `machine`, silently."""
        self._configure_network(self._hub, f"link set dev v-{machine.name} nomaster")

    def heal(self, machine):
        self._configure_network(self._hub, f"link set dev v-{machine.name} master bridge0")

    @contextlib.contextmanager
    def enter_network(self):
        """Move this thread to `HUB_IP`. The sockets, threads and processes that it creates meanwhile stay there."""
        with Path("/proc/thread-self/ns/net").open() as original, Path(f"/proc/{self._hub.pid}/ns/net").open() as hub:
            _set_network_namespace(hub)
            try:
                yield
            finally:
                _set_network_namespace(original)

    def _configure_network(self, machine, *commands, namespace_of=None):
        """Run `ip` commands in the network of `machine`, with that of `namespace_of` as their descriptor 0."""
        script = " && ".join(f"{shutil.which('ip')} {command}" for command in commands)
        with Path(f"/proc/{(namespace_of or machine).pid}/ns/net").open() as namespace:
            subprocess.run(
                ["nsenter", f"--target={machine.pid}", "--net", "sh", "-c", script], stdin=namespace, check=True
            )


def _list_link_steps(device, ip):
    return f"address add {ip}/24 dev {device}", f"link set dev {device} up"


def _set_network_namespace(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):  # `os.setns` needs Python 3.12
        raise OSError(ctypes.get_errno(), "setns failed")


class _Relay:
    """Forwards a loopback port of this machine to the scheduler, from a thread inside the cluster's network."""

    def __init__(self, enter_network, delay_seconds):
        self._delay_seconds = delay_seconds
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        self._stopped = self._loop.create_future()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        with enter_network():
            self._thread.start()

    def close(self):
        self._loop.call_soon_threadsafe(self._stopped.set_result, None)
        self._thread.join()

    def _run_loop(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self):
        server = await asyncio.start_server(self._forward_connection, sock=self._listener)
        await self._stopped
        server.close()

    async def _forward_connection(self, reader, writer):
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            upstream_reader, upstream_writer = await asyncio.open_connection(*SCHEDULER_ADDRESS.split(":"))
            await asyncio.gather(self._copy_stream(reader, upstream_writer), self._copy_stream(upstream_reader, writer))

    async def _copy_stream(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(2**18):
                await asyncio.sleep(self._delay_seconds)
                writer.write(data)
                await writer.drain()


@contextlib.contextmanager
def open_cluster_project(directory, **options):
    """Yield a `ScratchCluster` that has no member yet, and a `Project` whose commands run inside its network."""
    with (
        ScratchCluster(directory / "cluster", [directory], **options) as machines,
        machines.enter_network(),
        ModelServer(lambda request: project.handle_request(request)) as server,
    ):
        project = Project(directory.resolve(), server)
        yield machines, project
    assert not server.violations
