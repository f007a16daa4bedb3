"""Benchmark MCP servers and web_fetch on large input, and report the longest stall of the engine's event loop."""

import asyncio
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.files import record_loop_stalls
from tests.mcp.helpers import build_connect_call, build_mcp_call, build_stdio_entry, list_tool_results, merge_tool_calls
from tests.support.model_server import ModelServer
from tests.support.project import Project, call_tool
from tests.web.test_fetch import PageServer

HTML_SECTION = (
    "<section><h2>Heading</h2><p>Some <b>words</b> and <a href='/next'>a link</a>, in a paragraph of the usual length "
    "for a manual.<ul><li>one<li>two</ul><table><tr><td>a</td><td>b</td></tr></table></section>"
)


def build_cases(site):
    def serve_page(size_bytes):
        return site.add_page(
            (HTML_SECTION * (size_bytes // len(HTML_SECTION))).encode(), "text/html", path=f"/{size_bytes}"
        )

    return {
        "first connection, with the SDK's import": build_connect_call(),
        "100 calls": merge_tool_calls(*[build_mcp_call("echo")] * 100),
        "a result of 2 MB": build_mcp_call("pad", size=2 * 10**6),
        "a result of 20 MB": build_mcp_call("pad", size=20 * 10**6),
        "connecting a server of 401 tools": build_connect_call("many"),
        "a page of 200 KB": call_tool("web_fetch", url=serve_page(200_000)),
        "a page of 2 MB": call_tool("web_fetch", url=serve_page(2 * 10**6)),
        "a page of 5 MB": call_tool("web_fetch", url=serve_page(5 * 10**6)),
    }


async def run_benchmark(project, site):
    project.write_settings(mcp_servers={"s": build_stdio_entry(), "many": build_stdio_entry("many")})
    driver = await project.open_engine(interactive=False, context_window=10**6)
    await driver.run_turn()
    print(f"{'':42}{'ms':>8}{'CPU ms':>8}{'stall ms':>10}")
    for name, reply in build_cases(site).items():
        project.set_replies(reply)
        stalls = [0.0]
        stall_task = asyncio.create_task(record_loop_stalls(stalls))
        started, cpu = time.perf_counter(), time.process_time()
        await driver.run_turn()
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
        stall_task.cancel()
        failure = f"  {last.text[:80]}" if (last := list_tool_results(driver)[-1]).is_error else ""
        print(f"{name:42}{seconds * 1000:8.0f}{cpu * 1000:8.0f}{max(stalls) * 1000:10.0f}{failure}")
    await driver.close()


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        ModelServer(lambda r: project.handle_request(r)) as server,
        PageServer() as site,
    ):
        project = Project(Path(directory).resolve(), server)
        threading.Thread(target=site.serve_forever, daemon=True).start()
        asyncio.run(run_benchmark(project, site))
        site.shutdown()


if __name__ == "__main__":
    main()
