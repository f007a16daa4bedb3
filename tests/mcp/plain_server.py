"""A stdio MCP server with the `initialize` handshake and no SDK, for fast start-up. Arguments select its faults."""

import json
import os
import subprocess
import sys
import time

BEHAVIORS = set(sys.argv[1:])
PAGE_SIZE = 3
TOOLS = ["echo", "pid", "give", "pad", "grow", "shrink", "env", "progress", "elicit"]
TOOLS += ["die", "hang", "refuse", "cancelled"]
if "write" in BEHAVIORS:
    TOOLS = ["write"]
if "odd-names" in BEHAVIORS:
    TOOLS = ["a.b", "a/b", "a_b", "x" * 90, "x" * 89 + "y", "读"]
if "many" in BEHAVIORS:
    TOOLS = ["echo", *(f"tool{number}" for number in range(400))]
PROMPT = {"name": "review", "arguments": [{"name": "file", "required": True}, {"name": "focus"}]}
cancelled_request_ids = []


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def build_text_result(value):
    return {"content": [{"type": "text", "text": value}]}


def handle_tool_call(request):
    name, arguments = request["params"]["name"], request["params"].get("arguments", {})
    match name:
        case "give":
            return arguments
        case "grow" | "shrink":
            TOOLS.append("extra") if name == "grow" else TOOLS.remove("echo")
            send_message(method="notifications/tools/list_changed")
        case "die":
            print("out of cheese", file=sys.stderr, flush=True)
            os._exit(3)
        case "pad":
            return build_text_result("a line of text\n" * (arguments["size"] // 15))
        case "hang":
            progress_params = {"progressToken": request["params"]["_meta"]["progressToken"], "progress": 0}
            return send_message(method="notifications/progress", params=progress_params)
        case "progress":
            token = request["params"]["_meta"]["progressToken"]
            progress_params = {"progressToken": token, "progress": 1, "total": 2, "message": "half way"}
            send_message(method="notifications/progress", params=progress_params)
            send_message(method="notifications/message", params={"level": "info", "data": "working"})
        case "elicit":
            send_message(id="question", method="elicitation/create", params=arguments)
            return build_text_result(json.dumps(json.loads(sys.stdin.readline()).get("result")))
        case "write":
            return print(f'{{"jsonrpc": "2.0", "id": {json.dumps(request["id"])}, {arguments["json"]}}}', flush=True)
        case "refuse":
            return send_message(id=request["id"], error=arguments)
    results_by_tool = {"pid": os.getpid(), "env": dict(os.environ), "cancelled": cancelled_request_ids}
    return build_text_result(json.dumps(results_by_tool.get(name, [name, arguments]), ensure_ascii=False))


def handle_request(request):
    params = request.get("params") or {}
    match request["method"]:
        case "initialize":
            version = "2024-11-05" if "ancient" in BEHAVIORS else params["protocolVersion"]
            info = {"serverInfo": {"name": "plain", "version": "1"}, "instructions": "Echo politely."}
            return {"protocolVersion": version, "capabilities": {"tools": {}, "prompts": {}}, **info}
        case "tools/list" if "TOOL_LIST" in os.environ:
            return {"tools": json.loads(os.environ["TOOL_LIST"])}
        case "tools/list":
            start, size = int(params.get("cursor", 0)), 100 if "many" in BEHAVIORS else PAGE_SIZE
            tool_fields = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
            pagination = {"nextCursor": str(start + size)} if start + size < len(TOOLS) else {}
            return {"tools": [{"name": name, **tool_fields} for name in TOOLS[start : start + size]], **pagination}
        case "prompts/list":
            return {"prompts": [PROMPT]}
        case "prompts/get":
            content = {"type": "text", "text": f"Review {json.dumps(params['arguments'], sort_keys=True)}"}
            return {"messages": [{"role": "user", "content": content}]}
        case "tools/call":
            return handle_tool_call(request)
    return send_message(id=request["id"], error={"code": -32601, "message": "Method not found"})


def main():
    if "noisy" in BEHAVIORS:
        print("\x1b[2Jstarting up", file=sys.stderr, flush=True)
    if "banner" in BEHAVIORS:
        print("Plain server 1.0 is ready!", flush=True)
    if "broken" in BEHAVIORS:
        sys.exit("TOKEN is missing")
    if "daemon" in BEHAVIORS:
        print(subprocess.Popen(["sleep", "300"], start_new_session=True).pid, file=sys.stderr, flush=True)
    while "flood" in BEHAVIORS:
        print("y")
    while line := sys.stdin.readline():
        request = json.loads(line)
        if request.get("method") == "notifications/cancelled":
            cancelled_request_ids.append(request["params"]["requestId"])
        elif "id" in request and "mute" not in BEHAVIORS and (result := handle_request(request)) is not None:
            send_message(id=request["id"], result=result)
    if "daemon" in BEHAVIORS:
        time.sleep(300)


if __name__ == "__main__":
    main()
