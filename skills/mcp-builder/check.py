"""Start a stdio MCP server as a client would, and list its tools or call one. It needs `mcp` 2."""

import argparse
import asyncio
import json
import os
import shlex

from mcp import Client, StdioServerParameters


async def check_server(command: str, tool: str | None, arguments: dict) -> int:
    program, *program_args = shlex.split(command)
    server = StdioServerParameters(command=program, args=program_args, env=dict(os.environ))
    async with asyncio.timeout(60), Client(server) as client:
        if tool:
            result = await client.call_tool(tool, arguments)
            print(*(getattr(part, "text", f"[{part.type}]") for part in result.content), sep="\n")
            return int(bool(result.is_error))
        cursor = None
        while True:
            page = await client.list_tools(cursor=cursor)
            for definition in page.tools:
                print(f"{definition.name}: {definition.description or 'NO DESCRIPTION'}")
                print(f"  {json.dumps(definition.input_schema)}")
            if not (cursor := page.next_cursor):
                return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the quoted command that starts the server")
    parser.add_argument("tool", nargs="?")
    parser.add_argument("arguments", nargs="?", type=json.loads, default={}, help="a JSON object")
    options = parser.parse_args()
    raise SystemExit(asyncio.run(check_server(options.command, options.tool, options.arguments)))
