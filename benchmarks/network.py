"""Measure the sandbox's proxy, and an install in a worktree, against local servers: python -m benchmarks.network"""

import asyncio
import json
import statistics
import time

from benchmarks.sandbox import measure_command_ms, populate_project
from benchmarks.team import create_temp_project
from harness_tui.core.worktrees.manager import WorktreeManager
from tests.network.registries import run_registries
from tests.network.servers import HOST, FileServer, run_server
from tests.network.support import run_as_user
from tests.safety.support import run_bash
from tests.support.project import Project

DOWNLOAD_MEGABYTES = 500
REQUEST_COUNT = 500
FILES_PER_PACKAGE = 20
REPETITION_COUNT = 3
_LAG_INTERVAL_SECONDS = 0.002


async def measure_transfers(project: Project, server: FileServer) -> None:
    server.files["/large"] = bytes(DOWNLOAD_MEGABYTES * 10**6)
    project.write_settings(sandbox={"allowed_domains": [HOST]})
    driver = await project.open_engine(mode="auto", interactive=False)
    await run_bash(project, driver, f"curl -s http://{server.authority}/")
    lags: list[float] = []

    async def record_lag() -> None:
        while True:
            start = time.perf_counter()
            await asyncio.sleep(_LAG_INTERVAL_SECONDS)
            lags.append((time.perf_counter() - start - _LAG_INTERVAL_SECONDS) * 1000)

    print(f"{'through the proxy':<24}{'MB/s':>8}{'lag p99':>11}{'lag max':>11}{'per request':>14}")
    for name, option in (("CONNECT, as for HTTPS", "--proxytunnel"), ("plain HTTP", "")):
        curl = f"curl -sf {option} -H 'Connection: close' -o /dev/null"
        lags.clear()
        recorder = asyncio.create_task(record_lag())
        speed = await run_bash(project, driver, f"{curl} -w '%{{speed_download}}' http://{server.authority}/large")
        recorder.cancel()
        times = await run_bash(
            project, driver, f"{curl} -w '%{{time_total}} ' 'http://{server.authority}/?[1-{REQUEST_COUNT}]'"
        )
        request_ms = statistics.median(map(float, times.split())) * 1000
        lag_p99 = statistics.quantiles(lags, n=100, method="inclusive")[-1]
        print(f"{name:<24}{float(speed) / 10**6:>8.0f}{lag_p99:>8.1f} ms{max(lags):>8.1f} ms{request_ms:>11.2f} ms")
    await driver.close()


def measure_idle_cost() -> None:
    print(f"\n{'a command with no traffic':<28}{'first':>10}{'median':>10}{'CPU':>10}")
    with create_temp_project() as project:
        populate_project(project, 100)
        project.commit_all()
        asyncio.run(measure_command_ms(project, "auto"))  # loads the modules
        for name, has_network in (("behind the proxy", False), ("sandbox.network, no proxy", True)) * 2:
            project.write_settings(sandbox={"network": has_network})
            print(f"{name:<28}", *(f"{each:>6.1f} ms" for each in asyncio.run(measure_command_ms(project, "auto"))))


async def measure_installs(project: Project, package_count: int) -> None:
    """Each install is in the sandbox, and adds a package that no cache has."""
    with run_registries(project.root.parent / "certificates") as registries:
        registries.configure_project(project)
        files = {f"{'lib/' * (index > 4)}file{index}.js": "x" * 2000 for index in range(FILES_PER_PACKAGE - 2)}
        names = [f"package{index}" for index in range(package_count)]
        for name in (*names, *(f"new{index}" for index in range(3 * REPETITION_COUNT))):
            registries.add_npm_package(name, files=files)
        project.write_file("package.json", json.dumps({"dependencies": dict.fromkeys(names, "1")}))
        project.write_file(".gitignore", "node_modules\n")
        await asyncio.to_thread(run_as_user, project, "npm install")
        project.commit_all()
        project.write_settings(sandbox={"allowed_domains": ["npm.test"]})
        driver = await project.open_engine(mode="auto", interactive=False)
        await run_bash(project, driver, "true")
        worktrees, lead = driver.session.part(WorktreeManager), driver.session.lead
        command_by_case = {
            "worktree, links only": "bash install.sh",
            "worktree": "npm install",
            "checkout": "npm install",
        }
        project.write_file("install.sh", 'npm install "$@"')  # a script is not recognised as an install
        for case_index, (case, command) in enumerate(command_by_case.items()):
            seconds = []
            for index in range(case_index * REPETITION_COUNT, (case_index + 1) * REPETITION_COUNT):
                is_checkout = case == "checkout"
                lead.working_directory = (
                    project.root if is_checkout else (await worktrees.open(lead, f"task_{index}")).path
                )
                start = time.perf_counter()
                output = await run_bash(project, driver, f"{command} new{index}")
                seconds.append(time.perf_counter() - start)
            summary = next(line for line in output.splitlines() if line.startswith("added")).rpartition(" in ")[0]
            print(f"{package_count:>8}  {case:<22}{statistics.median(seconds):>6.2f} s  {summary}")
        await driver.close()


def main() -> None:
    with create_temp_project() as project, run_server(FileServer()) as server:
        asyncio.run(measure_transfers(project, server))
    measure_idle_cost()
    print("\npackages  npm install of one more")
    with create_temp_project() as project:
        asyncio.run(measure_installs(project, 600))


if __name__ == "__main__":
    main()
