"""The welcome text of an empty chat."""

from harness_tui import __version__
from harness_tui.core.settings.paths import Paths
from harness_tui.tui.rendering.text import Line, fit, measure_line, truncate_start

_USAGE_HINTS = (
    ("/", "commands and skills"),
    ("@", "mention a file, or write to a teammate"),
    ("!", "run a shell command yourself"),
    ("/resume", "go back to an earlier conversation"),
    ("/help", "every key and command"),
)


def render_welcome(paths: Paths, width: int, height: int) -> list[Line]:
    is_under_home = paths.workspace.is_relative_to(paths.home)
    directory = str("~" / paths.workspace.relative_to(paths.home) if is_under_home else paths.workspace)
    rows: list[Line] = [
        [("harness-tui", "bold accent"), (f"  {__version__}", "muted")],
        [(truncate_start(directory, min(width, 52)), "muted")],
        [],
        [("Ask for a change, or ask for a team to make several.", "")],
        [],
        *([(f"{key:<9}", "accent"), (label, "muted")] for key, label in _USAGE_HINTS),
    ]
    margin = " " * max((width - max(map(measure_line, rows))) // 2, 0)
    top_padding: list[Line] = [[]] * max((height - len(rows)) * 2 // 5, 0)
    return top_padding + [fit([(margin, ""), *row], width) for row in rows]
