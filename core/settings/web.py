"""Settings of the web tools."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from harness_tui.core.settings.section import NonNegativeFloat, Section


class SearchEndpointSettings(Section, frozen=True, forbid_unknown_fields=True):
    url: str
    """The endpoint. It gets the query as the parameter `q`, or in place of `{query}`."""
    api_key_env: str = ""
    """The variable that holds the key. Leave it out for an endpoint that takes none."""
    api_key_header: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+\Z")] = "X-Subscription-Token"
    """The header that carries the key. `Authorization` makes it a bearer token."""
    price: NonNegativeFloat = 0
    """US dollars for one search."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(?i)https?://[^\s/?#{}]+(?:[/?]\S*)?", self.url.strip()) or not self.host:
            raise ValueError("Expected an http(s) URL, `provider` or `false`")

    @property
    def host(self) -> str:
        """The host and port without credentials, safe to display."""
        return urlsplit(self.url.strip()).netloc.rpartition("@")[2]


class WebSettings(Section, frozen=True):
    search: str | bool | SearchEndpointSettings = ""
    """An endpoint or its URL; `provider` to use the hosted tool through a gateway too; `false` for no search."""

    def __post_init__(self) -> None:
        _ = self.search_endpoint  # validates a URL

    @property
    def search_endpoint(self) -> SearchEndpointSettings | None:
        if isinstance(self.search, bool) or self.search in ("", "provider"):
            return None
        return SearchEndpointSettings(url=self.search) if isinstance(self.search, str) else self.search
