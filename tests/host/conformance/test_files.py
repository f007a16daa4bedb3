import asyncio
import unicodedata

import pytest

from harness_tui.core.host import path_lookup
from harness_tui.core.host.files import ChangeRequest, FileReadState, FileTarget, Overwrite, PathInfo, Replacement
from tests.host.conformance.support import resolve_target, run_script, write_files
from tests.support.errors import raises_code


async def apply_change(host, request, approved=None):
    results = []
    await host.files.apply_change(request, approved, listener=results.append)
    (result,) = results
    return result


async def test_paths_resolve_on_the_host(host, root):
    decomposed = unicodedata.normalize("NFD", "é.txt")
    await write_files(host, root, {"real/a.txt": "abc", "real/b.txt": "", decomposed: "", "my notes.md": ""})
    await run_script(host, root, "ln -s real link; ln -s missing dangling")
    file, dangling, missing = (f"{root}/{name}" for name in ("link/a.txt", "dangling", "missing"))
    infos = await host.files.resolve_paths([file, dangling, "/\0"])
    assert infos[file] == infos[f"{root}/real/a.txt"] == PathInfo(f"{root}/real/a.txt", 3, exists=True, is_file=True)
    assert (infos[dangling], infos[missing], infos["/\0"]) == (PathInfo(missing, 7), PathInfo(missing), PathInfo("/\0"))
    assert await host.files.resolve_symlinks(root / "link/new.txt") == root / "real/new.txt"
    assert unicodedata.normalize("NFD", await host.files.resolve_spelling("'é.txt'", root)) == decomposed
    assert sorted(await host.files.expand_glob("link/*.txt", root, 5)) == ["link/a.txt", "link/b.txt"]
    assert len(await host.files.expand_glob("link/*.txt", root, 1)) == 1

    def query_paths():
        return path_lookup.get_real_path(file), path_lookup.has_entry(dangling), path_lookup.exists(dangling)

    assert await path_lookup.evaluate_on_host(host, query_paths) == (f"{root}/real/a.txt", True, False)
    found = await host.files.resolve_mentions("@link/a.txt#L2-3, @real/ @ada @nothing @my notes.md", root, ["ada"])
    assert [
        (each.target.real_path, each.is_directory, each.first_line, each.line_limit) for each in found.mentions
    ] == [
        (root / "real/a.txt", False, 2, 2),
        (root / "real", True, 1, None),
        (root / "my notes.md", False, 1, None),
    ]
    assert found.missing_names == ("nothing",)


async def test_pages_are_read_and_unreadable_targets_are_refused(host, root):
    await write_files(host, root, {"a.txt": "one\ntwo\nthree\n", "data.bin": b"\0\1", "sub/b.txt": ""})
    page = await host.files.read_page(await resolve_target(host, root, "a.txt"), 2000, 2, 1)
    assert (page.text.splitlines()[0], page.last_line, page.reaches_end) == ("2\ttwo", 2, False)
    for name, code in {"missing": "not_found", "sub": "unsupported_file", "data.bin": "unsupported_file"}.items():
        with raises_code(code):
            await host.files.read_page(await resolve_target(host, root, name), 2000)
    with raises_code("file_changed"):
        await host.files.read_page(FileTarget("a.txt", root / "a.txt", root / "sub/b.txt"), 2000)
    assert [await host.files.read_text(root / name, 100) for name in ("a.txt", "missing")] == [
        "one\ntwo\nthree\n",
        None,
    ]


async def test_a_change_is_written_only_to_the_content_that_was_read_and_previewed(host, root):
    target = await resolve_target(host, root, "new/a.txt")
    created = await apply_change(host, ChangeRequest(target, Overwrite("one\n"), root))
    with raises_code("file_not_read"):
        await apply_change(host, ChangeRequest(target, Overwrite("other\n"), root))
    edit = ChangeRequest(target, Replacement("one", "two"), root, created.read_state)
    preview = await host.files.preview_change(edit)
    assert await run_script(host, root, "cat new/a.txt") == "one\n"
    assert await host.files.get_digest_if_changed(target.real_path, created.version) is None
    edited = await apply_change(host, edit, preview)
    assert (edited.diff, edited.read_state) == (preview.diff, FileReadState(preview.new_digest, 0, True))
    assert await run_script(host, root, "cat new/a.txt; echo one >> new/a.txt") == "two\n"
    for approved in (None, preview):
        with raises_code("file_changed"):
            await apply_change(host, edit, approved)
    assert await host.files.get_digest_if_changed(target.real_path, edited.version) not in (None, preview.new_digest)
    assert await run_script(host, root, "cat new/a.txt") == "two\none\n"


async def test_one_of_two_concurrent_overwrites_is_refused(host, root):
    target = await resolve_target(host, root, "a.txt")
    changes = (apply_change(host, ChangeRequest(target, Overwrite(text), root)) for text in "ab")
    is_written = [not isinstance(each, Exception) for each in await asyncio.gather(*changes, return_exceptions=True)]
    assert sorted(is_written) == [False, True]
    assert await run_script(host, root, "cat a.txt") == "ab"[is_written.index(True)]


async def test_an_os_error_keeps_its_type(host, root):
    await write_files(host, root, {"a.txt": ""})
    with pytest.raises(NotADirectoryError):
        await apply_change(host, ChangeRequest(await resolve_target(host, root, "a.txt/b"), Overwrite("x"), root))
