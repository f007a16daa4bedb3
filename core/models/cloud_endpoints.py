"""Finds a cloud provider's URL, region and API, from its settings and from Claude Code's and the SDKs' variables."""

import re
from pathlib import Path

from msgspec import Struct

from harness_tui.core.errors import SettingsError
from harness_tui.core.models.families import detect_model_family
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.providers import ApiName, CloudName, ProviderSettings
from harness_tui.core.settings.variables import is_enabled

DEFAULT_AZURE_API_VERSION = "2025-04-01-preview"
_VERTEX_REGION_PREFIX = "VERTEX_REGION_CLAUDE_"
_VERTEX_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


class CloudEndpoint(Struct, frozen=True):
    cloud: CloudName
    api: ApiName
    url: str
    url_source: str = ""  # the setting or variable that names the server; empty for the cloud's own regional one
    key_names: tuple[str, ...] = ()  # the variables whose key replaces the credential chain
    region: str = ""
    project: str = ""
    api_version: str = ""
    skips_credentials: bool = False  # a gateway adds the cloud's credentials


class CloudEndpointResolver:
    """Resolves the provider `name`. The project's `.env` is not read: its AWS and Azure variables are the project's."""

    def __init__(self, config: Config, name: str, entry: ProviderSettings) -> None:
        self._config = config
        self._name = name
        self._entry = entry

    def resolve_endpoint(self, cloud: CloudName, model_id: str) -> CloudEndpoint:
        """Raises `SettingsError` if the region or the URL is missing or invalid."""
        if cloud == "bedrock":
            return self._resolve_bedrock()
        return self._resolve_vertex(model_id) if cloud == "vertex" else self._resolve_azure(model_id)

    def _resolve_bedrock(self) -> CloudEndpoint:
        region = self._entry.region or self._read("AWS_REGION") or self._read("AWS_DEFAULT_REGION")
        url, source = self._find_url("ANTHROPIC_BEDROCK_BASE_URL")
        region = self._validate_label(region or self._read_profile_region() or (url and "us-east-1"), "AWS_REGION")
        return CloudEndpoint(
            "bedrock",
            "anthropic",
            url or f"https://bedrock-runtime.{region}.amazonaws.com",
            source,
            ("AWS_BEARER_TOKEN_BEDROCK",),
            region,
            skips_credentials=is_enabled(self._read("CLAUDE_CODE_SKIP_BEDROCK_AUTH")),
        )

    def _resolve_vertex(self, model_id: str) -> CloudEndpoint:
        region = self._entry.region or self._find_vertex_model_region(model_id) or self._read("CLOUD_ML_REGION")
        region = self._validate_label(region, "CLOUD_ML_REGION")
        url, source = self._find_url("ANTHROPIC_VERTEX_BASE_URL")
        return CloudEndpoint(
            "vertex",
            "anthropic",
            url or f"https://{_VERTEX_HOSTS.get(region, f'{region}-aiplatform.googleapis.com')}/v1",
            source,
            region=region,
            project=self._entry.project or self._read("ANTHROPIC_VERTEX_PROJECT_ID"),
            skips_credentials=is_enabled(self._read("CLAUDE_CODE_SKIP_VERTEX_AUTH")),
        )

    def _resolve_azure(self, model_id: str) -> CloudEndpoint:
        """One resource serves Claude through Foundry's Messages API, and other models through OpenAI's APIs."""
        family, url = detect_model_family(model_id), self._entry.base_url.rstrip("/")
        if self._name == "foundry" or family.vendor == "anthropic" or "/anthropic" in url:
            return self._resolve_foundry()
        url, source = self._find_url("AZURE_OPENAI_ENDPOINT")
        return CloudEndpoint(
            "azure",
            "responses" if family.vendor == "openai" and family.supports_reasoning else "chat",
            self._require_url(url, "AZURE_OPENAI_ENDPOINT").removesuffix("/openai"),
            source,
            ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"),
            api_version=self._entry.api_version or self._read("OPENAI_API_VERSION") or DEFAULT_AZURE_API_VERSION,
        )

    def _resolve_foundry(self) -> CloudEndpoint:
        url, source = self._find_url("ANTHROPIC_FOUNDRY_BASE_URL")
        if self._entry.base_url and "/anthropic" not in url:
            url = re.sub(r"(/openai(/v1)?)?$", "/anthropic", url, count=1)
        if not url and (resource := self._read(source := "ANTHROPIC_FOUNDRY_RESOURCE")):
            url = f"https://{self._validate_label(resource, source)}.services.ai.azure.com/anthropic"
        return CloudEndpoint(
            "azure",
            "anthropic",
            self._require_url(url, "ANTHROPIC_FOUNDRY_RESOURCE"),
            source,
            ("ANTHROPIC_FOUNDRY_AUTH_TOKEN", "ANTHROPIC_FOUNDRY_API_KEY"),
            skips_credentials=is_enabled(self._read("CLAUDE_CODE_SKIP_FOUNDRY_AUTH")),
        )

    def _read(self, name: str) -> str:
        return self._config.get_user_variable(name)

    def _find_url(self, variable: str) -> tuple[str, str]:
        """Return the configured URL, which may be empty, and its source."""
        if self._entry.base_url:
            return self._entry.base_url.strip().rstrip("/"), f"`providers.{self._name}.base_url`"
        url = self._read(variable).rstrip("/")
        return url, variable if url else ""

    def _require_url(self, url: str, variable: str) -> str:
        if not url:
            raise SettingsError(
                f"The provider `{self._name}` has no server; set {variable} or `providers.{self._name}.base_url`."
            )
        return url

    def _validate_label(self, label: str, variable: str) -> str:
        """Return `label`, which becomes part of a host name."""
        if not label:
            raise SettingsError(
                f"The provider `{self._name}` has no region; set {variable} or `providers.{self._name}.region`."
            )
        if not re.fullmatch(r"[a-zA-Z0-9-]+", label := label.strip()):
            raise SettingsError(
                f"Invalid {variable} {label!r} for the provider `{self._name}`; use only letters, digits and hyphens."
            )
        return label.lower()

    def _read_profile_region(self) -> str:
        """Read the region without boto3, which is slow to import."""
        import configparser

        parser, profile = configparser.RawConfigParser(strict=False), self._read("AWS_PROFILE") or "default"
        path = Path(self._read("AWS_CONFIG_FILE") or self._config.paths.home / ".aws/config").expanduser()
        try:
            parser.read(path, "utf-8-sig")
        except (configparser.Error, UnicodeError):
            return ""
        sections = (f"profile {profile}", profile)
        return next((parser.get(each, "region", fallback="") for each in sections if parser.has_section(each)), "")

    def _find_vertex_model_region(self, model_id: str) -> str:
        """Read Claude Code's variable for `model_id`, whose name has the line before or after the version."""
        line, (major, minor) = re.search(r"sonnet|opus|haiku|fable|$", model_id), detect_model_family(model_id).version
        line_name = line[0].upper() if line else ""
        versions = [f"{major}_{minor}", *([] if minor else [str(major)])]
        names = (name for version in versions for name in (f"{version}_{line_name}", f"{line_name}_{version}"))
        return next(filter(None, (self._read(_VERTEX_REGION_PREFIX + name) for name in names)), "")


def format_bedrock_model_id(config: Config, region: str, model_id: str) -> str:
    """Return the inference profile of Anthropic's `model_id` for `region`. Any other id is returned unchanged."""
    if not model_id.startswith("claude-"):
        return model_id
    geography = re.match(r"us-gov|us|eu|", region)
    prefix = config.get_user_variable("ANTHROPIC_BEDROCK_REGION_PREFIX") or (geography and geography[0]) or "global"
    return f"{prefix}.anthropic.{model_id}"
