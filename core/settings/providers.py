"""Settings of models and their servers."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from harness_tui.core.settings.section import NonNegativeFloat, PositiveInt, Section

ApiName = Literal["anthropic", "responses", "chat"]
CloudName = Literal["bedrock", "vertex", "azure"]
CLOUD_NAMES: tuple[CloudName, ...] = ("bedrock", "vertex", "azure")


class ProviderSettings(Section, frozen=True):
    base_url: str = ""
    """The server's address, such as `https://api.deepseek.com/v1`."""
    api: Literal[ApiName, CloudName] = "chat"
    """The protocol or the cloud. The three built-in providers keep their own."""
    api_key_env: str = ""
    """The variable that holds the key. Leave it out for a server that takes none."""
    api_key_command: str = ""
    """A shell command that prints the key."""
    api_key_ttl_seconds: NonNegativeFloat = 300
    """How long the key of `api_key_command` is used before the command runs again."""
    region: str = ""
    """The region of Bedrock or Vertex."""
    project: str = ""
    """The Google Cloud project of Vertex."""
    api_version: str = ""
    """The `api-version` of Azure OpenAI."""
    headers: dict[str, str] = field(default_factory=dict)
    """Sent with every request."""
    stall_seconds: Annotated[float, Meta(gt=0)] = 300
    """How long the server may be silent before the request is sent again."""


class PriceSettings(Section, frozen=True):
    input: NonNegativeFloat
    """US dollars per million uncached input tokens."""
    output: NonNegativeFloat
    """US dollars per million output tokens."""
    cache_read: NonNegativeFloat | None = None
    """US dollars per million tokens read from the cache; by default as `input`."""
    cache_write: NonNegativeFloat | None = None
    """US dollars per million tokens written to the cache; by default as `input`."""


class ModelSettings(Section, frozen=True):
    context_window: PositiveInt | None = None
    """The most tokens that a request may hold."""
    max_output: PositiveInt | None = None
    """The most tokens that a reply may hold."""
    effort: str = ""
    """How hard this model thinks, in place of the top-level `effort`."""
    prices: PriceSettings | None = None
    """Its prices, where the built-in table has none or other ones."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Fields added to every request's body, such as `enable_thinking: true` or `temperature: 0`."""
