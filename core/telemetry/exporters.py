"""Creates the OpenTelemetry SDK's providers, which read the standard variables and export from their own threads."""

import os
from collections.abc import Collection

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from harness_tui import __version__

_NAME = "harness-tui"


class Exporters:
    """The providers are not the global ones, which belong to a program that embeds the engine."""

    def __init__(self, signals: Collection[str]) -> None:
        has_name = os.environ.get("OTEL_SERVICE_NAME") or "service.name=" in os.environ.get(
            "OTEL_RESOURCE_ATTRIBUTES", ""
        )
        resource = Resource.create({"service.version": __version__} | ({} if has_name else {"service.name": _NAME}))
        self._tracer_provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        if "TRACES" in signals:
            self._tracer_provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        readers = [PeriodicExportingMetricReader(OTLPMetricExporter())] if "METRICS" in signals else []
        self._meter_provider = MeterProvider(readers, resource, shutdown_on_exit=False)
        self.tracer = self._tracer_provider.get_tracer(_NAME, __version__)
        self.meter = self._meter_provider.get_meter(_NAME, __version__)

    def shut_down(self) -> None:
        """Export the pending spans and metrics. It blocks while the collector is retried."""
        self._tracer_provider.shutdown()
        self._meter_provider.shutdown()
