"""The known language servers, and the choice of a server and a project root for a file."""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from harness_tui.core.host.diagnostics import AnalysisScope
from harness_tui.core.settings.language_servers import LanguageServerSettings

_PYTHON = {".py": "python", ".pyi": "python"}
_TYPESCRIPT = {
    **dict.fromkeys((".ts", ".mts", ".cts"), "typescript"),
    **dict.fromkeys((".js", ".mjs", ".cjs"), "javascript"),
    ".tsx": "typescriptreact",
    ".jsx": "javascriptreact",
}
_LANGUAGE_IDS = _PYTHON | _TYPESCRIPT | {".rs": "rust", ".rb": "ruby", ".cs": "csharp", ".kt": "kotlin", ".h": "c"}
_LANGUAGE_IDS |= dict.fromkeys((".cc", ".cxx", ".hpp"), "cpp") | {".sh": "shellscript", ".yml": "yaml"}
_NO_TYPE_DOWNLOADS = {"disableAutomaticTypeAcquisition": True}

KNOWN_SERVERS = {
    "ty": LanguageServerSettings(command="ty server", extensions=_PYTHON),
    "pyright": LanguageServerSettings(command="pyright-langserver --stdio", extensions=_PYTHON),
    "basedpyright": LanguageServerSettings(command="basedpyright-langserver --stdio", extensions=_PYTHON),
    "typescript": LanguageServerSettings(
        command="tsc --lsp --stdio", extensions=_TYPESCRIPT, settings={"typescript": _NO_TYPE_DOWNLOADS}
    ),
    "typescript-language-server": LanguageServerSettings(
        command="typescript-language-server --stdio",
        extensions=_TYPESCRIPT,
        initialization_options={"disableAutomaticTypingAcquisition": True, "tsserver": {"useSyntaxServer": "never"}},
    ),
    "gopls": LanguageServerSettings(
        command="gopls", extensions=".go", env={"GOPROXY": "off"}, initialization_options={"pullDiagnostics": True}
    ),
    "rust-analyzer": LanguageServerSettings(
        command="rust-analyzer",
        extensions=".rs",
        env={"CARGO_NET_OFFLINE": "true", "RUSTUP_AUTO_INSTALL": "0"},
        # `cargo check` reads the disk, so it cannot analyse the text from before a change.
        initialization_options={"checkOnSave": False, "cachePriming": {"enable": False}},
    ),
}
"""In order of preference."""

_SERVERS_WITHOUT_CODE_EXECUTION = ("ty", "typescript")  # the others run a project's interpreter, plugins or build
_PROGRAM_DIRECTORIES = (".venv/bin", "venv/bin", "node_modules/.bin")
_ROOT_MARKERS = {
    ".py": ((".venv", "venv"), ("pyproject.toml", "ty.toml", "pyrightconfig.json")),
    ".ts": (("package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"),),
    ".rs": (("Cargo.lock",), ("Cargo.toml",)),
}
"""The root is the nearest directory with a name of the first group, or else of the next."""
_MAX_SAMPLED_ENTRIES = 1000


class ServerLaunch(Struct, frozen=True):
    """One server for one project root."""

    name: str
    root: Path
    argv: tuple[str, ...]
    settings: LanguageServerSettings
    needs_sandbox: bool

    def get_language_id(self, path: Path) -> str:
        extension = get_extension(path.name, self.settings.language_ids)
        return self.settings.language_ids.get(extension) or _LANGUAGE_IDS.get(extension, extension[1:])


