"""The scripted model server behind the URLs and stream formats of Bedrock, Vertex and Azure."""

from __future__ import annotations

import base64
import json
import re
import struct
import time
import zlib
from typing import NamedTuple
from urllib.parse import unquote

from tests.support.model_server import APIS, ENCODERS, Failure, ModelServer, Request, _ModelRequestHandler

ACCESS_TOKEN = "dummy-access-token-of-the-mock-endpoint"


class RawRequest(NamedTuple):
    path: str
    headers: dict[str, str]
    body: bytes


def encode_aws_frame(payload, message_type="event", name="chunk"):
    """Return one message of AWS's binary event stream."""
    fields = {":message-type": message_type, f":{message_type}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


class CloudServer(ModelServer):
    """Also serves an OAuth token at `/token`. A `bytes` item in a reply's `events` is a raw Bedrock frame."""

    def __init__(self, script):
        super().__init__(script)
        self.RequestHandlerClass = _CloudRequestHandler
        self.raw_requests = []
        self.token_request_count = 0


class _CloudRequestHandler(_ModelRequestHandler):
    server: CloudServer

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/token":
            self.server.token_request_count += 1
            return self._send_json(200, {"access_token": ACCESS_TOKEN, "expires_in": 3600})
        headers, path = {name.lower(): value for name, value in self.headers.items()}, self.path.split("?")[0]
        self.server.raw_requests.append(RawRequest(self.path, headers, raw))
        bedrock = re.search(r"/model/([^/]+)/invoke-with-response-stream$", path)
        vertex = re.search(r"/publishers/anthropic/models/([^/]+):streamRawPredict$", path)
        body = json.loads(raw)
        if match := bedrock or vertex:
            api, body = "anthropic", body | {"model": unquote(match[1]), "stream": True}
        elif not (api := next((api for suffix, api in APIS.items() if path.endswith(suffix)), None)):
            return self.do_GET()
        request = Request(api, body, headers, len(raw), time.monotonic())
        answer = self.server.answer(request)
        if isinstance(answer, Failure):
            return self._send_failure(answer)
        if not bedrock:
            return self._send_reply(request, answer)
        frames = (
            event
            if isinstance(event, bytes)
            else encode_aws_frame({"bytes": base64.b64encode(json.dumps(event).encode()).decode()})
            for event in answer.events or ENCODERS[api](request, answer)[1]
        )
        return self._send_json(200, b"".join(frames), {"content-type": "application/vnd.amazon.eventstream"})
