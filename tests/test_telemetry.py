"""The OpenTelemetry export, received by a mock collector."""

import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.events import Alert
from harness_tui.core.telemetry.service import list_enabled_signals
from tests.support.project import KEY, call_tool

ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://localhost:1"}


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), CollectorHandler)
        self.bodies = []


class CollectorHandler(BaseHTTPRequestHandler):
    server: Collector

    def do_POST(self):
        self.server.bodies.append((self.path, self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(project):
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        project.extra_env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        with (
            mock.patch.dict(os.environ, project.env, clear=True),
            mock.patch("harness_tui.core.telemetry.service.FLUSH_TIMEOUT_SECONDS", 60),
        ):
            yield server
        server.shutdown()


async def run_conversation(project):
    project.write_settings(memory={"extract": False})
    project.write_file("private-name.txt", f"private-content {KEY}")
    project.set_replies(
        call_tool("read_file", path="private-name.txt"),
        call_tool("private_tool"),
        call_tool("task", prompt="private-subtask"),
        "private-report",
        "private-reply",
    )
    driver = await project.open_engine()
    await driver.run_turn("private-prompt")
    await driver.close()
    return driver


def list_spans(collector):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    requests = [ExportTraceServiceRequest.FromString(body) for path, body in collector.bodies if path == "/v1/traces"]
    scopes = [scope for request in requests for each in request.resource_spans for scope in each.scope_spans]
    return [span for scope in scopes for span in scope.spans]


def get_attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


@pytest.mark.slow
async def test_spans_and_metrics_have_usage_and_cost_but_no_text(project, collector):
    project.extra_env["TRACEPARENT"] = f"00-{'ab' * 16}-{'cd' * 8}-01"
    await run_conversation(project)
    spans = list_spans(collector)
    names_by_id = {span.span_id: span.name for span in spans}
    assert {(span.name, names_by_id.get(span.parent_span_id)) for span in spans} == {
        ("invoke_agent lead", None),
        ("chat claude-sonnet-5-6", "invoke_agent lead"),
        *((f"execute_tool {name}", "invoke_agent lead") for name in ("read_file", "unknown", "task")),
        ("invoke_agent subagent-1", "execute_tool task"),
        ("chat claude-sonnet-5-6", "invoke_agent subagent-1"),
    }
    assert {span.trace_id.hex() for span in spans} == {"ab" * 16}
    requests = [get_attributes(span) for span in spans if span.name.startswith("chat")]
    assert [each["gen_ai.usage.input_tokens"] for each in requests] == [r.prompt_bytes // 4 for r in project.requests]
    assert all(each["harness.cost_usd"] > 0 for each in requests)
    assert b"harness.cost.usage" in dict(collector.bodies)["/v1/metrics"]
    assert not any(b"private" in body for _, body in collector.bodies)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variable", "expected_texts"),
    [
        ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", ["prompt", "reply", "content"]),
        ("OTEL_LOG_USER_PROMPTS", ["prompt"]),
    ],
)
async def test_content_is_exported_redacted_on_request(project, collector, variable, expected_texts):
    project.extra_env[variable] = "true"
    await run_conversation(project)
    exported = b"".join(body for _, body in collector.bodies).decode(errors="replace")
    assert [text for text in ("prompt", "reply", "content") if f"private-{text}" in exported] == expected_texts
    assert KEY not in exported


async def test_missing_extra_is_an_alert(project, collector, monkeypatch):
    monkeypatch.setitem(sys.modules, "harness_tui.core.telemetry.exporters", None)
    driver = await project.open_engine()
    assert any("[otel]" in alert.text for alert in driver.get_events(Alert))


@pytest.mark.slow
def test_nothing_is_imported_without_the_variables(project):
    project.use_fork_server = False
    project.extra_env["PYTHONPROFILEIMPORTTIME"] = "1"
    imports = project.run_cli("-p", "Go").stderr
    assert "harness_tui.core.engine" in imports
    assert not re.search(r"opentelemetry\.(sdk|exporter)|telemetry\.recorder", imports)  # the model SDK imports the API


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"OTEL_SERVICE_NAME": "a"}, []),
        (ENDPOINT, ["TRACES", "METRICS"]),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, []),
        (ENDPOINT | {"OTEL_METRICS_EXPORTER": "none"}, ["TRACES"]),
        ({"OTEL_METRICS_EXPORTER": "console, otlp"}, ["METRICS"]),
    ],
)
def test_standard_variables_select_the_signals(env, expected):
    assert list_enabled_signals(env) == expected


@pytest.mark.parametrize(
    "env",
    [
        {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
        {"OTEL_TRACES_EXPORTER": "zipkin"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "localhost:4318"},
        {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "grpc://localhost:4317"},
    ],
)
def test_unsupported_export_is_reported(env):
    with pytest.raises(SettingsError):
        list_enabled_signals(ENDPOINT | env)
