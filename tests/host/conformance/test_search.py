from harness_tui.core.host.search import SearchRequest
from tests.host.conformance.support import resolve_target, write_files
from tests.support.errors import raises_code


async def test_search_skips_ignored_files(host, root):
    files = {
        ".gitignore": "built.py\n",
        "src/a.py": "x = 1\nneedle\n",
        "src/built.py": "needle\n",
        "src/b.md": "needle",
    }
    await write_files(host, root, files)

    async def build_request(name, pattern):
        return SearchRequest("lead", await resolve_target(host, root, name), pattern, 5000)

    assert await host.search.split_glob("src/**/*.py", root) == ("src", "**/*.py")
    assert (await host.search.find_files(await build_request("src", "**/*.py"))).text == "src/a.py"
    report = await host.search.find_lines(await build_request(".", "ne+dle"), root, "*.py", 1)
    assert (report.text, report.summary) == ("src/a.py-1-x = 1\nsrc/a.py:2:needle", "1 match")
    assert await host.search.list_directory("lead", root / "src", 10) == ("a.py", "b.md")
    with raises_code("not_found"):
        await host.search.find_lines(await build_request("missing", "x"), root)
    with raises_code("invalid_argument"):
        await host.search.find_lines(await build_request(".", "two\nlines"), root)
