"""Filesystems for tests. Mounting needs root and a device, so tests skip without them, in CI too."""

import fcntl
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.requirements import require_dependency, require_program


def run_command(*arguments):
    return subprocess.run(list(map(str, arguments)), check=True, capture_output=True, text=True).stdout.strip()


def require_device(device):
    if os.geteuid() != 0 or not Path(device).exists():
        pytest.skip(f"needs root and {device}")


@contextmanager
def mount_case_insensitive(directory):
    """Mount an empty filesystem that ignores case and Unicode normalisation on `directory`."""
    require_device("/dev/fuse")
    backing_directory = directory.with_name(f"{directory.name}-backing")
    backing_directory.mkdir()
    script = Path(__file__).with_name("case_insensitive_filesystem.py")
    command = ["/usr/bin/python3", "-I", script, backing_directory, directory]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env={"LANG": "C.UTF-8", "PATH": os.environ["PATH"]}
    ) as server:
        require_dependency(server.stdout.readline(), "python3-fusepy")
        try:
            yield directory
        finally:
            run_command("umount", "--lazy", directory)
            server.kill()


class Ext4Disk:
    """An ext4 image that is mounted on `directory` inside a `with` block."""

    _SHUTDOWN = 0x8004587D  # EXT4_IOC_SHUTDOWN
    _WITHOUT_LOG_FLUSH = (2).to_bytes(4, "little")

    def __init__(self, directory):
        self.directory = directory
        self._image = directory.with_name(f"{directory.name}.img")

    def __enter__(self):
        require_device("/dev/loop-control")
        require_program("mkfs.ext4")
        self.directory.mkdir()
        run_command("mkfs.ext4", "-q", "-b", "4096", self._image, "256M")
        self._mount()
        return self

    def __exit__(self, *_):
        run_command("umount", "--lazy", self.directory)
        self._image.unlink()

    def flush(self):
        run_command("sync", "--file-system", self.directory)

    def commit_journal(self):
        """Do what ext4 does every five seconds: store names and metadata, but not the data of new files."""
        with (self.directory / "journal-commit").open("wb") as file:
            os.fsync(file.fileno())
        (self.directory / "journal-commit").unlink()

    def simulate_power_loss(self, process=None):
        """Drop every write that has not reached the image, kill `process`, and mount what the image holds."""

        if process:
            process.send_signal(signal.SIGSTOP)  # so that it cannot react to I/O errors
        descriptor = os.open(self.directory, os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, self._SHUTDOWN, self._WITHOUT_LOG_FLUSH)
        finally:
            os.close(descriptor)
        if process:
            process.kill()
            process.wait()
        copy = self._image.with_suffix(".copy")
        run_command("cp", "--sparse=always", self._image, copy)
        run_command("umount", "--lazy", self.directory)
        copy.replace(self._image)
        self._mount()

    def _mount(self):
        # Without noauto_da_alloc, ext4 flushes a file that replaces another, which other filesystems do not.
        run_command("mount", "-o", "loop,noauto_da_alloc", self._image, self.directory)
