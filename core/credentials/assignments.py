"""Decides whether a name and its value, in the environment or in a configuration file, are a credential."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise

from harness_tui.core.credentials.formats import (
    find_credentials,
    find_url_credentials,
    has_letters_and_digits,
    has_local_host,
    is_example,
)
from harness_tui.core.lazy_imports import compile_lazily

_NAME_WORD = compile_lazily(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD_WORD = compile_lazily(r"\w*(password|passwd|passphrase|secret)s?|(db|ssh|pg|smtp|mail)?pass|pwd?|pin")
_CREDENTIAL_WORD = compile_lazily(
    r"\w*token|(api|access|private|secret|auth|app|license|master|signing)?keys?|tokens|credentials?|creds?|pat|dsn"
    r"|o?auth|authorization|bearer|jwt|cookie|salt|pepper|extraheader"
)
_METADATA_WORD = compile_lazily(
    r"url|uri|endpoint|host|domain|port|path|file|dir|directory|home|name|user|username|type|mode|method|provider"
    r"|backend|scheme|enabled|disabled|required|ttl|timeout|expiry|length|size|limit|count|prefix|algorithm|region"
    r"|version|format|helper|issuer|audience|layout|bindings?|store|model|scopes?|strategy|class|in|lifetime|expiration"
)
_TOPIC_WORD = compile_lazily(r"o?auth|authorization|jwt|cookie|tokens|keys?")
"""Credential words that also name a subject, as in `AUTH_FLOW=pkce` and `RUST_LOG=auth=debug`."""

_SETTING_VALUE = compile_lazily(r"\d+(ms|[smhdwy])|[a-z]{1,12}([ ,_.:-][a-z]{1,12})*|[A-Z]{2,5}\d{0,3}")
_IDENTIFIER = compile_lazily(
    r"[a-z]{1,15}([_.][a-z]{1,15}){0,2}|[a-z]{1,15}-[a-z]{1,15}|[A-Z]{1,15}(_[A-Z]{1,15}){0,2}"
    r"|[A-Za-z][a-z]{1,14}([A-Z][a-z]{2,14}){0,2}"
)
_CONTENT_HASH = compile_lazily(r"\bsha\d+[:-][\w+/=]+|/(nix|gnu)/store/\w+")
_SERVICE_DEFAULT_PASSWORDS = frozenset({"postgres", "mysql", "root", "guest", "admin", "test", "password"})
_EMBEDDED_PASSWORDS = (
    compile_lazily(
        r"""(?<![^\s="'])(?!mailto:|sips?:|npm:)[\w.%-]+:(?!/)([^\s"']{1,99})@(?!sha\d+:)(?:[A-Za-z]|(?:\d+\.){3})"""
    ),
    compile_lazily(r"""(?i:mysql|mariadb).{0,200}?[\s="']-p["']?([^\s"']+)"""),
    compile_lazily(r"""\b(?:sshpass +-p|redis-cli .{0,200}?-a) *["']?([^\s"']+)"""),
    compile_lazily(r"""(?<![\w-])(?:-u|--user|--proxy-user)[ =]["']?[\w.@-]+:(?![\d$]+(?!\S)|\$)([^\s"']+)"""),
    compile_lazily(r"""(?<![\w-])--(?:password|token|api-key|secret) +["']?([^\s"'$-][^\s"']*)"""),
    compile_lazily(r"""^(?:BUNDLE_(?!BUILD|MIRROR|LOCAL)\w+__\w+|\w*(?:LOGIN|USERPWD|ACCOUNT))=[\w.@-]+:(?!/)(\S+)$"""),
    compile_lazily(r"""^(?:(?:BW|OP)_SESSION\w*|IDENTITY_HEADER)=(\S+)"""),
    compile_lazily(r"""(?i:sqlplus |ora\w*=)[\w$#]+/([^\s@/]+)@"""),
)
"""Searched for in `NAME=value`. Group 1 is the password of a scheme-less URL, a command option or a login pair."""

_HEADER_VALUE = compile_lazily(r"[=:] *([^,=:\s][^,\n]{7,})")
_IDENTIFIER_WORD = compile_lazily(
    r"sha|hash|commit|rev|revision|digest|checksum|md|id|uuid|hostname|version|fingerprint|bucket|image|tag|branch"
)
_FLAG_VALUE = compile_lazily(
    r"true|false|yes|no|on|off|none|null|auto|always|never|enabled?|disabled?|[01]?", re.IGNORECASE
)
_PATH_PREFIX = compile_lazily(r"(~|\.{1,2})?/")
_TOKEN_CANDIDATE = compile_lazily(r"[A-Za-z0-9+/_-]{20,}")
_HEX = compile_lazily(r"[0-9a-fA-F]+")
_COMMIT_HASH_LENGTH = 40
_INLINE_ASSIGNMENT = compile_lazily(r"""(?<![\w.-])([\w.-]{1,80})(?:=|["']\s*:\s*)["']?([^\s"'&;,]+)""")
_LINE_ASSIGNMENT = compile_lazily(
    r"""^[ \t]*(?:export |set (?:-\w+ )*|- )?["']?(?://\S*:)?([\w.@/-]+)["']?(?:[ \t]*[=:][ \t]*|[ \t]+)"""
    r"""(?:"((?:[^"\\\n]|\\.)*)"|'([^'\n]*)'|(\S[^\r\n]*))""",
    re.MULTILINE,
)
_MULTILINE_STRING = compile_lazily(r"""("{3}|'{3})(.*?)\1""", re.DOTALL)
_QUOTED_ASSIGNMENT = compile_lazily(
    r"""(?:(?<![\w.-])([\w.-]{1,80})["'\]]{0,2}(?:: *\w+ *=|[ \t]*(?:=>|:=|[=:]))|define\b[ (]+["']?(\w+)["']?,?)"""
    r"""[ \t]*[bru]?(?:"([^"\n]+)"|'([^'\n]+)')"""
)
_XML_ELEMENT = compile_lazily(r"<([\w.-]+)>\s*+([^<\s]++)\s*+</\1>")
_NETRC_PASSWORD = compile_lazily(r"\blogin\s+\S+\s+(password)\s+(\S+)")


