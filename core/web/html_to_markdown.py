"""A script that converts the HTML on stdin to Markdown. Its arguments are the page's URL and charset."""

import gc
import re
import sys
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

_HIDDEN_TAGS = frozenset({"script", "style", "noscript", "template", "svg", "iframe", "head", "title", "select"})
_RECURSION_LIMIT = 100_000  # unclosed tags can nest to any depth


def convert_html_to_markdown(html: bytes, url: str, charset: str) -> str:
    soup = BeautifulSoup(html, "lxml", from_encoding=charset or None)
    title = " ".join(soup.title.get_text().split()) if soup.title else ""
    if base := soup.find("base", href=True):
        with suppress(ValueError):
            url = urljoin(url, str(base["href"]))
    for tag in soup.find_all(True):
        if tag.name in _HIDDEN_TAGS or tag.has_attr("hidden"):
            tag.extract()
        elif tag.name in ("a", "img"):
            _resolve_tag_url(tag, url)
    text = MarkdownConverter(
        heading_style="ATX", bullets="-", escape_asterisks=False, escape_underscores=False, table_infer_header=True
    ).convert_soup(soup)
    text = re.sub(r"\n{3,}", "\n\n", text).strip()
    return f"Title: {title}\n\n{text}" if title and text else text


def _resolve_tag_url(tag: Tag, url: str) -> None:
    name = "href" if tag.name == "a" else "src"
    target = str(tag.attrs.pop(name, ""))
    if target and not target.startswith(("data:", "javascript:", "#")):
        with suppress(ValueError):
            tag[name] = urljoin(url, target)


if __name__ == "__main__":
    sys.setrecursionlimit(_RECURSION_LIMIT)
    gc.disable()  # the parse tree stays reachable until the process exits
    sys.stdout.buffer.write(
        convert_html_to_markdown(sys.stdin.buffer.read(), sys.argv[1], sys.argv[2]).encode(errors="replace")
    )
