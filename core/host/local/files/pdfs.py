"""Extracts the text of a PDF's pages, or the image of a scanned one. It runs in a child process."""

import io
import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.files import FilePage
from harness_tui.core.host.local.files import images
from harness_tui.core.host.local.files.encoding import open_regular_file
from harness_tui.core.host.local.files.pages import compute_file_digest
from harness_tui.core.models.messages import Image
from harness_tui.core.text import pluralize, strip_control_chars

if TYPE_CHECKING:
    from pypdf import PageObject, PdfReader

TIMEOUT_SECONDS = 60
_SOFT_TIMEOUT_SECONDS = 10  # no further page is started after it
_MAX_PAGE_CHARS = 100_000
_MAX_SCAN_TEXT_CHARS = 40  # a scanner may stamp a date or a page number
_MAX_IMAGES_PER_PAGE = 20
_FOOTER_RESERVED_CHARS = 200
_SKILL_HINT = "The pdf skill has other ways to read it."


class PdfRequest(Struct, frozen=True):
    path: bytes
    name: str
    max_chars: int
    first_page: int = 1
    max_pages: int | None = None


def read_pdf(request: PdfRequest) -> FilePage:
    """Return whole pages from `first_page`, as many as fit. Raises `HarnessError` if the file cannot be opened."""
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    name = request.name
    with open_regular_file(Path(os.fsdecode(request.path)), name) as file:
        digest = compute_file_digest(file)
        try:
            reader = PdfReader(file)  # it tries the empty password, which opens a file that only restricts printing
            page_count = len(reader.pages)
        except FileNotDecryptedError:
            raise HarnessError(
                f"{name} is encrypted, and needs a password. Ask the user for a decrypted copy.", "unsupported_file"
            ) from None
        except Exception as error:  # pypdf raises many types for a malformed file
            raise HarnessError(f"{name} is not a valid PDF ({str(error)[:200]}). {_SKILL_HINT}", "corrupt") from None
        if request.first_page > page_count:
            raise HarnessError(
                f"{name} has {pluralize(page_count, 'page')}, so offset {request.first_page} is past its end. "
                "In a PDF, offset and limit count pages.",
                "invalid_argument",
            )
        return _read_pages(reader, page_count, request, digest)


def _read_pages(reader: "PdfReader", page_count: int, request: PdfRequest, digest: str) -> FilePage:
    """In the result, page numbers stand for line numbers."""
    deadline = time.monotonic() + _SOFT_TIMEOUT_SECONDS
    first = request.first_page
    requested_last = min(page_count, first - 1 + (request.max_pages or page_count))
    remaining_chars = request.max_chars - _FOOTER_RESERVED_CHARS
    sections: list[str] = []
    attached_image = None
    for number in range(first, requested_last + 1):
        text, image = _extract_page(reader, number)
        section = f"[page {number}]\n{text}"
        remaining_chars -= len(section) + 1
        if sections and (remaining_chars < 0 or (image and attached_image)):
            break
        sections.append(section)
        attached_image = attached_image or image
        if time.monotonic() > deadline:
            break
    last = first + len(sections) - 1
    summary = pluralize(page_count, "page")
    if first > 1 or last < page_count:
        span = f"{first:,}–{last:,}" if last > first else f"{first:,}"
        summary = f"page{'s' * (last > first)} {span} of {page_count:,}"
        continuation_hint = f" Continue with offset={last + 1}." if last < requested_last else ""
        sections.append(f"[{summary.capitalize()}.{continuation_hint}]")
    return FilePage("\n".join(sections), summary, digest, first, last, last == page_count, attached_image)


def _extract_page(reader: "PdfReader", number: int) -> tuple[str, Image | None]:
    try:
        page = reader.pages[number - 1]
        text = strip_control_chars(page.extract_text()).strip()
    except Exception:
        return f"[This page is damaged or too complex. {_SKILL_HINT}]", None
    if len(text) > _MAX_PAGE_CHARS:
        return f"{text[:_MAX_PAGE_CHARS].rpartition(' ')[0]}\n[The rest of this page is omitted.]", None
    if len(text) <= _MAX_SCAN_TEXT_CHARS and (image := _extract_largest_image(page)):
        return f"{text}\n[This page has little or no text. Its largest image is attached.]".lstrip(), image
    return text or f"[This page has no text. {_SKILL_HINT}]", None


def _extract_largest_image(page: "PageObject") -> Image | None:
    import PIL.Image

    with suppress(Exception):  # pypdf cannot decode some encodings, such as JBIG2
        decoded = (page.images[index].image for index in range(min(len(page.images), _MAX_IMAGES_PER_PAGE)))
        if candidates := [each for each in decoded if isinstance(each, PIL.Image.Image)]:
            largest = max(candidates, key=lambda each: each.width * each.height)
            image = largest.convert("RGBA" if largest.has_transparency_data else "RGB")
            image.thumbnail((images.MAX_SIDE_PIXELS, images.MAX_SIDE_PIXELS))
            image.rotate(-page.rotation, expand=True).save(buffer := io.BytesIO(), "PNG", compress_level=1)
            return images.prepare_image(buffer.getvalue())
    return None
