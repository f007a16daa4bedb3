"""A live connection to an MCP server, through the SDK."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, PreRegistrationRequiredError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError, UrlElicitationRequiredError
from pydantic import ValidationError

from harness_tui import __version__
from harness_tui.core.agent.tool import ToolOutcome
from harness_tui.core.errors import HarnessError
from harness_tui.core.mcp import elicitation
from harness_tui.core.mcp.catalog import MAX_DESCRIPTION_CHARS, RESOURCE_TOOLS, McpCatalog, RemotePrompt, RemoteTool
from harness_tui.core.mcp.connection_context import (
    ConnectionLostError,
    McpConnectionContext,
    SessionExpiredError,
    SignInRequiredError,
)
from harness_tui.core.mcp.http_transport import open_http_transport
from harness_tui.core.mcp.relay_transport import open_relay_transport
from harness_tui.core.mcp.results import convert_to_output, format_resource
from harness_tui.core.mcp.schemas import SCHEMA_ERRORS_KEY
from harness_tui.core.mcp.server_config import McpServerConfig
from harness_tui.core.mcp.stdio_transport import open_stdio_transport
from harness_tui.core.models.messages import Json
from harness_tui.core.text import one_line

MAX_LIST_ITEMS = 10_000
_MAX_BACKOFF_SECONDS = 300


@asynccontextmanager
async def open_connection(
    name: str, server_config: McpServerConfig, context: McpConnectionContext, on_disconnect: Callable[[str], None]
) -> AsyncIterator["McpConnection"]:
    """Connect to a server. Must be entered and exited in the same task. `on_disconnect` receives the reason."""
    if not (logger := logging.getLogger("mcp")).handlers:
        logger.addHandler(logging.NullHandler())  # with no handler at all, Python would print to the terminal
    if server_config.type == "stdio":
        transport = open_stdio_transport(server_config, context, on_disconnect)
    elif server_config.type == "sdk":
        transport = open_relay_transport(name, context)
    else:
        transport = open_http_transport(name, server_config, context, on_disconnect)
    connection = McpConnection(name, server_config, context, transport)
    connection.client.mode = server_config.protocol
    with translate_errors():
        async with connection.client:
            yield connection


class McpConnection:
    def __init__(
        self, name: str, server_config: McpServerConfig, context: McpConnectionContext, transport: Any
    ) -> None:
        self._name = name
        self._context = context
        self._server_config = server_config
        self.lists_changed = asyncio.Event()  # set when the server reports that its tool or prompt list changed
        self.client = Client(
            transport,
            client_info=types.Implementation(name="harness-tui", version=__version__),
            message_handler=self._handle_message,
            elicitation_callback=self._handle_elicitation,
            log_level="info",
            validate_tool_results=False,  # the call has had its effect, and a model can read a result of any shape
            cache=None,
        )

    async def fetch_catalog(self) -> McpCatalog:
        self.lists_changed.clear()
        client = self.client
        capabilities = self.client.server_capabilities
        with translate_errors():
            listed_tools = await _fetch_all_pages(client.list_tools, "tools")
        prompts = []
        if capabilities.prompts is not None:
            try:
                with translate_errors():
                    prompts = await _fetch_all_pages(client.list_prompts, "prompts")
            except HarnessError as error:
                self._context.log(f"Its prompts could not be listed. {error}")
        tools = {
            tool.name: RemoteTool(tool.name, _get_description(tool), tool.input_schema)
            for tool in listed_tools
            if tool.name
        }
        for tool in RESOURCE_TOOLS if capabilities.resources is not None else ():
            tools.setdefault(tool.name, tool)
        info = client.server_info
        return McpCatalog(
            f"{f'{info.name} {info.version}'.strip() if info else self._name}, protocol {client.protocol_version}",
            (client.instructions or "")[:MAX_DESCRIPTION_CHARS],
            tuple(tool for tool in tools.values() if self._server_config.is_tool_enabled(tool.name)),
            tuple(
                RemotePrompt(
                    each.name, _get_description(each), tuple((a.name, bool(a.required)) for a in each.arguments or ())
                )
                for each in prompts
            ),
            tuple(filter(None, map(_format_tool_warning, listed_tools))),
        )

    async def listen_for_changes(self) -> None:
        """Subscribe to list changes. Since protocol revision 2026-07-28 they are sent only on an open stream."""
        capabilities = self.client.server_capabilities
        backoff_seconds = 1
        tools, prompts = (bool(each and each.list_changed) for each in (capabilities.tools, capabilities.prompts))
        while tools or prompts:
            try:
                async with self.client.listen(tools_list_changed=tools, prompts_list_changed=prompts) as changes:
                    self.lists_changed.set()  # earlier changes are not replayed
                    async for _ in changes:
                        self.lists_changed.set()
                        backoff_seconds = 1
            except (SubscriptionLost, ConnectionClosedError, OAuthError):
                pass
            except (ListenNotSupportedError, MCPError):
                return
            await asyncio.sleep(backoff_seconds)
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)

    async def run_tool(
        self, tool: RemoteTool, arguments: Json, output_directory: Path, on_progress: Callable[[str], None]
    ) -> ToolOutcome:
        with translate_errors():
            if tool.operation == "list_resources":
                return ToolOutcome(await self._list_resources() or "It has no resources.")
            if tool.operation == "read_resource":
                if not isinstance(uri := arguments.get("uri"), str):
                    raise HarnessError("Give the resource's `uri`.", "invalid_argument")
                return await asyncio.to_thread(
                    convert_to_output, (await self.client.read_resource(uri)).contents, output_directory
                )
            result = await self._call_tool(tool.name, arguments, on_progress)
        return await asyncio.to_thread(
            convert_to_output, result.content, output_directory, result.structured_content, result.is_error
        )

    async def get_prompt(self, name: str, arguments: dict[str, str], output_directory: Path) -> ToolOutcome:
        with translate_errors():
            result = await self.client.get_prompt(name, arguments)
        return await asyncio.to_thread(
            convert_to_output, [message.content for message in result.messages], output_directory
        )

    async def _call_tool(self, name: str, arguments: Json, on_progress: Callable[[str], None]) -> types.CallToolResult:
        async def report_progress(progress: float, total: float | None, message: str | None) -> None:
            on_progress(f"{progress:g}{f'/{total:g}' if total else ''} {message or ''}".rstrip() + "\n")

        try:
            return await self.client.call_tool(name, arguments, progress_callback=report_progress)
        except MCPError as error:
            if error.code != types.URL_ELICITATION_REQUIRED:
                raise
            for page in UrlElicitationRequiredError.from_error(error.error).elicitations:
                if (await self._handle_elicitation(None, page)).action != "accept":
                    raise HarnessError(
                        f"It needs the user to visit a page, and they did not: {page.message}", "denied"
                    ) from None
            raise HarnessError(
                "It sent the user to a web page. Call again once they say they are done.", "sign_in_required"
            ) from None

    async def _list_resources(self) -> str:
        resources = await _fetch_all_pages(self.client.list_resources, "resources")
        templates = await _fetch_all_pages(self.client.list_resource_templates, "resource_templates")
        lines = [format_resource(each.uri, each.name, each.description) for each in resources]
        return "\n".join(
            lines + [format_resource(each.uri_template, each.name, each.description) for each in templates]
        )

    async def _handle_message(self, message: object) -> None:
        match message:
            case types.ToolListChangedNotification() | types.PromptListChangedNotification():
                self.lists_changed.set()
            case types.LoggingMessageNotification():
                self._context.log(f"{message.params.level}: {message.params.data}")
            case Exception():
                self._context.log(str(_translate_error(message)))

    async def _handle_elicitation(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        if (ask_user := self._context.ask_user) is None:
            return types.ElicitResult(action="decline")
        with self._context.timeouts.pause():
            if isinstance(params, types.ElicitRequestURLParams):
                is_http_url = params.url.lower().startswith(("http://", "https://"))
                is_accepted = is_http_url and await ask_user(
                    elicitation.UrlElicitation(self._name, params.message, params.url)
                )
                return types.ElicitResult(
                    action="accept" if is_accepted else "cancel" if is_accepted is None else "decline"
                )
            fields = elicitation.parse_form_fields(params.requested_schema)
            answer = await ask_user(elicitation.FormElicitation(self._name, params.message, fields))
        if not isinstance(answer, elicitation.FormResponse):
            return types.ElicitResult(action="cancel")
        if answer.values is None:
            return types.ElicitResult(action="decline")
        return types.ElicitResult(action="accept", content={**elicitation.apply_defaults(fields, answer.values)})


def _format_tool_warning(tool: types.Tool) -> str:
    if not tool.name:
        return "A tool has no name, so it is omitted."
    errors = one_line("; ".join((tool.meta or {}).get(SCHEMA_ERRORS_KEY, ())), 300)
    return errors and f"The schema of the tool `{tool.name}` was repaired: {errors}."


def _get_description(item: types.Tool | types.Prompt) -> str:
    return (item.description or item.title or item.name).strip()[:MAX_DESCRIPTION_CHARS]


async def _fetch_all_pages(fetch_page: Callable[..., Awaitable[Any]], field_name: str) -> list[Any]:
    """Return the items of every page. Return [] if the server does not implement the method."""
    items: list[Any] = []
    cursors: set[str | None] = set()
    cursor = None
    while cursor not in cursors:
        cursors.add(cursor)
        try:
            result = await fetch_page(cursor=cursor)
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND and not cursor:
                return []
            raise
        items += getattr(result, field_name)
        if len(items) > MAX_LIST_ITEMS:
            raise HarnessError(
                f"It lists more than {MAX_LIST_ITEMS:,} {field_name.replace('_', ' ')}.", "limit_exceeded"
            )
        cursor = result.next_cursor or None
    return items


@contextmanager
def translate_errors() -> Iterator[None]:
    """Translate any exception from the SDK into a `HarnessError` that describes the server's failure."""
    try:
        yield
    except Exception as error:
        raise _translate_error(error) from None


