"""Every setting. docs/settings.md describes them."""

from typing import Any

from msgspec import field

from harness_tui.core.settings.language_servers import DiagnosticsSettings, LanguageServerSettings
from harness_tui.core.settings.providers import ModelSettings, ProviderSettings
from harness_tui.core.settings.safety import PermissionSettings, SandboxSettings
from harness_tui.core.settings.section import Section
from harness_tui.core.settings.sections import (
    BudgetSettings,
    CheckpointSettings,
    ClusterSettings,
    ContextSettings,
    JobSettings,
    MemorySettings,
    MergeSettings,
    SessionSettings,
    ShellSettings,
    TeamSettings,
    UiSettings,
    WorktreeSettings,
)
from harness_tui.core.settings.web import WebSettings


class Settings(Section, frozen=True):
    model: str = ""
    small_model: str = ""
    fallback_model: str | tuple[str, ...] = ""
    effort: str = ""
    providers: dict[str, ProviderSettings] = field(default_factory=dict)
    models: dict[str, ModelSettings] = field(default_factory=dict)
    permissions: PermissionSettings = PermissionSettings()
    sandbox: SandboxSettings = SandboxSettings()
    hooks: dict[str, Any] = field(default_factory=dict)
    mcp_servers: dict[str, Any] = field(default_factory=dict)
    language_servers: dict[str, LanguageServerSettings] = field(default_factory=dict)
    diagnostics: DiagnosticsSettings = DiagnosticsSettings()
    shell: ShellSettings = ShellSettings()
    jobs: JobSettings = JobSettings()
    team: TeamSettings = TeamSettings()
    worktrees: WorktreeSettings = WorktreeSettings()
    merge: MergeSettings = MergeSettings()
    cluster: ClusterSettings = ClusterSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()
    web: WebSettings = WebSettings()
    context: ContextSettings = ContextSettings()
    budget: BudgetSettings = BudgetSettings()
    memory: MemorySettings = MemorySettings()
    session: SessionSettings = SessionSettings()
    ui: UiSettings = UiSettings()
