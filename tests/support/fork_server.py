"""Starts the command by forking a process that has already imported its libraries, which saves most of its CPU time.

The command is still a process of its own, with its own environment, working directory, descriptors, signals and exit
status. It differs from the installed executable in that modules are preloaded and never torn down, and in that /proc
shows the server's command line and environment. A test of those sets `Project.use_fork_server` to False.

For each launch the server forks a supervisor, which forks the command and reports its PID and then its exit status.
"""

import atexit
import contextlib
import fcntl
import functools
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import termios
from pathlib import Path

_LOCALE = "C.UTF-8"
_IMPORT_TIME_VARIABLE_PREFIXES = ("PYTHON", "LC_", "LD_", "TZ", "PYDANTIC", "ANTHROPIC_LOG", "OPENAI_LOG")
"""Variables that the interpreter or a preloaded library reads before the fork."""
_PRELOADED_MODULES = (
    "harness_tui.cli",
    "harness_tui.command_line",
    "httpcore2",
    "anyio._backends._asyncio",
    "genai_prices.data",
    "mcp",
)
"""Textual is absent, because the command sets variables that Textual reads on import."""
_PRELOADED_PACKAGES = ("harness_tui.core", "harness_tui.headless")
_INTEGER = struct.Struct("i")


def can_fork(env):
    """Whether a forked command behaves under `env` as the installed executable does."""
    if sys.platform != "linux":  # the system frameworks of macOS are not safe to use after a fork
        return False
    return env.get("LANG") == _LOCALE and not any(name.startswith(_IMPORT_TIME_VARIABLE_PREFIXES) for name in env)


class ForkedProcess(subprocess.Popen):
    """A `Popen` for the Python script `args[0]`, usually the command. Pass `cwd`, `env` and all three streams.

    If stdin is a terminal, the command leads a new session with that controlling terminal.
    """

    jitter_seed = ""  # if set, the command gets the random delays of `jitter.py`

    def _execute_child(self, args, *arguments):
        cwd, env = arguments[4:6]
        pipe_fds = arguments[9:15]
        stdin_fd, _, _, stdout_fd, _, stderr_fd = pipe_fds
        self._supervisor, supervisor_end = socket.socketpair()
        with supervisor_end:
            socket.send_fds(_start_server(), [b"."], [supervisor_end.fileno(), stdin_fd, stdout_fd, stderr_fd])
        self._close_pipe_fds(*pipe_fds)
        self._supervisor.sendall(json.dumps([args, cwd, dict(env), self.jitter_seed], default=os.fspath).encode())
        self._supervisor.shutdown(socket.SHUT_WR)
        self.pid = self._receive_integer()

    def poll(self):
        self._update_returncode(timeout=0)
        return self.returncode

    def wait(self, timeout=None):
        self._update_returncode(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def _update_returncode(self, timeout):
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._supervisor, select.POLLIN)
            if poller.poll(None if timeout is None else max(0, timeout) * 1000):
                self.returncode = self._receive_integer()
                self._supervisor.close()

    def _receive_integer(self):
        data = self._supervisor.recv(_INTEGER.size)
        if not data:
            raise ConnectionError("The fork server exited unexpectedly; see its traceback on stderr.")
        return _INTEGER.unpack(data)[0]


@functools.cache
def _start_server():
    """Start this process's server and return the socket to it. The server exits when the socket closes."""
    connection, server_end = socket.socketpair()
    with server_end:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__], env={"LANG": _LOCALE}, stdin=server_end, stdout=subprocess.DEVNULL
        )
    atexit.register(server.wait)
    atexit.register(connection.close)
    return connection


def _preload_modules():
    from harness_tui.core.lazy_imports import defer_imports
    from harness_tui.core.models.providers import Provider
    from harness_tui.core.models.sdk import open_client

    gc.disable()
    if sys.version_info < (3, 15):  # later, the preloading itself would be lazy
        defer_imports()
    for api in ("anthropic", "chat"):
        open_client(Provider(api, api, "http://localhost"))
    for name in _PRELOADED_MODULES:
        importlib.import_module(name)
    for name in _PRELOADED_PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            if ".dask_" not in module.name:  # Dask is slow to import, and configures logging
                importlib.import_module(module.name)
    gc.freeze()
    gc.enable()


def _serve_launches():
    """Fork a supervisor for each launch. Returns only in the process of a command, with its argv, cwd and env."""
    connection = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, _reap_supervisors)
    while fds := socket.recv_fds(connection, 1, 4)[1]:
        if os.fork() == 0:
            connection.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return _supervise_command(*fds)
        for fd in fds:
            os.close(fd)
    os._exit(0)


def _reap_supervisors(*_):
    """Wait for exited supervisors. Ignoring SIGCHLD would leave their CPU time out of the test run's total."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _supervise_command(client_fd, *stream_fds):
    """Fork the command and report on it. Returns only in the command's process, with its argv, cwd and env."""
    with socket.socket(fileno=client_fd) as client:
        with client.makefile("rb") as reader:
            launch = json.load(reader)
        pid = os.fork()
        for target_fd, fd in enumerate(stream_fds):
            if pid == 0:
                os.dup2(fd, target_fd)
            os.close(fd)
        if pid == 0:
            return launch
        try:
            client.sendall(_INTEGER.pack(pid))
            client.sendall(_INTEGER.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
        finally:
            os._exit(0)


def _initialize_process(argv, cwd, env, jitter_seed):
    """Set the state that a new interpreter would take from its parent."""
    if os.isatty(0):
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = argv
    if jitter_seed:
        runpy.run_path(str(Path(__file__).with_name("jitter.py")))["inject_delays"](jitter_seed)
    tempfile.tempdir = None
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        inherited = getattr(sys, name)
        buffering = 1 if name == "stderr" else -1
        stream = os.fdopen(fd, inherited.mode, buffering, inherited.encoding, inherited.errors, "\n", closefd=False)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def _exit_without_teardown(exit_statuses):
    """Exit after threads and the other exit handlers have finished, since freeing modules would copy most pages."""
    if exit_statuses:
        for stream in (sys.stdout, sys.stderr):
            if not stream.closed:
                stream.flush()
        os._exit(exit_statuses[0])


def main():
    exit_statuses = []
    atexit.register(_exit_without_teardown, exit_statuses)  # registered first, so it runs last
    _preload_modules()
    _initialize_process(*_serve_launches())
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as request:
        if isinstance(request.code, int):
            exit_statuses.append(request.code)
        raise


if __name__ == "__main__":
    main()
