"""The deny and ask rules of directories that are not on the path from the repository root to the workspace."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from harness_tui.core.errors import SettingsError
from harness_tui.core.safety.permissions.rule_loader import load_layer_rules, load_sandbox_rules
from harness_tui.core.safety.permissions.rules import READ_TOOLS, WRITE_TOOLS, PermissionRule
from harness_tui.core.safety.shell.effects import GENERATED_DIRECTORIES
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.ignored_items import IgnoredItem
from harness_tui.core.settings.layer_reader import LayerReader

MAX_DIRECTORIES = 20_000
_MAX_HOME_DIRECTORIES = 2000
_UNSCOPED_REASON = "it applies only when harness-tui is launched in that directory"


class NestedRules(Struct):
    rules: list[PermissionRule] = field(default_factory=list)
    ignored_items: list[IgnoredItem] = field(default_factory=list)
    settings_files: list[Path] = field(default_factory=list)


def find_nested_directories(config: Config, warn: Callable[[str], None]) -> list[Path]:
    """Return the directories with a `.claude` or `.harness` that `config` has not read, shallowest first.

    `warn` receives a message if the search stops at its limit.
    """
    paths, root = config.paths, config.directories.root
    found = _find_config_directories(root, paths.home, warn)
    for origin_root in paths.list_counterparts(root):  # it may have settings that are not committed
        found += (
            each
            for path in _find_config_directories(origin_root, paths.home, warn)
            for each in paths.list_counterparts(path)
        )
    return [
        directory for directory in dict.fromkeys(found) if directory not in (*config.directories.project, paths.home)
    ]


def _find_config_directories(root: Path, home: Path, warn: Callable[[str], None]) -> list[Path]:
    queue = deque([str(root)])
    found = []
    max_directories = _MAX_HOME_DIRECTORIES if home.is_relative_to(root) else MAX_DIRECTORIES
    for _ in range(max_directories):
        if not queue:
            break
        directory = queue.popleft()
        names = list(_list_subdirectories(directory))
        if ".claude" in names or ".harness" in names:
            found.append(Path(directory))
        queue += (f"{directory}/{name}" for name in names if name[0] != "." and name not in GENERATED_DIRECTORIES)
    if queue:
        warn(
            f"The search for settings stopped after {max_directories:,} directories, at {queue[0]}. "
            "Deny and ask rules in deeper directories apply only if you launch there."
        )
    return found


def _list_subdirectories(directory: str) -> Iterator[str]:
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) or entry.name in (".claude", ".harness"):
                    yield entry.name
    except OSError:
        return


def load_nested_rules(config: Config, directories: list[Path]) -> NestedRules:
    """Return the restrictions of each of `directories`, limited to that directory."""
    result = NestedRules()
    for directory in directories:
        reader = LayerReader(config.paths, config.directories, config.projects)
        try:
            reader.read_directory(directory)
            _add_directory_rules(result, config, reader, directory)
        except SettingsError as error:
            # The file may contain a restriction, so nothing in its directory is read or changed without approval.
            source = f"in place of invalid settings: {error}"
            result.rules += [
                PermissionRule("ask", f"{name}(./**)", tool, "./**", source, directory, (directory,))
                for name, tool in (("Read", "read_file"), ("Edit", "edit_file"))
            ]
            result.ignored_items.append(IgnoredItem(directory, "", f"access to it needs approval, since {error}"))
        result.settings_files += reader.settings_files
    return result


def _add_directory_rules(result: NestedRules, config: Config, reader: LayerReader, directory: Path) -> None:
    for layer in reader.layers:
        if layer.data.get("hooks"):
            result.ignored_items.append(IgnoredItem(layer.path, "hooks", _UNSCOPED_REASON))
        for rule in load_layer_rules(config, layer, []):
            if rule.verdict == "allow":
                continue
            rule = replace(rule, base_directories=(directory,))
            if rule.tool == "bash":
                result.rules.append(replace(rule, command_directory=directory))
            elif rule.tool in (*READ_TOOLS, *WRITE_TOOLS) and not rule.pattern.startswith(("..", "~", "//")):
                result.rules.append(replace(rule, pattern=rule.pattern or "./**"))
            else:
                result.ignored_items.append(IgnoredItem(layer.path, rule.text, _UNSCOPED_REASON))
    sandbox_rules = load_sandbox_rules(config, reader.restrictions, ())
    result.rules += [rule for rule in sandbox_rules if rule.pattern.startswith(f"/{directory}/")]
