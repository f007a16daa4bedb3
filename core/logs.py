"""The log file handler. It redacts API keys and never writes to the terminal."""

import logging
from pathlib import Path

from harness_tui.core.settings.config import Config

MAX_LOG_BYTES = 5 * 2**20


class LogFileHandler(logging.Handler):
    def __init__(self, config: Config) -> None:
        super().__init__(logging.WARNING)
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        self._config = config
        self.path: Path = config.paths.log_directory / "harness.log"

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self.path.exists() and self.path.stat().st_size > MAX_LOG_BYTES:
                self.path.replace(self.path.with_suffix(".old"))
            with self.path.open("a", encoding="utf-8", errors="replace") as file:
                file.write(self._config.redact(self.format(record)) + "\n")
        except OSError:
            pass  # the operation that needed the disk reports the error; it cannot be logged
