"""Reads the values of options that take text, JSON or a file."""

from pathlib import Path

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.files import MAX_BYTES, parse_mapping
from harness_tui.core.settings.flags import FlagDocument


def resolve_path(value: str) -> Path:
    """Return `value` as an absolute path. A shell does not expand the `~` in `--option=~/path`."""
    return Path(value).expanduser().absolute() if value == "~" or value.startswith("~/") else Path(value).absolute()


def read_option_file(option: str, value: str) -> str:
    """Return the text of the file `value`, which may be a pipe, as from `<(command)`. Raises `SettingsError`."""
    if not value:
        raise SettingsError(f"The value of {option} is empty.")
    try:
        with resolve_path(value).open("rb") as file:
            if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise SettingsError(f"{option}: {value} is larger than {MAX_BYTES // 2**20} MB.")
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise SettingsError(f"{option}: {value[:200]!r} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{option}: {value} is not UTF-8 text; save it as UTF-8.") from None


def read_document(option: str, value: str) -> FlagDocument:
    """Return the object in `value`, which is JSON or the path of a JSON or YAML file. Raises `SettingsError`."""
    if (text := value.lstrip("\ufeff")).lstrip().startswith(("{", "[")):
        return FlagDocument(Path(option), parse_mapping(text, Path(option), is_json=True))
    path = resolve_path(value)
    content = parse_mapping(read_option_file(option, value), path, is_json=path.suffix not in (".yaml", ".yml"))
    return FlagDocument(path if path.is_file() else Path(option), content)


def read_mcp_config(value: str) -> FlagDocument:
    """Return the server entries in a value of `--mcp-config`. Raises `SettingsError`."""
    document = read_document("--mcp-config", value)
    if not isinstance(servers := document.content.get("mcpServers"), dict):
        raise SettingsError(f'{document.path} must have the form {{"mcpServers": {{"NAME": {{...}}}}}}.')
    return FlagDocument(document.path, servers)
