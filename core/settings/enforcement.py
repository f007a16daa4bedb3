"""Removes from the layers what a restriction forbids."""

from collections.abc import Iterable
from pathlib import Path

from harness_tui.core.settings.ignored_items import IgnoredItem
from harness_tui.core.settings.layers import LayerData, SettingsLayer, merge_layers
from harness_tui.core.settings.modes import parse_mode
from harness_tui.core.settings.restrictions import EFFORT_ORDER, Restrictions

_FORBIDDEN_VALUES = (
    ("no_network", "sandbox", "network", True),
    ("no_unix_sockets", "sandbox", "unix_sockets", True),
    ("sandbox_required", "sandbox", "enabled", False),
    ("no_unsandboxed_commands", "sandbox", "enabled", False),
)
"""A switch, and the section, key and value of the setting that it forbids."""


class LayerFilter:
    def __init__(self, restrictions: Restrictions) -> None:
        self._restrictions = restrictions
        self._switches = restrictions.switches
        self.ignored_items: list[IgnoredItem] = []

    def apply(self, layer: SettingsLayer) -> SettingsLayer:
        """Return `layer` without its forbidden items, which are added to `ignored_items`."""
        layer = self._filter_servers(self._filter_hooks(self._filter_mode(self._filter_cluster(layer))))
        for switch, section, key, value in _FORBIDDEN_VALUES:
            is_set = switch in self._switches and key in layer.data.get(section, {})
            if is_set and getattr(getattr(layer.settings, section), key) == value:
                layer = self._remove_setting(layer, section, key, switch)
        if not layer.is_managed:
            layer = self._remove_setting(layer, "permissions", "allow", "no_unmanaged_allow_rules")
            layer = self._remove_setting(layer, "sandbox", "readable", "no_unmanaged_readable")
        return self._filter_readable(layer)

    def _filter_readable(self, layer: SettingsLayer) -> SettingsLayer:
        """`sandbox.readable` must not expose a variable that `sandbox.credentials` hides."""
        hidden = {f"${name}" for name in self._restrictions.hidden_variables}
        if hidden & set(layer.data.get("sandbox", {}).get("readable", ())):
            return self._remove_setting(layer, "sandbox", "readable", "variables")
        return layer

    def _remove_setting(self, layer: SettingsLayer, section: str, key: str, switch: str) -> SettingsLayer:
        if switch not in self._switches or key not in layer.data.get(section, {}):
            return layer
        self.ignored_items.append(IgnoredItem(layer.path, f"{section}.{key}", f"disabled by {self._switches[switch]}"))
        return layer.remove_key(section, key)

    def _filter_cluster(self, layer: SettingsLayer) -> SettingsLayer:
        if not (layer.from_repository and "cluster" in layer.data):
            return layer
        self.ignored_items.append(IgnoredItem(layer.path, "cluster", "a repository cannot name or change a cluster"))
        return layer.replace_data({key: value for key, value in layer.data.items() if key != "cluster"})

    def _filter_mode(self, layer: SettingsLayer) -> SettingsLayer:
        mode = parse_mode(layer.data.get("permissions", {}).get("default_mode", "ask"))
        if mode == "bypass" and layer.from_repository:
            self.ignored_items.append(
                IgnoredItem(layer.path, "permissions.default_mode", "a repository cannot set bypass")
            )
            return layer.remove_key("permissions", "default_mode")
        return self._remove_setting(layer, "permissions", "default_mode", f"no_{mode}_mode")

    def _filter_hooks(self, layer: SettingsLayer) -> SettingsLayer:
        switch = f"no_{'managed' if layer.is_managed else 'project' if layer.from_repository else 'user'}_hooks"
        # `disableAllHooks` in a user's or a repository's file concerns Claude Code's files, not settings.yaml.
        if layer.path.suffix == ".json" or "no_unmanaged_hooks" in self._switches:
            for event in list(layer.data.get("hooks", {})):
                layer = self._remove_setting(layer, "hooks", event, switch)
        return layer

    def _filter_servers(self, layer: SettingsLayer) -> SettingsLayer:
        disabled_names = self._restrictions.denylists.get("mcp_json_servers", ())
        for name, entry in list(layer.data.get("mcp_servers", {}).items()):
            if layer.path.name == ".mcp.json" and name in disabled_names:
                layer = self._remove_setting(layer, "mcp_servers", name, "mcp_json_servers")
            elif not self._restrictions.allows_mcp_server(name, entry, layer.is_managed):
                switch = "mcp_servers" if "mcp_servers" in self._switches else "no_unmanaged_mcp_servers"
                layer = self._remove_setting(layer, "mcp_servers", name, switch)
        return layer


def build_overrides(layers: Iterable[SettingsLayer], restrictions: Restrictions) -> list[SettingsLayer]:
    """Return the layer, if one is needed, that imposes the memory, effort and domain restrictions on `layers`."""
    layers = list(layers)
    data: LayerData = {"memory": {"extract": False, "recall": 0}} if "no_memory" in restrictions.switches else {}
    if limit := restrictions.max_effort:
        settings = merge_layers(layers)
        excessive = EFFORT_ORDER[EFFORT_ORDER.index(limit) + 1 :]
        if (settings.effort.strip().lower() or "high") in excessive:
            data["effort"] = limit
        names = [name for name, model in settings.models.items() if model.effort.strip().lower() in excessive]
        data["models"] = {name: {"effort": limit} for name in names}
    has_denied_domains = any(layer.data.get("sandbox", {}).get("denied_domains") for layer in layers)
    if has_denied_domains and merge_layers(layers).sandbox.network:  # only the proxy can enforce them
        data["sandbox"] = {"network": False, "allowed_domains": ["*"]}
    return [SettingsLayer(Path(), Path(), False, data, True)] if data else []
