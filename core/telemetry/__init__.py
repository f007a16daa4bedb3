"""Exports usage, cost and tool calls to OpenTelemetry."""
