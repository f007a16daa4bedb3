"""Measure the overhead of the permission check and the sandbox per command: python -m benchmarks.sandbox"""

import asyncio
import resource
import statistics
import time

from benchmarks.team import create_temp_project
from harness_tui.core.agent.access import RunAccess
from harness_tui.core.host.commands import CommandSpec, run_command
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.secrets.names import HOME_SECRETS
from tests.support.project import Project

COMMAND_COUNT = 100
LIMIT_MS = 15


def populate_project(project: Project, directory_count: int) -> None:
    """Create a typical home directory and project. Each secret, cache and settings directory adds a mount."""
    for name in (*HOME_SECRETS[:12], ".cache", ".npm", ".cargo/registry"):
        (project.home / name).mkdir(parents=True)
    for name in (".env", "web/.env.local", ".claude/CLAUDE.md", ".harness/settings.yaml"):
        project.write_file(name, "")
    for n in range(directory_count):
        project.write_file(f"src/area{n % 100}/package{n}/module.py", "")


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its terminated children."""
    return sum(sum(resource.getrusage(target)[:2]) for target in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


async def measure_command_ms(project: Project, mode: str) -> tuple[float, float, float]:
    """Return the duration of the first command, and the median duration and CPU time of the others."""
    driver = await project.open_engine(mode=mode, interactive=False)
    session, lead, times, cpu = driver.session, driver.session.lead, [], []
    for n in range(COMMAND_COUNT + 1):
        command, start, start_cpu = f"echo {n}", time.perf_counter(), get_cpu_seconds()
        grant = await session.part(PermissionAuthorizer).authorize(lead, RunAccess(command, lead.working_directory))
        spec = CommandSpec(command, lead.working_directory, lead.get_output_path("x"), sandbox=grant.confinement)
        result = await run_command(lead.host.commands, spec, None, 8000)
        times.append((time.perf_counter() - start) * 1000)
        cpu.append((get_cpu_seconds() - start_cpu) * 1000)
        if result.text.strip() != str(n) or bool(grant.confinement) != (mode == "auto"):
            raise SystemExit(f"The command did not run as {mode} mode should run it: {result.text}")
    await driver.close()
    return times[0], statistics.median(times[1:]), statistics.median(cpu[1:])


def main() -> None:
    headers = (f"{head:>9}" for head in ("bypass", "auto", "added", "its CPU", "first"))
    print(" folders", *headers, f"  medians; at most {LIMIT_MS} ms added")
    for directory_count in (100, 1000, 10_000):
        with create_temp_project() as project:
            populate_project(project, directory_count)
            project.commit_all()
            unsandboxed, sandboxed = (asyncio.run(measure_command_ms(project, mode)) for mode in ("bypass", "auto"))
        metrics = (
            unsandboxed[1],
            sandboxed[1],
            sandboxed[1] - unsandboxed[1],
            sandboxed[2] - unsandboxed[2],
            sandboxed[0],
        )
        print(f"{directory_count:>8}", *(f"{each:>6.1f} ms" for each in metrics))


if __name__ == "__main__":
    main()
