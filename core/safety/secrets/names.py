"""Which files hold secrets or configure an agent, by their names. Case is ignored, as it is on macOS."""

_SAMPLE_SUFFIXES = frozenset(
    {"example", "sample", "template", "dist", "defaults", "schema", "tpl", "ts", "js", "py", "md"}
)
_SECRET_NAMES = frozenset(
    {".env", ".envrc", ".netrc", ".pgpass", ".pypirc", ".git-credentials", ".dev.vars"}
    | {f"id_{kind}" for kind in ("rsa", "dsa", "ecdsa", "ed25519")}
)

HOME_SECRETS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".oci", ".password-store", ".pki", ".mozilla"),
    *(".netrc", ".pgpass", ".my.cnf", ".pypirc", ".npmrc", ".git-credentials", ".vault-token", ".env", ".s3cfg"),
    ".mcp.json",
    *(".bash_history", ".zsh_history", ".local/share/fish", ".local/share/keyrings", ".local/share/opencode"),
    *(".claude", ".claude.json", ".codex", ".gemini", ".pi", ".boto", ".m2/settings.xml"),
    *(".config/gh", ".config/hub", ".config/glab-cli", ".config/gcloud", ".config/git/credentials", ".config/op"),
    *(".config/rclone", ".config/sops", ".config/doctl", ".config/github-copilot", ".config/containers/auth.json"),
    *(".config/google-chrome", ".config/chromium", ".config/BraveSoftware", ".terraform.d/credentials.tfrc.json"),
    *("Library/Keychains", "Library/Cookies", "Library/Application Support/Google/Chrome"),
    "Library/Application Support/Firefox",
)
"""Hidden even where `home_directory.py` would show them: inside the workspace, or behind a symbolic link."""

SYSTEM_SECRETS = ("/etc/shadow", "/etc/gshadow", "/etc/ssl/private", "/run/secrets")

CONFIGURATION_NAMES = (".git", ".harness", ".claude", ".agents", ".mcp.json")
"""Whoever writes one of these can have a program run outside the sandbox."""

SETTINGS_FILES = (".claude/settings.json", ".claude/settings.local.json", ".harness/settings.yaml")
WORKTREES_DIRECTORY = ".worktrees"


def has_secret_name(path: str) -> bool:
    """Whether `path` is always hidden, as `.env` and `.env.local` are and `.env.example` is not."""
    name = path.rpartition("/")[2].lower()
    return name in _SECRET_NAMES or (name.startswith(".env.") and name.rpartition(".")[2] not in _SAMPLE_SUFFIXES)
