"""A language server for `.fake` files, which reports each line that contains `bad`.

Its argument selects a behaviour. It analyses nothing while the file `paused` exists in its directory.
"""

import json
import sys
import time
from pathlib import Path

MODE = sys.argv[1]
texts = {}


def send_message(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    sys.stdout.buffer.flush()


def publish_diagnostics(uri, diagnostics):
    send_message(method="textDocument/publishDiagnostics", params={"uri": uri, "diagnostics": diagnostics})


def describe_line(line):
    """`bad read PATH` and `bad write PATH` report what the sandbox lets the server do."""
    try:
        match line.split():
            case [_, "read", path]:
                return Path(path).read_text()
            case [_, "write", path]:
                return f"wrote {Path(path).write_text('x')}"
    except OSError as error:
        return type(error).__name__
    return line.strip()


def analyse_document(uri):
    while Path("paused").exists():
        time.sleep(0.01)
    if "unclosed" in texts[uri]:  # as in gopls, a syntax error has no code and hides the other errors
        return [{"message": "expected ')'", "source": "syntax"}]
    return [
        {"range": {"start": {"line": number, "character": 0}}, "severity": 1 + ("mild" in line), "message": message}
        for number, line in enumerate(texts[uri].split("\n"))
        if "bad" in line and (message := describe_line(line))
    ]


if MODE == "crash":
    sys.exit("no licence")
ballast = b"x" * 60_000_000 if MODE == "large" else b""
sys.stdout.write("A launcher's banner\n")
sys.stdout.flush()
while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    request = json.loads(sys.stdin.buffer.read(int(header.split()[1])))
    method, params = request.get("method"), request.get("params") or {}
    document = params.get("textDocument", {})
    result = None
    if method == "initialize":
        result = {"capabilities": {"diagnosticProvider": {}} if MODE in ("pull", "empty_pull") else {}}
    elif method == "textDocument/diagnostic":
        result = {"kind": "full", "items": analyse_document(document["uri"]) if MODE == "pull" else []}
    elif method in ("textDocument/didOpen", "textDocument/didChange"):
        texts[document["uri"]] = params.get("contentChanges", [document])[0]["text"]
        if MODE == "staged":
            publish_diagnostics(document["uri"], [])
        if MODE != "pull":
            publish_diagnostics(document["uri"], analyse_document(document["uri"]))
    if method and "id" in request:
        send_message(id=request["id"], result=result)
