"""Locates the package caches of a sandboxed command. Where it cannot overlay the user's, it gets the project's own."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

_CACHE_PATHS_BY_VARIABLE = {
    "XDG_CACHE_HOME": ".cache",
    "npm_config_cache": ".npm",
    "GRADLE_USER_HOME": ".gradle",
    "BUN_INSTALL_CACHE_DIR": ".bun/install/cache",
    "GOMODCACHE": "go/pkg/mod",
}
"""The variable that moves each cache, and its default path in the home directory."""

CARGO_CACHES = (".cargo/registry", ".cargo/git")
GO_CHECKSUM_CACHE = "go/pkg/sumdb"
_PNPM_STORE = ".local/share/pnpm/store"
_FIXED_CACHE_PATHS = (*CARGO_CACHES, GO_CHECKSUM_CACHE, _PNPM_STORE, ".m2/repository")
_PARENTS_BY_VARIABLE = {"CARGO_HOME": ".cargo", "GOPATH": "go", "XDG_DATA_HOME": ".local/share"}


def find_user_caches(home: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the existing cache directories, keyed by their variable or else by their default relative path."""
    cache_paths = {
        name: env.get(name) or _locate_directory(default_path, home, env)
        for name, default_path in _CACHE_PATHS_BY_VARIABLE.items()
    }
    cache_paths |= {name: _locate_directory(name, home, env) for name in _FIXED_CACHE_PATHS}
    return {name: path for name, path in cache_paths.items() if path.startswith("/") and os.path.isdir(path)}  # noqa: PTH112


def create_cargo_caches(home: Path, env: Mapping[str, str]) -> None:
    """Create the empty caches in the user's existing Cargo home, since an overlay needs a directory to cover."""
    for name in CARGO_CACHES:
        with suppress(OSError):
            Path(_locate_directory(name, home, env)).mkdir()


def build_cache_variables(
    env: Mapping[str, str],
    home: Path,
    cache_directory: Path,
    overlay_caches: Mapping[str, str],
    programs: Collection[str],
    downloaders: Collection[str],
) -> dict[str, str]:
    """Return the variables that move each cache that is not in `overlay_caches` to `cache_directory`.

    `programs` are those that the command runs, and `downloaders` those of them that are known to download.
    """
    variables = {
        name: str(cache_directory / name.lower())
        for name in (*_CACHE_PATHS_BY_VARIABLE, "GOCACHE", "CCACHE_DIR")
        if name not in overlay_caches
    }
    variables |= {
        name: f"{cache_directory}/{name.lower()}"
        for name in ("UV_CACHE_DIR", "PIP_CACHE_DIR")
        if name in env or not overlay_caches
    }
    if "pnpm" in programs:  # npm warns about the variable. Without it, pnpm wants a store on the project's mount
        store = overlay_caches.get(_PNPM_STORE) or f"{cache_directory}/pnpm"
        variables |= dict.fromkeys(("npm_config_store_dir", "pnpm_config_store_dir"), store)
    if "go" in downloaders and GO_CHECKSUM_CACHE not in overlay_caches:  # only GOPATH moves that cache
        variables["GOPATH"] = f"{cache_directory}/gopath"
        variables.setdefault("GOMODCACHE", overlay_caches.get("GOMODCACHE", ""))
    if CARGO_CACHES[0] not in overlay_caches:
        user_home, own_home = Path(_locate_directory(".cargo", home, env)), cache_directory / "cargo_home"
        if "cargo" in downloaders or ("cargo" in programs and not (user_home / "registry").is_dir()):
            _create_cargo_home(own_home, user_home)
        if own_home.is_dir():  # until then, the user's crates are read where they are
            variables["CARGO_HOME"] = str(own_home)
    return variables


def _locate_directory(default_path: str, home: Path, env: Mapping[str, str]) -> str:
    for variable, parent in _PARENTS_BY_VARIABLE.items():
        if env.get(variable) and f"{default_path}/".startswith(f"{parent}/"):
            return env[variable].partition(os.pathsep)[0] + default_path.removeprefix(parent)
    return f"{home}/{default_path}"


def _create_cargo_home(own_home: Path, user_home: Path) -> None:
    with suppress(FileExistsError):
        own_home.mkdir()
        for name in ("config.toml", "config"):
            if (user_home / name).is_file():
                (own_home / name).symlink_to(user_home / name)
