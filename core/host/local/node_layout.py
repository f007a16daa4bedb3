"""The entries of `node_modules` that are not packages."""

STATE_FILE_NAMES = (".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml")
"""A package manager writes one of these in `node_modules` at the end of an install."""

CACHE_NAMES = (".cache", ".vite", ".vite-temp", ".vitest", ".tmp", ".gitignore")
