"""Settings of permissions and the sandbox."""

from harness_tui.core.settings.section import Section


class PermissionSettings(Section, frozen=True):
    default_mode: str = "auto"
    """The mode at start: plan, ask, auto or bypass. A repository's settings cannot choose bypass."""

    allow: tuple[str, ...] = ()
    """Rules for what needs no approval, such as `Bash(npm test *)`."""

    ask: tuple[str, ...] = ()
    """Rules for what always needs approval. They beat allow rules."""

    deny: tuple[str, ...] = ()
    """Rules for what is refused in every mode. They beat all others."""

    additional_directories: tuple[str, ...] = ()
    """Directories that tools and commands may read and write like the workspace."""


class SandboxSettings(Section, frozen=True):
    enabled: bool = True
    """When false, commands run unconfined, and so each one that does more than read asks."""

    network: bool = False
    """Whether commands in the sandbox reach any host without approval, this machine's own servers included."""

    allowed_domains: tuple[str, ...] = ()
    """Hosts that sandboxed commands reach without approval: `host`, `*.host` or `host:port`. Any other host asks."""

    denied_domains: tuple[str, ...] = ()
    """Hosts that sandboxed commands never reach, in the same forms. They beat `allowed_domains` and `network`."""

    writable: tuple[str, ...] = ()
    """More files and directories that commands may write."""

    readable: tuple[str, ...] = ()
    """Secrets that commands may read after all: paths such as `.env` or `~/.npmrc`, and variables as `$NAME`."""

    unix_sockets: bool = False
    """Whether commands may connect to any Unix socket. One such as Docker's is a way out of the sandbox."""

    def __post_init__(self) -> None:
        for entry in (*self.allowed_domains, *self.denied_domains):
            from harness_tui.core.settings.domains import parse_domain_pattern

            parse_domain_pattern(entry)
