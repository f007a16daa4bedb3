"""Programs from npm that tests use. `python -m tests.support.reference_servers` installs the servers."""

import subprocess
from pathlib import Path

import platformdirs
from filelock import FileLock

SERVERS = {
    "@modelcontextprotocol/server-everything": "2026.8.31",
    "@modelcontextprotocol/server-filesystem": "2026.8.31",
}
TYPESCRIPT_SERVERS = {
    "typescript": {"typescript": "7.1.2"},
    "typescript-language-server": {"typescript-language-server": "5.1.3", "typescript": "5.9.3"},
}


def install_packages(packages=SERVERS):
    """Return the directory of the packages' executables, installing them into the user's cache on first use."""
    name = "-".join(f"{Path(package).name}-{version}" for package, version in packages.items())
    directory = platformdirs.user_cache_path("harness-tui-tests") / name
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / "lock"):
        if not (directory / "installed").exists():
            pinned = [f"{package}@{version}" for package, version in packages.items()]
            options = ["--prefix", str(directory), "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
            subprocess.run(["npm", "install", "--loglevel=error", *options, *pinned], check=True)
            (directory / "installed").touch()
    return directory / "node_modules/.bin"


if __name__ == "__main__":
    for each in (SERVERS, *TYPESCRIPT_SERVERS.values()):
        print(install_packages(each))
