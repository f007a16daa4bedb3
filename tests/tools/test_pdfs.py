import base64
import io
import os
import re

import PIL.Image
import pytest
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from harness_tui.core.host.local.files import pdfs
from tests.support.errors import raises_code
from tests.support.project import call_tool


def build_pdf(*page_texts, password=None):
    writer = PdfWriter()
    for text in page_texts:
        page = writer.add_blank_page(200, 200)
        font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
        value = DictionaryObject({NameObject(key): NameObject(name) for key, name in font.items()})
        for key in ("/F1", "/Font"):
            value = DictionaryObject({NameObject(key): value})
        page[NameObject("/Resources")] = value
        content = ContentStream(None, None)
        content.set_data(f"BT /F1 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture
def read_pdf(tmp_path):
    def read(data, max_chars=5000, first_page=1, max_pages=None):
        (path := tmp_path / "a.pdf").write_bytes(data)
        return pdfs.read_pdf(pdfs.PdfRequest(os.fsencode(path), "a.pdf", max_chars, first_page, max_pages))

    return read


def test_a_long_document_is_read_in_whole_pages(read_pdf):
    data = build_pdf(*(f"{number} {'word ' * 80}" for number in range(1, 31)))
    assert read_pdf(data, max_chars=1500).text.endswith("[Pages 1–3 of 30. Continue with offset=4.]")
    assert read_pdf(data, first_page=29).summary == "pages 29–30 of 30"
    with raises_code("invalid_argument"):
        read_pdf(data, first_page=31)


def test_only_a_password_for_opening_prevents_reading(read_pdf):
    assert read_pdf(build_pdf("one", password="")).text == "[page 1]\none"
    with raises_code("unsupported_file"):
        read_pdf(build_pdf("one", password="secret"))


def test_a_corrupt_file_is_an_error(read_pdf):
    for data in (b"%PDF-1.7\n", build_pdf("one")[:300]):
        with raises_code("corrupt"):
            read_pdf(data)


def test_a_scanned_page_is_shown_as_an_image(read_pdf):
    first, second = (PIL.Image.new("RGB", size, "white") for size in ((40, 20), (60, 20)))
    first.save(buffer := io.BytesIO(), "PDF", save_all=True, append_images=[second])
    assert "offset=2" in read_pdf(buffer.getvalue()).text
    image = read_pdf(buffer.getvalue(), first_page=2).image
    assert PIL.Image.open(io.BytesIO(base64.b64decode(image.data))).size == (60, 20)


async def test_read_file_reads_pages_in_a_child_process(project):
    project.write_file("a.pdf", b"junk\n" + build_pdf("one", "two", "three"))
    project.write_file("broken", b"%PDF-1.4")
    project.set_replies(
        call_tool("read_file", path="a.pdf", offset=2, limit=1),
        call_tool("read_file", path="broken"),
        call_tool("write_file", path="a.pdf", content="text"),
    )
    await (await project.open_engine()).run_turn()
    assert project.results[0] == "[page 2]\ntwo\n[Page 2 of 3.]"
    assert project.error_codes[:2] == ["", "corrupt"]
    assert project.error_codes[2] == "file_not_read"


async def test_reading_a_pdf_records_its_content_for_later_changes(project):
    project.write_file("a.pdf", re.sub(rb"[^\0-\x7f]", b"x", build_pdf("one")))
    project.write_file("b.pdf", build_pdf("one", "two"))
    project.set_replies(
        call_tool("read_file", path="a.pdf"),
        call_tool("edit_file", path="a.pdf", old_text="(one)", new_text="(two)"),
        call_tool("read_file", path="b.pdf"),
        call_tool("write_file", path="b.pdf", content="text"),
    )
    await (await project.open_engine()).run_turn()
    assert project.error_codes == [""] * 4
    assert b"(two)" in (project.root / "a.pdf").read_bytes()


async def test_a_parser_that_does_not_finish_is_stopped(project, monkeypatch):
    monkeypatch.setattr(pdfs, "TIMEOUT_SECONDS", 0.001)
    project.write_file("a.pdf", build_pdf("one"))
    project.set_replies(call_tool("read_file", path="a.pdf"))
    await (await project.open_engine()).run_turn()
    assert project.error_codes == ["timeout"]