class ServerCatalog:
    def __init__(self, search_path: str, find_trusted_program: Callable[[str], str | None], detects: bool) -> None:
        """`find_trusted_program` skips the workspace. Unless `detects` is set, only configured servers are used."""
        self._search_path = search_path
        self._find_trusted_program = find_trusted_program
        self._detects = detects

    def list_definitions(self, scope: AnalysisScope) -> dict[str, LanguageServerSettings]:
        """Return the enabled servers by name, the configured ones first."""
        definitions = {name: _merge_with_known(name, settings) for name, settings in scope.servers.items()}
        if self._detects:
            definitions |= {name: known for name, known in KNOWN_SERVERS.items() if name not in definitions}
        return {name: settings for name, settings in definitions.items() if settings.enabled and settings.argv}

    def iter_launches(self, scope: AnalysisScope, path: Path) -> Iterator[ServerLaunch]:
        """Yield the servers for `path`: the configured ones, those installed in the project, then those on PATH."""
        directory = scope.working_directory
        ancestors = [each for each in path.parents if each.is_relative_to(directory)]
        definitions = self.list_definitions(scope).items() if ancestors else ()
        matching = {name: each for name, each in definitions if get_extension(path.name, each.language_ids)}
        if not matching:
            return
        project_path = os.pathsep.join(f"{each}/{name}" for each in ancestors for name in _PROGRAM_DIRECTORIES)
        found = []
        for name, settings in matching.items():
            is_configured = name in scope.servers
            program = os.path.expanduser(settings.argv[0])  # noqa: PTH111
            trusted = self._find_trusted_program(program) if "/" not in program else None
            local = shutil.which(program, path=project_path) if "/" not in program else str(directory / program)
            for candidate in dict.fromkeys((local, trusted, shutil.which(program, path=self._search_path))):
                if candidate and (is_configured or _can_serve(name, candidate)):
                    is_trusted = candidate == trusted or (is_configured and program.startswith("/"))
                    is_safe = is_trusted and (is_configured or name in _SERVERS_WITHOUT_CODE_EXECUTION)
                    argv = (candidate, *settings.argv[1:])
                    launch = ServerLaunch(name, _find_root(settings, ancestors), argv, settings, not is_safe)
                    found.append(((not is_configured, candidate != local), launch))
            if is_configured and not any(launch.name == name for _, launch in found):  # its failure tells the user
                found.append(((False, True), ServerLaunch(name, directory, settings.argv, settings, True)))
        yield from (launch for _, launch in sorted(found, key=lambda pair: pair[0]))

    def list_project_servers(self, scope: AnalysisScope) -> Iterator[ServerLaunch]:
        """Yield the installed servers for a sample of the files nearest to the working directory."""
        extensions = {name for each in self.list_definitions(scope).values() for name in each.language_ids}
        for path in islice(_iter_entries_by_depth(scope.working_directory), _MAX_SAMPLED_ENTRIES):
            if extension := get_extension(path.rpartition("/")[2], extensions):
                extensions.remove(extension)
                yield from self.iter_launches(scope, Path(path))


def get_extension(file_name: str, extensions: Collection[str]) -> str:
    """Return the one of `extensions` that `file_name` ends with, or ""."""
    return next((each for each in extensions if f".{file_name}".lower().endswith(each)), "")


def _merge_with_known(name: str, settings: LanguageServerSettings) -> LanguageServerSettings:
    if not (known := KNOWN_SERVERS.get(name)):
        return settings
    overrides: Mapping[str, object] = {
        field: getattr(known, field) | value if isinstance(value, dict) and field != "extensions" else value
        for field, value in asdict(settings).items()
        if value or field == "enabled"
    }
    return replace(known, **overrides)


def _find_root(settings: LanguageServerSettings, ancestors: list[Path]) -> Path:
    groups = (group for key, groups in _ROOT_MARKERS.items() if key in settings.language_ids for group in groups)
    roots = (each for group in groups for each in ancestors if any(os.path.lexists(each / name) for name in group))
    return next(roots, ancestors[-1])


def _can_serve(name: str, program: str) -> bool:
    """`tsc` is a server only from TypeScript 7, and rustup has a `rust-analyzer` proxy even without the component."""
    path = Path(program)
    with suppress(OSError):
        if name == "rust-analyzer" and path.samefile(path.with_name("rustup")):
            return any(path.parents[2].glob(".rustup/toolchains/*/bin/rust-analyzer")) or path.parts[-3] != ".cargo"
    if name != "typescript":
        return True
    for manifest in (path.resolve().parent.parent / "package.json", path.parent.parent / "typescript/package.json"):
        with suppress(OSError):
            if manifest.is_file() and (version := re.search(rb'"version":\s*"(\d{1,4})', manifest.read_bytes())):
                return int(version[1]) >= 7
    return False


def _iter_entries_by_depth(root: Path) -> Iterator[str]:
    directories = [str(root)]
    for directory in directories:
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in islice(entries, _MAX_SAMPLED_ENTRIES // 5):
                if entry.name[0] != "." and entry.name not in ("node_modules", "venv", "target", "__pycache__"):
                    directories += [entry.path] * entry.is_dir(follow_symlinks=False)
                    yield entry.path
