import gzip
import json

import httpx2
import pytest

from harness_tui.core.mcp.message_decoding import RepairedResponseStream


@pytest.mark.parametrize(
    ("content_type", "frame"), [("application/json", "{}"), ("text/event-stream", "id: 1\r\ndata: {}\r\n\r\n")]
)
async def test_an_http_response_is_repaired_like_a_stdio_message(content_type, frame):
    rows = {"rows": list(range(60_000))}
    result = {"content": [{"type": "text", "text": "\U0001f642 \ud83d"}], "structuredContent": rows}
    compressed = gzip.compress(frame.format(json.dumps({"id": 1, "result": result})).encode(), 1)

    async def generate_chunks():
        for offset in range(0, len(compressed), 5000):
            yield compressed[offset : offset + 5000]

    headers, request = (
        {"content-type": content_type, "content-encoding": "gzip"},
        httpx2.Request("POST", "http://a.invalid"),
    )
    response = httpx2.Response(200, headers=headers, content=generate_chunks(), request=request)
    response.stream = RepairedResponseStream(response)
    truncated, text = json.loads((await response.aread()).removeprefix(b"id: 1\r\ndata:"))["result"]["content"]
    assert (truncated["text"], json.loads(text["text"])) == ("\U0001f642 ?", rows)
