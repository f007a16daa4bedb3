"""Finds credentials in arbitrary text by their format.

Each search starts from a literal, since `str.find` is about 50 times faster than a regular expression's scan.
"""

import re
from collections.abc import Iterator

from harness_tui.core.lazy_imports import compile_lazily

Span = tuple[int, int]

_TOKEN_PREFIXES = {
    "gh": r"gh[pousr]_[A-Za-z0-9]{20,}",
    "github_pat_": r"github_pat_\w{20,}",
    "glpat-": r"glpat-[\w-]{16,}",
    "sk-": r"sk-(?=[\w-]{0,80}[A-Za-z0-9]{20})[\w-]{20,400}",
    "k_live_": r"[sr]k_live_[A-Za-z0-9]{12,}",
    "k_test_": r"[sr]k_test_[A-Za-z0-9]{20,}",
    "whsec_": r"whsec_[A-Za-z0-9+/]{20,}",
    "xox": r"xox[abeprs]-[A-Za-z0-9-]{16,}",
    "AKIA": r"AKIA[A-Z0-9]{16}\b",
    "ASIA": r"ASIA[A-Z0-9]{16}\b",
    "AIza": r"AIza[\w-]{35}",
    "ya29.": r"ya29\.[\w-]{20,}",
    "npm_": r"npm_[A-Za-z0-9]{30,}",
    "pypi-": r"pypi-Ag[\w-]{30,}",
    "hf_": r"hf_[A-Za-z0-9]{30,}",
    "SG.": r"SG\.[\w-]{20,}\.[\w-]{20,}",
    "hvs.": r"hvs\.[\w-]{24,}",
    "AGE-SECRET-KEY-": r"AGE-SECRET-KEY-[A-Z0-9]{40,}",
    "eyJ": r"eyJ[\w-]{10,4000}\.eyJ[\w-]{10,8000}\.[\w-]{16,}",
}
_TOKEN = compile_lazily(rf"(?<![A-Za-z0-9])(?:{'|'.join(_TOKEN_PREFIXES.values())})", re.ASCII)
_USERINFO = compile_lazily(r"://([^\s/:@\"'`\\]{0,256})(?::([^\s/\"'`\\]{1,512})|:)?@(?=[\w\[/])(?!sha\d+:)")
_EMAIL_USERINFO = compile_lazily(r"://([\w.+-]{1,64}@[\w.-]{1,128}):([^\s/\"'`\\]{1,512})@(?=[\w\[])")
_SLASH_USERINFO = compile_lazily(
    r"://([\w.%+-]{0,256}):(?!\d*/|[$<{%*:])([^\s@\"'`\\]{1,128}(?<!/))@(?=[\w\[])(?!sha\d+:)"
)
_GO_DSN_PASSWORD = compile_lazily(r"(?<![\w.-])[\w.-]+:(?!//)([^\s\"'`]+)\Z")
_ORACLE_PASSWORD = compile_lazily(r"jdbc:oracle:\w+:[\w$#]+/([^\s@]{1,128})@")
_LOCAL_HOST = compile_lazily(r"@(tcp\()?(localhost|127\.0\.0\.1|\[::1\]|[A-Za-z][\w-]*)(?![\w.-])")
_AWS_SECRET_KEY = compile_lazily(r"[\"']?[,;:\s]+[\"']?([A-Za-z0-9+/]{38,44})(?![\w+/])")
_AUTHORIZATION = compile_lazily(
    r"(?:uthorization|UTHORIZATION)[\"']?: *[\"']?(?i:basic|bearer|token) +([\w+/=.~-]{12,})"
)
_ASSIGNMENT_SUFFIXES = ("KEY=", "SECRET=", "TOKEN=", "PASSWORD=", "PASS=", "_authToken=")
_ASSIGNED_VALUE = compile_lazily(r"\w+=[\"']?(?![$%.~]|/[a-z]+/)([\w+/=!@#^&*~.$%-]{8,512}+)(?![^\s\"'])", re.ASCII)
_CREDENTIAL_KEY_QUALIFIERS = ("API_", "API", "ACCESS_", "SECRET_", "PRIVATE_", "MASTER_", "SIGNING_", "ENCRYPTION_")
_WORD_SEQUENCE = compile_lazily(r"[a-z]+\d{0,2}([_.:/-]([a-z]+\d{0,2}|\d{1,4}))*")
_ATTRIBUTE_REFERENCE = compile_lazily(r"([A-Za-z_]\w*\.)+([A-Z_]+\d?|[a-z_]+\d?)")
_DEFAULT_PASSWORD = compile_lazily(
    r"((my|test|dev|local|demo|fake|sample|db|app|user|admin|root|postgres|mysql|pass(word|wd)?|pwd?|secret)[_-]?){1,3}"
    r"(1|12|123|1234|12345|123456)?!?",
    re.IGNORECASE,
)
_PRIVATE_KEY_HEADER = compile_lazily(r"PRIVATE KEY(?: BLOCK)?-----")
_BASE64_RUN = compile_lazily(r"(?:\\[rn]|\n[-+](?=[\w+/]{64}))?([A-Za-z0-9+/]{2,}={0,2})")
_BEFORE_FOOTER = compile_lazily(r"(?:\\[rn]|[\W\d])*")
_MAX_KEY_LENGTH = 16_000
_MAX_LINE_GAP = 200
_MIN_KEY_LINE_LENGTH = 40

