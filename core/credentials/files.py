"""Decides by name and content whether a file holds credentials, extracts them, and removes them from a copy."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from harness_tui.core.credentials.assignments import (
    find_embedded_passwords,
    find_secret_values,
    is_distinctive,
    is_named_credential,
    parse_assignments,
    parse_string_assignments,
)
from harness_tui.core.credentials.formats import (
    find_credentials,
    find_private_key_lines,
    find_tokens,
    find_url_credentials,
    has_letters_and_digits,
    has_local_host,
    is_attribute_reference,
    is_default_password,
    is_example,
)
from harness_tui.core.credentials.short_passwords import find_short_passwords
from harness_tui.core.lazy_imports import compile_lazily

TOOL_CONFIG_NAMES = frozenset(
    {".npmrc", ".yarnrc", ".yarnrc.yml", "pip.conf", "uv.toml", "gradle.properties", "local.properties", "settings.xml"}
)
"""Files that a build needs even if they hold a credential."""

_DATA_SUFFIX = r"\.(json|ya?ml|toml|ini|cfg|conf|config|properties|xml|plist|txt|csv)"
_KEY_FILE_NAME = compile_lazily(
    r".*\.(key|pem|p8|p12|pfx|jks|keystore|ppk|kdbx|tfstate(\.\d+)?(\.backup)?|kubeconfig)"
    r"|\.htpasswd|kubeconfig|id_(rsa|dsa|ecdsa|ed25519)[\w-]*|.*(access_?keys?|rootkey|_credentials).*\.csv"
)
_CREDENTIAL_NAME = compile_lazily(
    rf"(?:{_KEY_FILE_NAME.pattern}|.*\.(env|secrets?)|#?\.env[^a-z].*|\.?(secrets?|credentials)({_DATA_SUFFIX})?"
    r"|(.*service[-_]?account.*|client_secret.*)\.json)(~|\.(bak|old|orig|backup|save)| copy( \d+)?)?"
)
_SOURCE_NAME = compile_lazily(
    r".*\.(py|[cm]?[jt]sx?|php|rb|exs?|lua|pl|go|rs|java|kts?|gradle|swift|dart|cs|[ch](pp)?)"
)
_SHELL_NAME = compile_lazily(r"\.(bashrc|bash_profile|profile|zshenv)|.*\.(ba|z)?sh")
_EXAMPLE_NAME = compile_lazily(r"(.*[._-])?(example|sample|template|defaults?)([._-].*)?")
_GENERATED_NAME = compile_lazily(
    r".*(lock(\..*)?|\.(log(\.\d+)?|map|min\.js|py[co]|s?o|a|class|db|sqlite3?|html|jsonl))"
)
_DATA_NAME = compile_lazily(rf".*{_DATA_SUFFIX}|.*\.(tfvars|ovpn|bak)|\.[\w-]+|[\w-]*(token|password|key)")
_EXEMPT_NAME = compile_lazily(
    rf"{_EXAMPLE_NAME.pattern}|debug\.keystore|go\.env|\.git\w*|.*lock\..*"
    r"|(package|composer|tsconfig)\.json|(pyproject|cargo)\.toml|pom\.xml|requirements.*"
)
_COMPOSE_NAME = compile_lazily(r".*compose.*\.ya?ml")
_UNAMBIGUOUS_KEY = compile_lazily(
    r"(?i:passw(or)?d|pass(phrase)?|pwd|secret|token|(api|access|private|secret)[_-]?key(_base)?)$|^[A-Z\d_]+_KEY$"
)
_AMBIGUOUS_KEY = compile_lazily(r"(?i:pass|token)|(?!.*(API|ACCESS|PRIVATE|SECRET)_KEY).*_KEY")
_FILE_PATH = compile_lazily(r"[\w./-]+\.[a-z]{1,4}")
_MIN_SUSPECT_LENGTH = 14
_PUBLIC_PEM = compile_lazily(r"-----BEGIN (CERTIFICATE|(RSA )?PUBLIC KEY|DH PARAMETERS)")
_SHELL_ASSIGNMENT = compile_lazily(
    r"""(?<![^\s;&|({])(\w+)=((?:"(?:[^"\\]|\\.)*"|'[^']*'|\$\([^()]*\)|`[^`]*`|\\.|[^\s;&|()"'`\\])+)""", re.DOTALL
)
_SHELL_PASSWORD_COMMAND = compile_lazily(
    r"""\s*(?:setenv|npm config set|git config(?: --global)?) +(\S+) +["']?([^\s"';]+)"""
)
_REMOVED_STATEMENT = compile_lazily(r"^([ \t]*)(?:(?:export|declare -x) +)?\w+=\0(?=[ \t]*(?:#.*)?\r?$)", re.MULTILINE)
_XML_PRIVATE = compile_lazily(r"<!--.*?-->|<servers>.*?</servers>", re.DOTALL)
_XML_VALUE = compile_lazily(r"(?<=<)([\w.-]+)>([^<]+)(?=</)")
_COMMENT = compile_lazily(r"\s*[#;]")
_LOGICAL_LINE = compile_lazily(r'''(?:"""[\s\S]*?"""|\\\r?\n|[^\n])*\n?''')
_SECTION = compile_lazily(r"\s*\[[^=]*\]\s*")


def has_credential_name(name: str) -> bool:
    """Whether the file `name` conventionally holds credentials, as `prod.env` and `server.key` do."""
    return bool(_CREDENTIAL_NAME.fullmatch(name.lower())) and is_credential_candidate(name)


@lru_cache(4096)  # each worktree repeats the same names
def is_credential_candidate(name: str) -> bool:
    """Whether a file called `name` is worth reading to look for credentials. Source code and manifests are not."""
    name = name.lower()
    return bool(_DATA_NAME.fullmatch(name) or _CREDENTIAL_NAME.fullmatch(name)) and not _EXEMPT_NAME.fullmatch(name)


def is_candidate_if_ignored(name: str) -> bool:
    """Whether a file called `name` is worth reading when git ignores it. Logs and build products are not."""
    return not _GENERATED_NAME.fullmatch(name.lower()) and not _EXAMPLE_NAME.fullmatch(name.lower())


def is_source_name(name: str) -> bool:
    return bool(_SOURCE_NAME.fullmatch(name))


def is_sanitizable(name: str) -> bool:
    """Whether builds need the file `name`, so that commands get a copy without credentials instead of an error."""
    return name in TOOL_CONFIG_NAMES or bool(_SOURCE_NAME.fullmatch(name) or _SHELL_NAME.fullmatch(name))


def contains_credentials(name: str, text: str, is_ignored: bool) -> bool:
    """Whether the file `name`, whose content starts with `text`, holds credentials.

    A file that git would add (`is_ignored` is false) is ordinarily source or a fixture. It needs the name of a key
    file, a known credential format, or both a credential file's name and a credential assignment.
    """
    if name in TOOL_CONFIG_NAMES:
        return sanitize_config(name, text) is not None
    if is_sanitizable(name):
        return (is_ignored or has_credential_name(name)) and bool(_find_source_secrets(name, text))
    if has_credential_name(name) and (is_ignored or _KEY_FILE_NAME.fullmatch(name.lower())):
        return bool(text.strip()) and ("PRIVATE KEY" in text or not _PUBLIC_PEM.search(text))
    if "\0" in text or (not is_ignored and _COMPOSE_NAME.fullmatch(name.lower())):
        return False
    if any(find_tokens(text)) or any(find_private_key_lines(text)):
        return True
    if any(is_distinctive(text[a:b]) and not has_local_host(text, b) for a, b in find_url_credentials(text)):
        return True
    if has_credential_name(name):
        secrets = (secret for _, _, secrets in extract_credentials(name, text) for secret in secrets)
        return any(not is_default_password(secret) and not _is_reference(secret) for secret in secrets)
    return is_ignored and any(_find_password_assignments(text, parse_assignments))


def find_suspect_assignments(path: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield the names and values that are redacted from a readable untracked file at the relative `path`."""
    yield from find_short_passwords(path, text)
    for key, value in _find_password_assignments(text, parse_assignments):
        if len(value) >= _MIN_SUSPECT_LENGTH and has_letters_and_digits(value) and not is_default_password(value):
            yield key, value


def _find_password_assignments(
    text: str, parse: Callable[[str], Iterator[tuple[str, str]]]
) -> Iterator[tuple[str, str]]:
    """Yield each assignment that `parse` finds in `text` whose name and value are clearly a credential's."""
    lowercase = text.lower()
    for key, value in (
        parse(text) if any(word in lowercase for word in ("pass", "pwd", "secret", "token", "key")) else ()
    ):
        if not _UNAMBIGUOUS_KEY.search(key) or " " in value or _is_reference(value) or is_example(value):
            continue
        if _AMBIGUOUS_KEY.fullmatch(key) and (not has_letters_and_digits(value) or _FILE_PATH.fullmatch(value)):
            continue
        is_password = "passw" in key.lower() and len(value) >= 6 and value.lower() not in key.lower()
        if is_named_credential(key, value) and (is_distinctive(value) or (is_password and not value.istitle())):
            yield key, value


def _is_reference(value: str) -> bool:
    return is_attribute_reference(value) or value.startswith(("{", "os.environ", "process.env", "ENV["))


def _find_source_secrets(name: str, text: str) -> set[str]:
    """Return the credentials in the source file or shell script `name`, or none if only weak evidence exists."""
    parse = parse_assignments if _SHELL_NAME.fullmatch(name) else parse_string_assignments
    secrets = {text[start:end] for start, end in find_credentials(text)}
    secrets.update(value for _, value in _find_password_assignments(text, parse))
    for key, value in parse(text) if secrets else ():
        secrets.update(secret for secret in find_secret_values(key, value) if not _is_reference(secret))
    return secrets


def extract_credentials(name: str, text: str) -> Iterator[tuple[str, str, list[str]]]:
    """Yield a key, its value and the secret parts of that value for each credential in the file `name`."""
    yield "", "", [text[start:end] for start, end in find_credentials(text)]
    if name == ".pgpass":
        yield "", "", [line.rpartition(":")[2] for line in text.splitlines() if not _COMMENT.match(line)]
    elif len(words := text.split()) == 1 and "=" not in words[0].rstrip("="):
        yield "", "", words
    for key, value in (parse_string_assignments if _SOURCE_NAME.fullmatch(name) else parse_assignments)(text):
        if secrets := find_secret_values(key, value):
            yield key, value, secrets


def sanitize_config(name: str, text: str) -> str | None:
    """Return the configuration file `name` without its credentials, or None if it has none."""
    if name.endswith(".xml"):
        sanitized = _XML_VALUE.sub(_sanitize_element, _XML_PRIVATE.sub(_remove_private_xml, text))
    elif _SHELL_NAME.fullmatch(name):
        sanitized = _sanitize_shell_script(text)
    elif _SOURCE_NAME.fullmatch(name):
        sanitized = _replace_values(text, _find_source_secrets(name, text))
    else:
        sanitized = "".join(_sanitize_line(name, line) for line in _LOGICAL_LINE.findall(text))
    return None if sanitized == text else sanitized


def _replace_values(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if is_distinctive(secret):
            text = text.replace(secret, "hidden")
        else:  # it may also be a name in the code
            text = re.sub(
                rf"""(?:(?<=["':= ])|(?<=-p)){re.escape(secret)}(?=["'@]|\s+-|$)""", "hidden", text, flags=re.M
            )
    return text


def _sanitize_shell_script(text: str) -> str:
    """Remove credentials and keep the syntax valid: an assignment on a line of its own becomes the no-op `:`."""

    def mark_credential(match: re.Match[str]) -> str:
        return f"{match[1]}=\0" if find_secret_values(match[1], match[2].strip("\"'")) else match[0]

    marked = _SHELL_ASSIGNMENT.sub(mark_credential, _remove_userinfo(text))
    text = _REMOVED_STATEMENT.sub(r"\1:", marked).replace("\0", "")
    lines = _replace_values(text, {text[start:end] for start, end in find_credentials(text)}).splitlines(keepends=True)
    for index, line in enumerate(lines):
        if _COMMENT.match(line):
            lines[index] = _sanitize_line("", line)
            continue
        secrets = [*find_embedded_passwords(line), *find_secret_values("", line)]
        if match := _SHELL_PASSWORD_COMMAND.match(line):
            secrets += find_secret_values(match[1], match[2])
        for secret in secrets:
            lines[index] = lines[index].replace(secret, "hidden") if secret[0] not in "$`" else lines[index]
    return "".join(lines)


def _remove_private_xml(match: re.Match[str]) -> str:
    return match[0] if match[0].startswith("<!--") and not contains_credentials("", match[0], is_ignored=True) else ""


def _sanitize_element(match: re.Match[str]) -> str:
    value = _remove_userinfo(match[2])
    return f"{match[1]}>{'hidden' if find_secret_values(match[1], value) else value}"


def _sanitize_line(name: str, line: str) -> str:
    line = _remove_userinfo(line)
    if _SECTION.fullmatch(line) or not line.strip():
        return line
    is_key_value_format = name == ".npmrc" or name.endswith(".properties")
    if is_key_value_format and not _COMMENT.match(line) and not re.search(r"[=:]|\S[ \t]+\S", line):
        return ""
    uncommented = line.lstrip("#; \t")
    assignments = parse_assignments(uncommented) if "=" in line or not _COMMENT.match(line) else ()
    key = next((key for key, value in assignments if find_secret_values(key, value)), None)
    if key is None and not any(find_credentials(line)):
        return line
    if key and name.endswith(".properties") and not _COMMENT.match(line):
        return f"{key}=hidden\n"  # Gradle fails on a property that a build script names and that is not defined
    return ""


def _remove_userinfo(text: str) -> str:
    """Remove `user:password@` from each URL in `text` that has a credential."""
    spans: dict[int, int] = {}
    for start, end in sorted(find_url_credentials(text), reverse=True):
        user_index = text.rfind("://", 0, start) + 3
        if user_index > 2 and re.fullmatch(r"[^\s/]*", text[user_index:start]):
            spans[user_index] = max(text.index("@", end) + 1, spans.get(user_index, 0))
    for start, end in spans.items():
        text = text[:start] + text[end:]
    return text
