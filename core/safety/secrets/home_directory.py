"""Which parts of the home directory are readable: its dot entries are hidden unless they are on an allowlist."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from harness_tui.core.host.local.git.snapshots import FileSignature, read_file_signature

_TOOLCHAINS = """.pyenv .rbenv .nodenv .goenv .jenv .plenv .phpenv .tfenv .nvm .fnm .volta .asdf .sdkman .rustup .cargo
    .rvm .rubies .gem .bun .deno .yarn .pnpm-store .node-gyp .node_modules .npm-global .npm-packages .rye .pixi .conda
    .mamba .micromamba .virtualenvs .venv .venvs .ghcup .cabal .stack .opam .elan .julia .juliaup .dotnet .swiftly .go
    .gvm .jdks .jbang .konan .pub-cache .mix .nimble .choosenim .luarocks .zvm .proto .platformio .espressif .linuxbrew
    .nix-profile .guix-profile .local/bin .local/lib .local/lib64 .local/include .local/libexec .local/pipx
    .local/state/fnm_multishells .local/state/nix .local/state/mise .config/nvm .config/yarn/global
    .composer/vendor .config/composer/vendor .foundry/bin .terraform.d/plugin-cache .terraform.d/plugins"""
_CACHES = """.cache .npm .m2 .gradle .ivy2/cache .ivy2/local .sbt/boot .coursier .nuget/packages .ccache .hex/packages
    .bundle/cache .lein/self-installs .cocoapods/repos"""
_DATA_ENTRIES = """uv/python uv/tools pnpm pipx mise fnm nvm virtualenv virtualenvs pypoetry pdm hatch gem mamba
    coursier bob fonts man terminfo jupyter/kernels NuGet"""
_NON_SECRET_CONFIGURATION = """.gitignore .gitignore_global .gitattributes .gitmessage .git-templates .editorconfig
    .inputrc .terminfo .fonts .tool-versions .python-version .node-version .nvmrc .ruby-version .prettierrc .pylintrc
    .flake8 .clang-format .rustfmt.toml .shellcheckrc .ripgreprc .CFUserTextEncoding .config/git/ignore
    .config/git/attributes .config/ruff .config/black .config/flake8 .config/mypy .config/fontconfig .config/matplotlib
    .config/rustfmt .config/uv/.python-version"""
_LIBRARY_ENTRIES = "Caches Developer Java Python Android pnpm Fonts Frameworks"
_APPLICATION_SUPPORT = "fnm uv virtualenv Herd Coursier pipx hatch pypoetry/venv"

ALLOWED_ENTRIES = (
    *f"{_TOOLCHAINS} {_CACHES} {_NON_SECRET_CONFIGURATION}".split(),
    *(f".local/share/{name}" for name in _DATA_ENTRIES.split()),
    *(f"Library/{name}" for name in _LIBRARY_ENTRIES.split()),
    *(f"Library/Application Support/{name}" for name in _APPLICATION_SUPPORT.split()),
)

TOOL_CONFIG_FILES = (
    *(".gitconfig", ".config/git/config", ".npmrc", ".yarnrc", ".yarnrc.yml", ".config/pnpm/rc", ".bunfig.toml"),
    *(".pip/pip.conf", ".config/pip/pip.conf", ".config/uv/uv.toml", ".config/pypoetry/config.toml", ".condarc"),
    *(".cargo/config.toml", ".cargo/config", ".gradle/gradle.properties", ".m2/settings.xml", ".config/go/env"),
    *(".config/mise/config.toml", ".conda/.condarc", ".bashrc", ".bash_profile", ".profile", ".zshenv"),
    *("Library/Application Support/pip/pip.conf", "Library/Application Support/go/env", "Library/Preferences/pnpm/rc"),
)
"""Commands get these without their credentials."""

TOOLCHAIN_SECRETS = (
    *(".cargo/credentials", ".cargo/credentials.toml", ".m2/settings-security.xml", ".gem/credentials"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".local/share/gem/credentials"),
    *(".pub-cache/credentials.json", ".cabal/config", ".stack/upload", ".julia/servers", ".gradle/init.d"),
    *(".gradle/init.gradle", ".gradle/init.gradle.kts", ".mamba/auth", ".dotnet/corefx", ".cache/pypoetry/auth.toml"),
)
"""Credentials inside allowed entries."""

_RELOCATING_VARIABLES = {
    ".config/": "XDG_CONFIG_HOME",
    ".local/share/": "XDG_DATA_HOME",
    ".cache/": "XDG_CACHE_HOME",
    ".cargo/": "CARGO_HOME",
    ".gradle/": "GRADLE_USER_HOME",
}
_CONFIG_FILE_VARIABLES = (
    "GIT_CONFIG_GLOBAL NPM_CONFIG_USERCONFIG npm_config_userconfig PIP_CONFIG_FILE UV_CONFIG_FILE GOENV CONDARC"
)
_CREDENTIAL_PATH_VARIABLES = """GOOGLE_APPLICATION_CREDENTIALS AWS_SHARED_CREDENTIALS_FILE AWS_WEB_IDENTITY_TOKEN_FILE
    KUBECONFIG NETRC PGPASSFILE GNUPGHOME DOCKER_CONFIG GH_CONFIG_DIR PASSWORD_STORE_DIR HISTFILE"""
_TOOLCHAIN_VARIABLES = """PYENV_ROOT RBENV_ROOT NVM_DIR FNM_DIR VOLTA_HOME ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR
    SDKMAN_DIR RUSTUP_HOME CARGO_HOME CARGO_TARGET_DIR GOROOT GOPATH GOBIN GOMODCACHE GOCACHE JAVA_HOME MAVEN_HOME
    M2_HOME GRADLE_HOME GRADLE_USER_HOME ANDROID_HOME ANDROID_SDK_ROOT DOTNET_ROOT PNPM_HOME BUN_INSTALL DENO_DIR
    VIRTUAL_ENV CONDA_PREFIX MAMBA_ROOT_PREFIX WORKON_HOME PIPX_HOME GEM_HOME GEM_PATH PYTHONPATH PYTHONUSERBASE
    NODE_PATH CLASSPATH PERL5LIB LD_LIBRARY_PATH LIBRARY_PATH CPATH PKG_CONFIG_PATH UV_PYTHON_INSTALL_DIR UV_TOOL_DIR
    UV_PROJECT_ENVIRONMENT XDG_CACHE_HOME npm_config_cache npm_config_prefix NPM_CONFIG_PREFIX PLAYWRIGHT_BROWSERS_PATH
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS BASH_ENV COREPACK_HOME"""
_INSTALLATION_ENTRIES = frozenset(
    {"bin", "sbin", "shims", "lib", "lib64", "libexec", "include", "share", "versions", "installs", "toolchains"}
    | {"pkg", "src", "conf", "node_modules", "pyvenv.cfg", "package.json"}
)
_SHARED_ENTRIES = (".local", ".local/share", ".local/state", ".config", "Library", "Library/Application Support")


class HomeDirectory:
    """Paths are absolute strings."""

    def __init__(self, home: Path, env: Mapping[str, str]) -> None:
        self._home = str(home).rstrip("/")
        self._env = env
        self._shared_directories = {self._home, *self._resolve_entries(_SHARED_ENTRIES)}
        self._cached_listing: tuple[FileSignature, list[str], list[str]] | None = None

    @cached_property
    def config_files(self) -> list[str]:
        """The tool configuration files, whether or not they exist."""
        return [*self._resolve_entries(TOOL_CONFIG_FILES), *self._get_variable_paths(_CONFIG_FILE_VARIABLES)]

    @cached_property
    def credential_paths(self) -> list[str]:
        """The credentials inside allowed entries, and those that a variable locates."""
        return [*self._resolve_entries(TOOLCHAIN_SECRETS), *self._get_variable_paths(_CREDENTIAL_PATH_VARIABLES)]

    def is_hidden(self, path: str) -> bool:
        """Whether `path` is in a dot entry and on no allowlist."""
        entries = (*self._relocated_roots, *filter(None, [self._get_private_entry(path)]))
        if not any(f"{path}/".startswith(f"{entry}/") for entry in entries):
            return False
        while path and path not in self._allowed_paths:
            path = path.rpartition("/")[0]
        return not path

    def list_entries(self) -> tuple[list[str], list[str]]:
        """Return the real paths to hide, and the allowed paths that may lie inside those."""
        version = read_file_signature(Path(self._home or "/"))
        if self._cached_listing is None or self._cached_listing[0] != version:
            entries = [path for path in _list_directory(self._home) if self._get_private_entry(path)]
            hidden = [path for path in (*entries, *self._relocated_roots) if path not in self._allowed_paths]
            targets = {path: os.path.realpath(path) for path in hidden}
            allowed: list[str] = []
            for path in self._allowed_paths:
                for entry in targets.keys() & {self._get_private_entry(path), *self._relocated_roots}:
                    allowed += [targets[entry] + path[len(entry) :]] if path.startswith(f"{entry}/") else []
            hideable = [
                target for target in targets.values() if target not in self._allowed_paths and _can_hide(target)
            ]
            self._cached_listing = (version, hideable, allowed)
        return self._cached_listing[1], self._cached_listing[2]

    @cached_property
    def _relocated_roots(self) -> list[str]:
        return self._get_variable_paths("XDG_CONFIG_HOME XDG_DATA_HOME")

    @cached_property
    def _allowed_paths(self) -> frozenset[str]:
        allowed = {*self._resolve_entries(ALLOWED_ENTRIES), *self.config_files, sys.prefix, sys.base_prefix}
        allowed.update(self._get_variable_paths(_TOOLCHAIN_VARIABLES))
        for directory in self._get_variable_paths("PATH"):
            allowed.update(self._list_installation_paths(directory))
            programs = _list_directory(directory) if directory.startswith(f"{self._home}/") else []
            targets = {os.path.realpath(path) for path in programs if os.path.islink(path)}  # noqa: PTH114
            allowed.update(targets)
            for target_directory in {target.rpartition("/")[0] for target in targets}:
                if target_directory.endswith("/bin") or "/lib" in target_directory:
                    allowed.update(self._list_installation_paths(target_directory))
        allowed.update([os.path.realpath(path) for path in allowed if os.access(path, os.F_OK)])
        return frozenset(
            path for path in allowed - self._shared_directories if not f"{self._home}/".startswith(f"{path}/")
        )

    def _list_installation_paths(self, directory: str) -> Iterator[str]:
        """Yield a directory of programs and the libraries beside it, but not a token file beside it."""
        yield directory
        prefix = directory.rpartition("/")[0]
        if self._get_private_entry(prefix) and prefix not in self._shared_directories:
            yield from (path for path in _list_directory(prefix) if path.rpartition("/")[2] in _INSTALLATION_ENTRIES)

    def _get_private_entry(self, path: str) -> str:
        """Return the dot entry, or macOS's `Library`, that contains `path`; "" if there is none."""
        if not path.startswith(f"{self._home}/"):
            return ""
        name = path[len(self._home) + 1 :].partition("/")[0]
        is_library = name.lower() == "library" and os.access(f"{self._home}/Library/Application Support", os.F_OK)
        return f"{self._home}/{name}" if name.startswith(".") or is_library else ""

    def _resolve_entries(self, entries: Iterable[str]) -> list[str]:
        """Return the default path of each entry, and also the path that a variable moves it to."""
        paths = [f"{self._home}/{entry}" for entry in entries]
        for prefix, variable in _RELOCATING_VARIABLES.items():
            for root in self._get_variable_paths(variable):
                paths += [f"{root}/{entry[len(prefix) :]}" for entry in entries if entry.startswith(prefix)]
        return list(dict.fromkeys(paths))

    def _get_variable_paths(self, names: str) -> list[str]:
        values = (value for name in names.split() for value in self._env.get(name, "").split(":"))
        return [os.path.normpath(value) for value in values if value.startswith("/")]


def _list_directory(directory: str) -> list[str]:
    with suppress(OSError):
        return [f"{directory}/{name}" for name in os.listdir(directory or "/")]  # noqa: PTH208
    return []


def _can_hide(target: str) -> bool:
    """A dot entry may be a link to `/dev/null`, `/tmp` or a system directory, which commands need."""
    is_system_path = target.startswith(("/usr/", "/etc/", "/opt/", "/nix/", "/dev/", "/proc/"))
    is_directory = os.path.isdir(target) and target.count("/") > 1 and not target.endswith("/tmp")  # noqa: PTH112
    return not is_system_path and (is_directory or os.path.isfile(target))  # noqa: PTH113
