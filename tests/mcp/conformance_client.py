"""Client for the conformance suite. Acts as both agent and user against the server URL in its last argument."""

import asyncio
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.mcp.connection_context import McpConnectionContext
from harness_tui.core.mcp.elicitation import FormResponse, UrlElicitation
from harness_tui.core.mcp.server import McpServer
from harness_tui.core.mcp.server_config import parse_server_declaration
from harness_tui.core.settings.config import Config, Flags

EXAMPLE_VALUES = {"number": 2, "integer": 2, "boolean": True, "object": {}, "array": []}


async def accept_elicitation(request):
    """Accept a form with its defaults and required booleans set, or follow a URL's local redirects."""
    if not isinstance(request, UrlElicitation):
        return FormResponse(
            {field.name: True for field in request.fields if field.required and field.kind == "boolean"}
        )
    url = request.url
    async with httpx2.AsyncClient(trust_env=False) as browser:
        while url and urlsplit(url).hostname in ("localhost", "127.0.0.1"):
            url = (await browser.get(url)).headers.get("location")
    return True


def build_server_entry(url, scenario, context):
    oauth = {key: context[key] for key in ("client_id", "client_secret", "issuer") if key in context}
    if scenario.startswith("auth/client-credentials"):
        oauth["grant"] = "client_credentials"
    if scenario == "auth/basic-cimd":
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    return {"type": "http", "url": url, "oauth": oauth}


def build_tool_calls(tools, context):
    if "toolCalls" in context:
        return [(tools[each["name"]], each["arguments"]) for each in context["toolCalls"]]
    if echo := next((tool for tool in tools.values() if "schema" in tool.schema.get("properties", ())), None):
        return [(echo, {"schema": tool.schema}) for tool in tools.values() if tool is not echo]
    examples = {
        name: {
            key: EXAMPLE_VALUES.get(each.get("type"), "x") for key, each in tool.schema.get("properties", {}).items()
        }
        for name, tool in tools.items()
    }
    return [(tool, examples[name]) for name, tool in tools.items()]


async def main(url, directory):
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    config = Config.load(directory, {"HOME": str(directory), "HARNESS_HOME": str(directory)}, Flags())
    declaration = parse_server_declaration(
        "suite", build_server_entry(url, os.environ["MCP_CONFORMANCE_SCENARIO"], context), "the suite"
    )
    server = McpServer(declaration, McpConnectionContext(config, Executor(config), accept_elicitation))
    try:
        await server.connect()
        for tool, arguments in build_tool_calls({tool.name: tool for tool in server.catalog.tools}, context):
            try:
                await server.send_request(partial(run_tool, tool, arguments, directory))
            except HarnessError as error:
                print(error, file=sys.stderr)
        for prompt in server.catalog.prompts:
            await server.send_request(lambda connection, name=prompt.name: connection.get_prompt(name, {}, directory))
    except HarnessError as error:
        sys.exit(str(error))
    finally:
        await server.close()


def run_tool(tool, arguments, directory, connection):
    return connection.run_tool(tool, arguments, directory, print)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        asyncio.run(main(sys.argv[-1], Path(temp_directory)))