_TEMPLATE = compile_lazily(r"\$\{|\$\(|^\$[A-Za-z_]+$|\{\w*\}|\{\{|^<.*>$|%[s(]|^%\w+%$|^\[|^(.)\1*$|X{8}|x{8}")
_EXAMPLE_VALUES = compile_lazily(
    r"(my|your|the)?[_-]?(pass(word|wd)?|pwd?|secret|token|(api[_-]?)?key)([_-]here)?"
    r"|change[_-]?(me|it|this)|postgres|root|admin|guest|test|user|example|foo|bar|redacted|placeholder",
    re.IGNORECASE,
)


def is_example(value: str) -> bool:
    """Whether `value` is a template reference or a conventional example such as `password`."""
    return bool(_TEMPLATE.search(value) or _EXAMPLE_VALUES.fullmatch(value))


def is_default_password(value: str) -> bool:
    """Whether `value` is an example or a conventional development password such as `testpass` or `admin123`."""
    return is_example(value) or bool(_DEFAULT_PASSWORD.fullmatch(value))


def has_local_host(text: str, password_end: int) -> bool:
    """Whether the host after the password that ends at index `password_end` is loopback or a container's name."""
    return bool(_LOCAL_HOST.match(text, password_end))


def has_letters_and_digits(value: str) -> bool:
    return any(map(str.isdigit, value)) and any(map(str.isalpha, value))


def find_credentials(text: str) -> Iterator[Span]:
    """Yield the span of each token, URL password, private key line and `NAME_KEY=value` value. Spans may overlap."""
    yield from find_tokens(text)
    yield from find_private_key_lines(text)
    for start, end in find_url_credentials(text):
        if not (is_default_password if has_local_host(text, end) else is_example)(text[start:end]):
            yield start, end
    for suffix in _ASSIGNMENT_SUFFIXES if "=" in text else ():
        for index in find_occurrences(text, suffix):
            match = _ASSIGNED_VALUE.match(text, index)
            if not match or not has_letters_and_digits(match[1]) or is_default_password(match[1]):
                continue
            is_lookup_key = suffix == "KEY=" and not text.endswith(_CREDENTIAL_KEY_QUALIFIERS, 0, index)
            if not (is_lookup_key and _WORD_SEQUENCE.fullmatch(match[1])) and not _is_name_or_path(match[1]):
                yield match.span(1)


