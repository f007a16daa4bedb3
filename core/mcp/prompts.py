"""Exposes MCP prompts as slash commands."""

import re
from functools import partial

from harness_tui.core.agent.session import Session
from harness_tui.core.agent.slash_commands import SlashCommand, SlashCommandRegistry
from harness_tui.core.errors import HarnessError
from harness_tui.core.mcp import names
from harness_tui.core.mcp.catalog import RemotePrompt
from harness_tui.core.mcp.manager import McpServerChanged, McpServerManager
from harness_tui.core.mcp.server import McpServer
from harness_tui.core.models.messages import UserMessage

_ARGUMENT_PATTERN = re.compile(r"""(?:([\w.-]+)=)?(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))""")


class McpPromptCommands:
    """Prompts are known only after connecting, so `/mcp__SERVER PROMPT` connects first and then runs the prompt."""

    def __init__(self, session: Session, slash_commands: SlashCommandRegistry, servers: McpServerManager) -> None:
        self._session = session
        self._slash_commands = slash_commands
        self._servers = servers
        session.subscribe(McpServerChanged, self._on_server_changed)

    async def register_all_commands(self) -> None:
        for server in self._servers.servers_by_name.values():
            if server.is_usable:
                self._register_commands(server)

    def _on_server_changed(self, event: McpServerChanged) -> None:
        if event.status.state == "connected":
            self._register_commands(self._servers.servers_by_name[event.status.name])

    def _register_commands(self, server: McpServer) -> None:
        prefix = self._servers.prefixes[server.name]
        prompts = server.catalog.prompts
        command_names = names.build_tool_names(prefix, (prompt.name for prompt in prompts))
        commands = [
            SlashCommand(
                command_names[each.name], each.description, format_usage(each), partial(self._run_prompt, server, each)
            )
            for each in prompts
        ]
        if server.state != "connected" or prompts:
            description = f"Run a prompt of the MCP server {server.name}"
            commands.append(
                SlashCommand(prefix[:-2], description, "[PROMPT [ARGUMENTS]]", partial(self._run_named_prompt, server))
            )
        self._slash_commands.register_commands(prefix, commands)

    async def _run_named_prompt(self, server: McpServer, raw_arguments: str) -> None:
        await self._servers.send_request(server, self._session.lead, lambda connection: server.refresh_catalog())
        name, *rest = raw_arguments.split(maxsplit=1) or [""]
        prompts = {prompt.name.casefold(): prompt for prompt in server.catalog.prompts}
        if name.casefold() not in prompts:
            known_names = "; ".join(f"{each.name} {format_usage(each)}".rstrip() for each in prompts.values())
            raise HarnessError(
                f"Name a prompt of {server.name}: {known_names}." if known_names else f"{server.name} has no prompts.",
                "not_found",
            )
        await self._run_prompt(server, prompts[name.casefold()], "".join(rest))

    async def _run_prompt(self, server: McpServer, prompt: RemotePrompt, raw_arguments: str) -> None:
        session = self._session
        arguments = parse_prompt_arguments(prompt, raw_arguments)
        output = await self._servers.send_request(
            server,
            session.lead,
            lambda connection: connection.get_prompt(prompt.name, arguments, session.output_directory),
        )
        display_text = f"/{self._servers.prefixes[server.name]}{prompt.name} {raw_arguments}".rstrip()
        redact = session.config.redact
        session.lead.post_message(
            UserMessage(
                session.config.redactor.redact(output.text), images=output.images, display_text=redact(display_text)
            )
        )


def format_usage(prompt: RemotePrompt) -> str:
    return " ".join(name.upper() if required else f"[{name.upper()}]" for name, required in prompt.arguments)


def parse_prompt_arguments(prompt: RemotePrompt, raw_arguments: str) -> dict[str, str]:
    """Parse positional and `name=value` arguments. Quotes group words; the last argument takes the remainder.

    Raises `HarnessError` if a required argument is missing or there are too many.
    """
    known_names = {name.casefold(): name for name, _ in prompt.arguments}
    values: dict[str, str] = {}
    positional_values: list[tuple[str, str]] = []  # the unquoted value, and the raw text with its leading space
    end = 0
    for match in _ARGUMENT_PATTERN.finditer(raw_arguments):
        value = match[2] or match[3] or match[4] or ""
        if name := known_names.get((match[1] or "").casefold()):
            values[name] = value
        else:
            positional_values.append((match[0] if match[1] else value, raw_arguments[end : match.end()]))
        end = match.end()
    unassigned_names = [name for name in known_names.values() if name not in values]
    values |= {name: word for name, (word, _) in zip(unassigned_names, positional_values, strict=False)}
    if unassigned_names and len(positional_values) > len(unassigned_names):
        values[unassigned_names[-1]] = "".join(raw for _, raw in positional_values[len(unassigned_names) - 1 :]).strip()
    if (positional_values and not unassigned_names) or any(
        required and name not in values for name, required in prompt.arguments
    ):
        raise HarnessError(
            f"The prompt {prompt.name} takes {format_usage(prompt) or 'no arguments'}.", "invalid_argument"
        )
    return values
