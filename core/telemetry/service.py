"""Starts and stops a session's OpenTelemetry export. Without the standard variables, nothing more is imported."""

import asyncio
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.variables import export_variables, is_enabled

if TYPE_CHECKING:
    from harness_tui.core.telemetry.exporters import Exporters
    from harness_tui.core.telemetry.recorder import TelemetryRecorder

FLUSH_TIMEOUT_SECONDS = 3


def list_enabled_signals(env: Mapping[str, str]) -> list[str]:
    """Return those of `TRACES` and `METRICS` that `env` exports. Raises `SettingsError` for an unsupported protocol."""
    signals = []
    for signal in () if is_enabled(env.get("OTEL_SDK_DISABLED", "")) else ("TRACES", "METRICS"):
        exporters = env.get(f"OTEL_{signal}_EXPORTER", "").lower().replace(",", " ").split()
        endpoint_names = (f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
        endpoint_name = next(filter(env.get, endpoint_names), "")
        if exporters == ["none"] or not (exporters or endpoint_name):
            continue
        if exporters and "otlp" not in exporters:
            raise SettingsError(f"OTEL_{signal}_EXPORTER is {','.join(exporters)}, but only otlp is supported.")
        protocol = env.get(f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL") or env.get("OTEL_EXPORTER_OTLP_PROTOCOL", "")
        if protocol.strip().lower() == "grpc":
            raise SettingsError(
                "OTLP over grpc is not supported; use the protocol http/protobuf, usually on port 4318."
            )
        if endpoint_name and not env[endpoint_name].strip().lower().startswith(("http://", "https://")):
            raise SettingsError(f"{endpoint_name} must start with http:// or https://, as in http://localhost:4318.")
        signals.append(signal)
    return signals


class TelemetryService:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._running: tuple[Exporters, TelemetryRecorder] | None = None

    async def start_export(self) -> None:
        """Start exporting if the variables ask for it. A failure is an alert, and the session works without."""
        session, env = self._session, self._session.config.env
        try:
            if not (signals := list_enabled_signals(env)):
                return
            export_variables(env, ("OTEL_",))  # those in the settings' `env`
            exporters, recorder_type = await asyncio.to_thread(_open_exporters, signals)
        except (SettingsError, ValueError) as error:
            session.emit_alert(f"Nothing is exported to OpenTelemetry. {error}")
            return
        self._running = (exporters, recorder_type(session, exporters.tracer, exporters.meter))

    async def stop_export(self) -> None:
        """Send what remains. An unreachable collector delays the exit by at most `FLUSH_TIMEOUT_SECONDS`."""
        if self._running:
            exporters, recorder = self._running
            recorder.end_open_spans()
            thread = threading.Thread(target=exporters.shut_down, daemon=True)
            thread.start()
            await asyncio.to_thread(thread.join, FLUSH_TIMEOUT_SECONDS)


def _open_exporters(signals: list[str]) -> "tuple[Exporters, type[TelemetryRecorder]]":
    from harness_tui.core.extras import require_extra

    with require_extra("otel", "It"):
        from harness_tui.core.telemetry.exporters import Exporters
        from harness_tui.core.telemetry.recorder import TelemetryRecorder

        return Exporters(signals), TelemetryRecorder
