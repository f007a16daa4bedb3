from harness_tui.core.host.diagnostics import AnalysisScope, DiagnosticsReport
from harness_tui.core.settings.language_servers import LanguageServerSettings
from tests.diagnostics.support import describe_fake_server
from tests.host.conformance.support import resolve_target, run_script, write_files
from tests.support.errors import raises_code


async def change_file(host, scope, name, content, timeout):
    await host.diagnostics.record_baseline(scope, await resolve_target(host, scope.working_directory, name))
    await write_files(host, scope.working_directory, {name: content})
    return await host.diagnostics.check_change("lead", timeout)


async def test_new_errors_are_returned_at_once_or_later(host, root):
    scope = AnalysisScope("lead", root, {"fake": LanguageServerSettings(**describe_fake_server())})
    await write_files(host, root, {"a.fake": "bad old\n", "paused": ""})
    assert await host.diagnostics.list_servers(scope) == ("fake",)
    (error,) = (await change_file(host, scope, "a.json", "{\n,}", 60)).errors
    assert (error.path, error.line) == (root / "a.json", 2)

    assert await change_file(host, scope, "a.fake", "bad new\nbad old\n", 0) == DiagnosticsReport(is_pending=True)
    await run_script(host, root, "rm paused")
    assert [error.message for error in (await host.diagnostics.take_late_errors("lead", 60)).errors] == ["bad new"]
    assert await host.diagnostics.take_late_errors("lead") == DiagnosticsReport()

    assert await host.diagnostics.find_symbol(scope, "old", await resolve_target(host, root, ".")) == ()
    with raises_code("unavailable"):
        await host.diagnostics.find_symbol(scope, "old", await resolve_target(host, root, "a.json"))
    await host.diagnostics.release_agent("lead")
