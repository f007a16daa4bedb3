"""The agents that `--agents` or a script defines as JSON."""

import json
from collections.abc import Iterator
from typing import Any

from harness_tui.core.errors import SettingsError
from harness_tui.core.instructions.agent_files import AgentDefinition, AgentFrontMatter, build_agent
from harness_tui.core.instructions.front_matter import parse_document
from harness_tui.core.instructions.markdown_cache import MarkdownFile, SearchRoot
from harness_tui.core.settings.config import Config


def parse_inline_agents(config: Config) -> Iterator[tuple[AgentDefinition, list[str]]]:
    """Yield each agent in the flags with its warnings, the last option first. Raises `SettingsError`.

    The fields are read as front matter, so they have the meaning and the validation that they have in a file.
    """
    for document in reversed(config.flags.agents):
        for name, fields in document.content.items():
            path = document.path / name
            if not isinstance(fields, dict) or not isinstance(prompt := fields.get("prompt"), str):
                raise SettingsError(f"{path} must be an object with a `description` and a `prompt`.")
            front_matter, _, warnings = parse_document(_format_front_matter(name, fields), AgentFrontMatter, str(path))
            file = MarkdownFile(path, SearchRoot(document.path, "user"), front_matter, "", 0, hash(prompt), prompt)
            yield build_agent(file), warnings


def _format_front_matter(name: str, fields: dict[str, Any]) -> str:
    values = {key: value for key, value in fields.items() if key != "prompt" and value is not None} | {"name": name}
    lines = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]
    return "\n".join(["---", *lines, "---", ""])