def _translate_error(error: BaseException) -> HarnessError:
    match error:
        case HarnessError():
            return error
        case BaseExceptionGroup():
            return _translate_error(error.exceptions[0])
        case AuthorizationRequiredError() | OAuthError(reason="access_denied"):
            return SignInRequiredError("It needs the user to sign in, which they can do with /mcp in the app.")
        case PreRegistrationRequiredError():
            return HarnessError(f"Register a client with {error.issuer}, and give its id as `oauth.clientId`.")
        case OAuthError():
            return HarnessError(f"It wants credentials, and signing in failed: {str(error).rstrip('.')}.")
        case SessionNotFoundError():
            return SessionExpiredError("It no longer knows this connection.")
        case ConnectionClosedError():
            return (
                _translate_error(error.__cause__)
                if error.__cause__
                else ConnectionLostError("It closed the connection.")
            )
        case MCPError():
            return HarnessError(f"It answered with the error {error.code}: {error.message.rstrip('.')}.")
        case httpx2.HTTPStatusError():
            return HarnessError(f"It answered HTTP {error.response.status_code} {error.response.reason_phrase}.")
        case httpx2.HTTPError():
            return ConnectionLostError(f"It cannot be reached: {str(error).rstrip('.') or type(error).__name__}.")
        case ValidationError():
            first = error.errors()[0]
            return HarnessError(f"Its answer is not valid MCP: {'.'.join(map(str, first['loc']))}: {first['msg']}.")
    return HarnessError(f"{type(error).__name__}: {error}")
