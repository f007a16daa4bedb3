"""Replaces credentials in tool output with placeholders, and placeholders in an edit with their credentials."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache

from harness_tui.core.credentials.assignments import find_secret_values, is_distinctive, is_random
from harness_tui.core.credentials.formats import Span, find_credentials, find_occurrences, is_example
from harness_tui.core.errors import HarnessError
from harness_tui.core.lazy_imports import compile_lazily

PLACEHOLDER = re.compile(r"\[secret [0-9a-f]{4,8} hidden\]")
MAX_KNOWN_VALUES = 2000
_MAX_COINCIDENTAL_LENGTH = 32
_MAX_CACHED_LENGTH = 2**16
_ASSIGNED_NAME = compile_lazily(r"""([\w.-]+)["']?[ \t]*[=:>][ \t]*["']?\Z""")
_VALUE_END = compile_lazily(r"(?![\w.(-])")
_FIELD_START = compile_lazily(r"""(\A|[\n\t,;])"?\Z""")
_FIELD_END = compile_lazily(r""""?(\Z|[\r\n\t;]|,(?! ))""")

_Assignment = tuple[str, str, str]
"""A name, its value, and one secret part of that value."""


def make_placeholder(value: str) -> str:
    """Return the placeholder for `value`. A short value gets a hash prefix too short to confirm a guess."""
    digest = hashlib.sha256(value.encode(errors="replace")).hexdigest()
    return f"[secret {digest[: 8 if len(value) >= 32 else 4]} hidden]"


class Redactor:
    def __init__(
        self, redact_keys: Callable[[str], str], env: Mapping[str, str], readable_entries: Iterable[str]
    ) -> None:
        """`redact_keys` hides provider keys. Variables in `readable_entries` (`sandbox.readable`) are exempt."""
        self._redact_keys = redact_keys
        self._env = env
        self._exempt_values = {env.get(entry[1:], "") for entry in readable_entries if entry.startswith("$")}
        self._public_literals: set[str] = set()
        # Passwords that could be ordinary words. They are recognised only after a name, or as a whole line or field.
        self._names_by_password: dict[str, set[str]] = {}

    @cached_property
    def _assignments(self) -> dict[_Assignment, None]:
        variables = ((name, value) for name, value in self._env.items() if value not in self._exempt_values)
        return {(name, value, secret): None for name, value in variables for secret in find_secret_values(name, value)}

    @cached_property
    def _secret_spans(self) -> dict[str, Span]:
        """Each literal to search for, and the span of the secret in it."""
        return self._build_literals(list(self._assignments))

    def _find_word_passwords(self, text: str) -> Iterator[Span]:
        for password, names in self._names_by_password.items():
            for start in find_occurrences(text, password):
                end = start + len(password)
                if not _VALUE_END.match(text, end):
                    continue
                if prefix := _ASSIGNED_NAME.search(text, max(start - 100, 0), start):
                    is_secret = prefix[1] in names and text[prefix.start() : end] not in self._public_literals
                else:
                    is_field = _FIELD_START.search(text, max(start - 2, 0), start) and _FIELD_END.match(text, end)
                    is_secret = bool(is_field) and password not in self._public_literals
                if is_secret:
                    yield start, end

    def _build_literals(self, assignments: Iterable[_Assignment]) -> dict[str, Span]:
        """A secret that could be ordinary text is recognised only in context, as in `DB_PASS=swordfish`."""
        literals: dict[str, Span] = {}
        for name, value, secret in assignments:
            if is_distinctive(secret) and secret not in self._public_literals:
                literals[secret] = (0, len(secret))
            else:
                literals |= _make_contextual_literals(name, value, secret)
        return {literal: span for literal, span in literals.items() if literal not in self._public_literals}

    def list_ambiguous_literals(self) -> set[str]:
        """Return the literals that could also be ordinary text of the project. Generated keys cannot."""
        return set(self._names_by_password) | {
            literal
            for name, value, secret in list(self._assignments)
            if len(secret) < _MAX_COINCIDENTAL_LENGTH and secret.isprintable() and not is_random(secret)
            for literal in (*filter(is_distinctive, [secret]), *_make_contextual_literals(name, value, secret))
        }

    def add_public_literals(self, literals: Iterable[str]) -> None:
        """Stop redacting `literals`, which occur in tracked files or paths."""
        self._public_literals = self._public_literals | set(literals)
        self._secret_spans = self._build_literals(list(self._assignments))

    @property
    def known_values(self) -> list[str]:
        return [literal for literal, (start, _) in self._secret_spans.items() if start == 0]

    def add_assignment(self, name: str, value: str, secrets: Iterable[str]) -> None:
        """Redact `secrets`, which are parts of the `value` of `name`, from now on."""
        if len(self._secret_spans) < MAX_KNOWN_VALUES:
            assignments = [(name, value, secret) for secret in secrets]
            self._assignments.update(dict.fromkeys(assignments))
            # A new dictionary, since other threads iterate over the current one.
            self._secret_spans = self._secret_spans | self._build_literals(assignments)
            if (
                (name, value, value) in assignments
                and len(value) >= 4
                and not (is_distinctive(value) or is_example(value))
            ):
                names = {name, *self._names_by_password.get(value, ())}
                self._names_by_password = self._names_by_password | {value: names}

    def add_exemptions(self, values: Iterable[str]) -> None:
        self._exempt_values = self._exempt_values | set(values)

    def find_spans(self, text: str) -> list[Span]:
        """Return the sorted, disjoint spans of the credentials in `text`."""
        spans = list(_find_cached_credentials(text) if len(text) <= _MAX_CACHED_LENGTH else find_credentials(text))
        if "+++ " in text:
            from harness_tui.core.credentials.diffs import find_hunk_values  # its patterns are slow to compile

            spans += find_hunk_values(text)
        for literal, (start, end) in self._secret_spans.items():
            if literal in text:
                for index in find_occurrences(text, literal):
                    next_char = text[index + end : index + end + 1]
                    if end - start == len(literal) or not (next_char.isalnum() or next_char in ("_", ".", "(")):
                        spans.append((index + start, index + end))
        spans += self._find_word_passwords(text)
        merged: list[Span] = []
        for start, end in sorted(spans):
            if merged and start < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            elif not any(text[start:end] in value for value in self._exempt_values):
                merged.append((start, end))
        return merged

    def find_placeholders(self, text: str) -> list[str]:
        return PLACEHOLDER.findall(text)

    def redact(self, text: str) -> str:
        return text and self.insert_placeholders(self._redact_keys(text))

    def insert_placeholders(self, text: str) -> str:
        return self.replace_secrets(text, make_placeholder)

    def replace_secrets(self, text: str, substitute: Callable[[str], str]) -> str:
        """Replace each credential in `text` with what `substitute` returns for it."""
        parts: list[str] = []
        position = 0
        for start, end in self.find_spans(text):
            parts += (text[position:start], substitute(text[start:end]))
            position = end
        return "".join((*parts, text[position:])) if parts else text

    def restore(self, edited_text: str, original_text: str) -> str:
        """Replace the placeholders in `edited_text` with the credentials of `original_text` that they stand for.

        Raises `HarnessError` for a placeholder that stands for no credential of `original_text`, or for several.
        """
        values: dict[str, set[str]] = {literal: {literal} for literal in PLACEHOLDER.findall(original_text)}
        for start, end in self.find_spans(original_text):
            values.setdefault(make_placeholder(original_text[start:end]), set()).add(original_text[start:end])

        def get_value(match: re.Match[str]) -> str:
            if len(candidates := values.get(match[0], set())) != 1:
                raise HarnessError(
                    f"{match[0]} is a placeholder that matches no single credential in this file, so nothing was "
                    "written. Edit the text around the credential, or copy its line with a command such as sed.",
                    "credential",
                )
            return next(iter(candidates))

        return PLACEHOLDER.sub(get_value, edited_text)


@lru_cache(2)
def _find_cached_credentials(text: str) -> tuple[Span, ...]:
    """A command's output is redacted as a stream and again as a result. These spans depend on `text` only."""
    return tuple(find_credentials(text))


def _make_contextual_literals(name: str, value: str, secret: str) -> dict[str, Span]:
    """Return `secret` after its `name`, or inside its `value`, each with the span of `secret`."""
    if not secret or is_example(secret):
        return {}
    if secret != value:
        start = value.rfind(f"{secret}@") if f"{secret}@" in value else value.rfind(secret)
        prefix = value[max(start - 12, 0) : start]
        suffix = "@" if value.startswith("@", start + len(secret)) else ""
        return {prefix + secret + suffix: (len(prefix), len(prefix) + len(secret))} if start > 0 else {}
    prefixes = (f"{name}=", f'{name}="', f"{name}='", f"{name} = ", f"{name}: ") if name else ()
    return {prefix + secret: (len(prefix), len(prefix) + len(secret)) for prefix in prefixes}