def find_secret_values(name: str, value: str) -> list[str]:
    """Return the parts of `value` that are secret, judging by `name` and `value`. Empty if both are harmless."""
    value = value.strip()
    words = _split_name(name)
    parts = [value[start:end] for start, end in find_credentials(value)]
    parts += [
        value[start:end] for start, end in find_url_credentials(value) if not _is_local_default(value, start, end)
    ]
    parts += [inner for key, inner in _INLINE_ASSIGNMENT.findall(value) if _is_inline_credential(key, inner)]
    parts += find_embedded_passwords(f"{name}={value}")
    if words[-1:] in (["headers"], ["header"]):
        parts += filter(has_letters_and_digits, _HEADER_VALUE.findall(value))
    if not _PATH_PREFIX.match(value) and not any(map(_IDENTIFIER_WORD.fullmatch, words[-2:])):
        segments = _CONTENT_HASH.sub(" ", value)
        parts += filter(is_random, _TOKEN_CANDIDATE.findall(segments.replace("/", " ") if "://" in value else segments))
    if is_named_credential(name, value) and not (parts and "://" in value):
        parts.append(value)
    return list(dict.fromkeys(parts))


def find_embedded_passwords(text: str) -> list[str]:
    """Return the passwords in `text` that have no name of their own, as in `me:PASSWORD@host` or `mysql -pPASSWORD`."""
    matches = (match for pattern in _EMBEDDED_PASSWORDS for match in pattern.finditer(text))
    return [match[1] for match in matches if not _is_local_default(text, *match.span(1))]


def _is_local_default(text: str, start: int, end: int) -> bool:
    """Whether `text[start:end]` is the default password of a local service, as in `postgres:postgres@localhost`."""
    return text[start:end] in _SERVICE_DEFAULT_PASSWORDS and has_local_host(text, end)


def _is_inline_credential(name: str, value: str) -> bool:
    """Like `is_named_credential`, for an option inside another value, where `auth=basic` is only a setting."""
    is_setting = _split_name(name)[-1:] in (["auth"], ["oauth"], ["jwt"], ["cookie"]) and _SETTING_VALUE.fullmatch(
        value
    )
    return not is_setting and is_named_credential(name, value)


def is_named_credential(name: str, value: str) -> bool:
    """Whether `name` has a word such as KEY or PASS, and `value` is more than a flag, a count or a path."""
    words = _split_name(name)
    if not words or _FLAG_VALUE.fullmatch(value) or _METADATA_WORD.fullmatch(words[-1]):
        return False
    if name in ("PWD", "OLDPWD") or name.startswith("GIT_CONFIG_KEY_"):
        return False
    if _PASSWORD_WORD.fullmatch(words[-1]):
        return not (value.startswith("/") and os.path.lexists(value))
    credential_words = [word for word in words if _CREDENTIAL_WORD.fullmatch(word) or _PASSWORD_WORD.fullmatch(word)]
    if not credential_words:
        return False
    if credential_words == words[:1] != words and _TOPIC_WORD.fullmatch(words[0]) and _SETTING_VALUE.fullmatch(value):
        return False
    is_count = value.isdigit() and (len(value) <= 6 or "tokens" in words)
    is_path = _PATH_PREFIX.match(value) and (os.path.lexists(value) or not is_random(value))
    return not is_count and not is_path


def is_random(value: str) -> bool:
    """Whether `value` alternates between digits, upper case and lower case as often as generated keys do."""
    if _HEX.fullmatch(value):
        return len(value) >= 32 and len(value) != _COMMIT_HASH_LENGTH and has_letters_and_digits(value)
    classes = [(character.isdigit(), character.isupper()) for character in value if character.isalnum()]
    if len(classes) < 16 or len(value) - len(classes) > len(value) // 12 + (not value.islower()):
        return False
    change_count = sum(first != second for first, second in pairwise(classes))
    return change_count >= len(classes) * (0.35 if has_letters_and_digits(value) else 0.5)


def parse_assignments(text: str) -> Iterator[tuple[str, str]]:
    """Yield the names and values of a dotenv, shell, INI, TOML, YAML, JSON, XML or netrc file."""
    text = _MULTILINE_STRING.sub(lambda match: f'"{" ".join(match[2].split())}"', text)
    for name, double_quoted, single_quoted, unquoted in _LINE_ASSIGNMENT.findall(text):
        yield name, double_quoted or single_quoted or unquoted.partition(" #")[0].strip()
    yield from parse_string_assignments(text)
    for pattern in (_INLINE_ASSIGNMENT, _XML_ELEMENT, _NETRC_PASSWORD):
        yield from pattern.findall(text)


def parse_string_assignments(text: str) -> Iterator[tuple[str, str]]:
    """Yield the names and values of the string literals that source code assigns or defines."""
    for name, defined_name, double_quoted, single_quoted in _QUOTED_ASSIGNMENT.findall(text):
        yield name or defined_name, double_quoted or single_quoted


def is_distinctive(value: str) -> bool:
    """Whether `value` is unlikely to occur in output by coincidence, unlike `postgres` or `access_token`."""
    if is_example(value) or len(value) < 6:
        return False
    return not _IDENTIFIER.fullmatch(value) and (len(value) >= 10 or has_letters_and_digits(value))


def _split_name(name: str) -> list[str]:
    return [word.lower() for word in _NAME_WORD.findall(name)]
