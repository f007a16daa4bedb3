"""File reads never hang or return unbounded output, for any file type. Also covers `@` attachments."""

import base64
import io
import json
import os
import random

import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.errors import HarnessError
from harness_tui.core.events import Alert
from harness_tui.core.host.local.files import images, pages
from tests.support.errors import raises_code
from tests.tools.conftest import ToolCaller


def create_image(size=(40, 20), image_format="PNG", mode="RGB", **options):
    PIL.Image.new(mode, size).save(data := io.BytesIO(), image_format, **options)
    return data.getvalue()


def decode_image(image):
    return PIL.Image.open(io.BytesIO(base64.b64decode(image.data)))


async def test_a_long_file_is_paginated(tool_caller, project):
    project.write_file("long.txt", "".join(f"line {n}\n" for n in range(1, 100_001)))
    first_page = await tool_caller("read_file", path="long.txt")
    *lines, footer = first_page.text.split("\n")
    assert footer == f"[Lines 1–{len(lines):,} of 100,000. Continue with offset={len(lines) + 1}.]"
    assert (await tool_caller("read_file", path="long.txt", offset=100_000)).text == "100000\tline 100000"
    assert "has 100,000 lines" in (await tool_caller("read_file", path="long.txt", offset=100_001)).text


async def test_a_long_line_is_truncated(tool_caller, project):
    project.write_file("min.js", "x" * 5_000_000 + "\nend")
    lines = (await tool_caller("read_file", path="min.js")).text.split("\n")
    assert lines[:2] == ["1\t" + "x" * pages.MAX_LINE_CHARS + " [line cut]", "2\tend"]
    assert 10_000 < len((await tool_caller("read_file", path="min.js", limit=1)).text) < 100_000


async def test_an_unreadable_path_reports_its_cause(tool_caller, project):
    os.mkfifo(project.root / "pipe")
    project.write_file("Readme.md", "")
    (project.root / "dangling").symlink_to("nowhere")
    (project.root / "loop").symlink_to("loop")
    with (project.root / "sparse").open("wb") as file:
        file.truncate(2**34)
    for path, expected in {
        "pipe": "is a pipe",
        "/dev/zero": "is a device",
        ".": "is a directory",
        "sparse": "binary file of 17,179,869,184 bytes",
        "README.md": "Did you mean Readme.md?",
        "Readme.md": "The file is empty.",
        "dangling": "a link to nowhere",
        "loop": "symbolic links",
        "x" * 5000: "too long",
    }.items():
        assert expected in (await tool_caller("read_file", path=path)).text


@given(st.text("a\n", max_size=40), st.integers(1, 8), st.integers(1, 8), st.integers(1, 9))
def test_pages_are_independent_of_chunk_boundaries(tmp_path_factory, text, first, limit, chunk):
    (path := tmp_path_factory.getbasetemp() / "paged").write_text(text)
    lines = text.splitlines()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "_CHUNK_CHARS", chunk)
        if lines and first > len(lines):
            with pytest.raises(HarnessError, match=f"has {len(lines)} line"):
                pages.read_page(path, "f", 9000, first, limit)
        elif lines:
            page = pages.read_page(path, "f", 9000, first, limit)
            expected = [f"{number}\t{line}" for number, line in enumerate(lines, 1)][first - 1 :][:limit]
            assert page.text.split("\n")[: None if page.reaches_end else -1] == expected
            assert page.reaches_end == (first + limit > len(lines))


async def test_images_reach_the_model_through_every_api(project, api):
    read, mentioned = create_image(), create_image(image_format="JPEG")
    project.write_file("misnamed.jpg", read)
    project.write_file("a shot.jpg", mentioned)
    tool_caller = ToolCaller(project, await project.open_engine())
    assert (await tool_caller("read_file", path="misnamed.jpg")).images[0].media_type == "image/png"
    await tool_caller.driver.run_turn('What is in @"a shot.jpg"?')
    body = json.dumps(project.requests[-1].body)
    assert all(base64.b64encode(data).decode() in body for data in (read, mentioned))


@pytest.mark.slow
def test_images_are_resized_and_converted():
    rotated_exif = PIL.Image.Exif()
    rotated_exif[0x0112] = 6
    assert decode_image(images.prepare_image(create_image((4000, 1000)))).size == (1568, 392)
    assert decode_image(images.prepare_image(create_image(image_format="JPEG", exif=rotated_exif))).size == (20, 40)
    assert decode_image(images.prepare_image(create_image(image_format="JPEG", mode="CMYK"))).mode == "RGB"
    assert images.prepare_image(create_image(image_format="BMP")).media_type == "image/png"
    PIL.Image.frombytes("RGBA", (700, 700), random.Random(1).randbytes(4 * 700**2)).save(noise := io.BytesIO(), "PNG")
    assert len(images.prepare_image(noise.getvalue()).data) <= 1_000_000
    with_bad_checksum = create_image()[:33] + b"\0\0\0\1tEXta\0\0\0\0" + create_image()[33:]
    assert base64.b64decode(images.prepare_image(with_bad_checksum).data) == create_image()
    with raises_code("corrupt"):
        images.prepare_image(create_image((400, 400))[:90])
    with raises_code("limit_exceeded"):
        images.prepare_image(create_image((10_000, 9000), mode="1"))


async def test_mentions_attach_what_they_name(tool_caller, project):
    for name in ("a.py", "b.py", "文件.txt", "src/inner.py", "example.com", "property"):
        project.write_file(name, "".join(f"{name} says {n}\n" for n in range(1, 6)))
    await tool_caller.driver.run_turn(
        "See (@a.py), @b.py#L2-3, 请看@文件.txt里面 and @src/. Mail me@example.com; `@property`, @nobody."
    )
    sent = json.dumps(project.requests[-1].body, ensure_ascii=False)
    assert all(text in sent for text in ("a.py says 5", "b.py says 3", "文件.txt says 1", "inner.py"))
    assert not any(
        text in sent for text in ("b.py says 1", "b.py says 4", "inner.py says", "com says", "property says")
    )
    assert not (await tool_caller("write_file", path="a.py", content="seen, so it may be replaced")).is_error


async def test_a_mention_honours_deny_rules_and_only_a_typed_one_leaves_the_workspace(project):
    project.write_settings(permissions={"deny": ["Read(secret.txt)"]})
    project.write_file("secret.txt", "first hidden thing")
    (project.home / "notes.txt").write_text("second hidden thing")
    driver = await project.open_engine(mode="auto")
    await driver.run_turn("Look at @secret.txt")
    driver.engine.send("Review @~/notes.txt", display_text="/review")
    await driver.wait_until_idle()
    assert "hidden thing" not in json.dumps(project.requests[-1].body)
    assert sum("not attached" in alert.text for alert in driver.get_events(Alert)) == 2
    await driver.run_turn("Look at @~/notes.txt")
    assert "second hidden thing" in json.dumps(project.requests[-1].body)