def _is_name_or_path(value: str) -> bool:
    return is_attribute_reference(value) or value.endswith((".key", ".pem", ".json", ".txt", ".pub"))


def is_attribute_reference(value: str) -> bool:
    """Whether `value` is a dotted name in source code, such as `settings.S3_KEY`."""
    return value[:1].islower() and bool(_ATTRIBUTE_REFERENCE.fullmatch(value))


def find_tokens(text: str) -> Iterator[Span]:
    """Yield the spans of well-known token formats and of `Authorization` header values."""
    for prefix in filter(text.__contains__, _TOKEN_PREFIXES):
        for index in find_occurrences(text, prefix):
            match = _TOKEN.match(text, index - prefix.startswith("k_"))
            if match and not match[0].endswith("EXAMPLE") and len(set(match[0][-12:])) > 1:
                yield match.span()
                if prefix in ("AKIA", "ASIA") and (secret_key := _AWS_SECRET_KEY.match(text, match.end())):
                    yield secret_key.span(1)
    for header in ("uthorization", "UTHORIZATION"):
        for index in find_occurrences(text, header):
            match = _AUTHORIZATION.match(text, index)
            if match and not re.fullmatch(r"[a-z_.-]+|[A-Z_]+", match[1]):
                yield match.span(1)


def find_url_credentials(text: str) -> Iterator[Span]:
    """Yield the span of the password in each URL or connection string, and of a user name that is a token."""
    if "@" not in text:
        return
    for index in find_occurrences(text, "@tcp("):
        if match := _GO_DSN_PASSWORD.search(text, max(index - 200, 0), index):
            yield match.span(1)
    for index in find_occurrences(text, "jdbc:oracle:"):
        if match := _ORACLE_PASSWORD.match(text, index):
            yield match.span(1)
    for index in find_occurrences(text, "://"):
        if match := (
            _EMAIL_USERINFO.match(text, index) or _USERINFO.match(text, index) or _SLASH_USERINFO.match(text, index)
        ):
            is_http = text.endswith(("http", "https"), 0, index)
            if _is_token(match[1], is_alone=is_http and match[2] in (None, "x-oauth-basic")):
                yield match.span(1)
            if match[2]:
                yield match.span(2)


def _is_token(user: str, is_alone: bool) -> bool:
    """Whether `user` is a token. `is_alone`: the HTTP URL has no password, which is how git hosts take a token."""
    return len(user) >= 32 or (is_alone and len(user) >= 10 and not re.fullmatch(r"[a-z]+([.-][a-z]+)?", user))


def find_private_key_lines(text: str) -> Iterator[Span]:
    """Yield one span per base64 line of a PEM private key, so that line numbers and quotes around it survive."""
    for index in find_occurrences(text, "PRIVATE KEY"):
        header = _PRIVATE_KEY_HEADER.match(text, index)
        if not header or "BEGIN " not in text[max(index - 20, 0) : index]:
            continue
        previous_end, limit = header.end(), header.end() + _MAX_KEY_LENGTH
        footer = text.find("-----END", previous_end, limit)
        for run in _BASE64_RUN.finditer(text, previous_end, limit if footer < 0 else footer):
            if run.start() - previous_end > _MAX_LINE_GAP:
                break
            is_last_line = footer >= 0 and not run[1].isdigit() and _BEFORE_FOOTER.fullmatch(text, run.end(), footer)
            is_short_key = len(run[1]) >= 16 and not run[1].islower()
            if len(run[1]) >= _MIN_KEY_LINE_LENGTH or (is_last_line and (previous_end > header.end() or is_short_key)):
                previous_end = run.end()
                yield run.span(1)


def find_occurrences(text: str, literal: str) -> Iterator[int]:
    """Yield the index of each non-overlapping occurrence of `literal` in `text`."""
    index = text.find(literal)
    while index >= 0:
        yield index
        index = text.find(literal, index + len(literal))
