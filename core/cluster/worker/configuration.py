"""The configuration of a lease: the engine's settings and rules, with this machine's paths and environment."""

import dataclasses
import os
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.cluster.messages import ProjectSpec
from harness_tui.core.cluster.worker.project_cache import ProjectCache
from harness_tui.core.host.cluster.transport.interface import WorkerContext
from harness_tui.core.host.remote import replace_prefix
from harness_tui.core.safety.permissions.path_rules import escape_path_pattern
from harness_tui.core.safety.permissions.rules import READ_TOOLS, WRITE_TOOLS, PermissionRule, parse_rule
from harness_tui.core.settings.config import Config, Flags
from harness_tui.core.settings.directories import ConfigDirectories


def load_worker_config(worker: WorkerContext, project: ProjectSpec, cache: ProjectCache) -> Config:
    """Return the configuration for the mirror in `cache`. The mirror's own settings files are never read.

    Raises `SettingsError` if this machine's settings are invalid.
    """
    own = Config.load(cache.directory, worker.environment, Flags(interactive=False))
    paths = replace(own.paths, workspace=cache.root / project.prefix, project=cache.state_directory, origin=None)
    env = {name: value for name, value in own.env.items() if name not in project.key_names}
    variables = {name: value.replace(str(project.root), str(cache.root)) for name, value in project.variables.items()}

    def translate_paths(entries: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(
            str(replace_prefix(Path(each), project.root, cache.root)) if each.startswith("/") else each
            for each in entries
        )

    settings = project.settings
    sandbox, permissions = settings.sandbox, settings.permissions
    return dataclasses.replace(
        own,
        paths=paths,
        env=env | variables,
        directories=ConfigDirectories.find(paths, env),
        settings=replace(
            settings,
            providers=own.settings.providers,  # they name this machine's keys, which are withheld and redacted
            sandbox=replace(
                sandbox, writable=translate_paths(sandbox.writable), readable=translate_paths(sandbox.readable)
            ),
            permissions=replace(
                permissions, additional_directories=translate_paths(permissions.additional_directories)
            ),
        ),
        restrictions=project.restrictions,
        settings_files=(),
    )


class RuleTranslator:
    """Makes a rule cover in the mirror what it covers in the user's checkout. `~` is this machine's home directory."""

    def __init__(self, project: ProjectSpec, mirror_root: Path) -> None:
        self._project = project
        self._mirror_root = mirror_root

    def translate_rule(self, rule: PermissionRule) -> Iterator[PermissionRule]:
        translated = replace(
            rule,
            root=self._translate_path(rule.root),
            base_directories=tuple(map(self._translate_path, rule.base_directories)),
            exceptions=tuple(str(self._translate_path(Path(each))) for each in rule.exceptions),
            command_directory=rule.command_directory and self._translate_path(rule.command_directory),
        )
        yield translated
        if rule.tool in (*READ_TOOLS, *WRITE_TOOLS):
            for relative_pattern in self._list_checkout_patterns(rule):
                yield replace(translated, pattern=f"/{escape_path_pattern(str(self._mirror_root))}/{relative_pattern}")

    def list_checkout_denials(self) -> list[PermissionRule]:
        """Return the rules that hide the user's checkout from a worker that shares its file system.

        A check could otherwise test those files in place of its own.
        """
        root = self._project.root
        required_paths = (self._mirror_root, Path(sys.prefix), Path(sys.base_prefix))
        if not os.path.lexists(root) or any(path.is_relative_to(root) for path in required_paths):
            return []
        text = f"Read(/{escape_path_pattern(str(root))}/**)"
        return [parse_rule(text, "deny", "a worker uses its own copy of the project", root)]

    def _list_checkout_patterns(self, rule: PermissionRule) -> Iterator[str]:
        """Yield the patterns under the checkout's root that `rule` covers from outside it, as `~/project/a` does."""
        pattern, root = rule.pattern, self._project.root
        if pattern.startswith("~"):
            bases, pattern = [self._project.home], pattern[1:]
        elif pattern.startswith("//"):
            bases = [Path("/")]
        elif pattern.startswith("/"):
            bases = [rule.root, *([Path("/")] if rule.verdict != "allow" else [])]
        else:
            bases = list(rule.base_directories) if pattern.startswith("../") else []
        for base in bases:
            names = Path(os.path.normpath(f"{base}/{pattern.lstrip('/')}")).parts[1:]
            for index, root_name in enumerate(root.parts[1:]):
                if index == len(names) or names[index] == "**":
                    yield "/".join(names[index:]) or "**"
                    break
                if not fnmatchcase(root_name, names[index].replace("\\", "")):
                    break
            else:
                yield "/".join(names[len(root.parts) - 1 :]) or "**"

    def _translate_path(self, path: Path) -> Path:
        return replace_prefix(path, self._project.root, self._mirror_root)
