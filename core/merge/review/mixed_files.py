"""Restores the test-related parts of files that also hold other things: manifests, build files and Rust sources.

A restorer takes a file's old and new text, of which one may be empty, and returns the new text with the old
test-related parts. It returns the old text where it cannot separate the two.
"""

import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any


@dataclass(frozen=True)
class ChangeContext:
    command: str  # the task's checks
    added_stems: frozenset[str]  # the names of the task's new files, without their suffixes


Restorer = Callable[[str, str, ChangeContext], str]

_TEST_TABLE_PATTERN = re.compile(
    r"(tool\.(pytest|tox|coverage|hatch\.envs\.[^.]+\.scripts|poe\.tasks|pdm\.scripts|rye\.scripts|taskipy|pixi\.tasks)"
    r"|project\.entry-points\.pytest11|tool\.poetry\.plugins\.pytest11)(\.|$)"
)
_TEST_SECTION_PATTERN = re.compile(r"tool:pytest|pytest|nosetests|unittest|aliases|coverage:.*|tox:tox|testenv.*")
_RUNNER_KEYS = ("jest", "mocha", "ava", "vitest", "tap", "jasmine", "c8", "nyc")
_NPM_PLACEHOLDER = "no test specified"
_RUST_TEST_MODULE_PATTERN = re.compile(r"(?ms)^#\[cfg\(test\)\]\s*(?:pub\S* )?mod (\w+)\s*(?:;|\{.*?^\})")
_DEPENDENCY_PATTERN = re.compile(
    r"""[\w-]+ = (\{ ?version = )?"[\d^~=]|\w*([Ii]mplementation|api|Only)\b|<(artifact|group)Id>"""
)
_TEST_SWITCH_PATTERN = re.compile(
    r"(?i)skip|exclude|ignore|disable|only_?if|filter|will_fail|required-features|<includes?>"
    r"|(test|harness|enabled)\w*\s*=\s*false"
)


def find_restorer(name: str) -> Restorer | None:
    """Return the restorer for files called `name`, or None if they hold nothing test-related."""
    match name:
        case "pyproject.toml":
            return _restore_pyproject
        case "setup.cfg":
            return lambda old, new, _: _restore_sections(old, new, _TEST_SECTION_PATTERN.fullmatch)
        case "package.json" | "composer.json":
            return _restore_package_json
        case "Makefile":
            return _restore_makefile
        case "justfile" | "Justfile":
            return lambda old, new, _: old or new
        case "Cargo.toml" | "pom.xml" | "build.gradle" | "build.gradle.kts" | "CMakeLists.txt" | "Rakefile":
            return _restore_build_file
    return {".mk": _restore_makefile, ".rs": _restore_rust_tests}.get(PurePosixPath(name).suffix)


def _restore_pyproject(old: str, new: str, context: ChangeContext) -> str:
    try:
        old_settings = _list_test_settings(tomllib.loads(old))
        if old_settings == _list_test_settings(tomllib.loads(new)):
            return new
        text = _restore_sections(old, new, _TEST_TABLE_PATTERN.match)
        return text if _list_test_settings(tomllib.loads(text)) == old_settings else old  # as with dotted keys
    except tomllib.TOMLDecodeError:
        return old


def _list_test_settings(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    settings = {}
    for key, value in table.items():
        if _TEST_TABLE_PATTERN.match(prefix + key):
            settings[prefix + key] = value
        elif isinstance(value, dict):
            settings |= _list_test_settings(value, f"{prefix}{key}.")
    return settings


def _restore_sections(old: str, new: str, is_test_section: Callable[[str], object]) -> str:
    """Return `new` with the sections of `old` whose header satisfies `is_test_section`."""

    def select_sections(text: str, is_test: bool) -> list[str]:
        sections = [(re.match(r"\[+([^\]]*)", each), each) for each in re.split(r"(?m)^(?=\[)", text)]
        return [
            section.strip()
            for header, section in sections
            if bool(header and is_test_section(re.sub(r"[\"'\s]", "", header[1]))) == is_test
        ]

    if (old_sections := select_sections(old, is_test=True)) == select_sections(new, is_test=True):
        return new
    return "\n\n".join([*select_sections(new, is_test=False), *old_sections]) + "\n"


def _restore_package_json(old: str, new: str, context: ChangeContext) -> str:
    try:
        old_manifest, new_manifest = (dict(json.loads(text or "{}")) for text in (old, new))
        old_scripts, scripts = (dict(each.get("scripts") or {}) for each in (old_manifest, new_manifest))
    except (ValueError, TypeError):
        return old
    old_scripts = {name: script for name, script in old_scripts.items() if _NPM_PLACEHOLDER not in str(script)}
    manifest = dict(new_manifest)
    _copy_entries(old_manifest, manifest, _RUNNER_KEYS)
    names = _list_test_scripts(old_scripts, context.command)
    _copy_entries(old_scripts, scripts, [prefix + name for name in names for prefix in ("pre", "", "post")])
    if scripts != (new_manifest.get("scripts") or {}):
        manifest["scripts"] = scripts
    return new if manifest == new_manifest else json.dumps(manifest, indent=2) + "\n"


def _list_test_scripts(scripts: dict[str, Any], command: str) -> set[str]:
    """Return the names of the `scripts` that are named as tests, or that such a script or `command` mentions."""
    names = {name for name in scripts if "test" in name}
    while True:
        words = set(re.findall(r"[\w:.-]+", " ".join([command, *(str(scripts[name]) for name in names)])))
        if not (mentioned := words.intersection(scripts) - names):
            return names
        names |= mentioned


def _copy_entries(source: dict[str, Any], target: dict[str, Any], keys: list[str] | tuple[str, ...]) -> None:
    for key in keys:
        if key in source:
            target[key] = source[key]
        else:
            target.pop(key, None)


def _restore_makefile(old: str, new: str, context: ChangeContext) -> str:
    """Any variable or rule can affect the tests. Only new targets, and new files in existing lists, cannot."""
    old_words = set(re.findall(r"[\w.%/-]+", old))
    old_stems = {PurePosixPath(word).stem for word in old_words}
    new_stems = context.added_stems - old_stems

    def list_lines(text: str) -> list[list[str]]:
        lines, is_new_rule = list[list[str]](), False
        for line in re.sub(r"\\\r?\n", " ", text).splitlines():
            if not line.strip() or line.startswith(("#", ".PHONY")):
                continue
            is_recipe = line.startswith("\t")
            if not is_recipe:
                rule = re.match(r"(\w[\w./-]*)\s*:(?![:=])", line)
                is_new_rule = bool(rule and rule[1] not in old_words and lines)  # the first rule is the default goal
            if not is_new_rule:
                words = line.split()
                new_files = (
                    () if is_recipe else [w for w in words[1:] if "." in w and PurePosixPath(w).stem in new_stems]
                )
                lines.append([word for word in words if word not in new_files or word.startswith("-")])
        return lines

    return new if not old or list_lines(old) == list_lines(new) else old


def _restore_build_file(old: str, new: str, context: ChangeContext) -> str:
    """These formats are programs, so a change counts if it removes a line about tests or may switch something off."""
    old_lines, new_lines = ({line.strip() for line in text.splitlines()} for text in (old, new))
    removed_lines, added_lines = (
        [line for line in lines if not _DEPENDENCY_PATTERN.match(line)]
        for lines in (old_lines - new_lines, new_lines - old_lines)
    )
    removes_test = any(re.search(r"(?i)test", line) for line in removed_lines)
    return old if old and (removes_test or any(map(_TEST_SWITCH_PATTERN.search, added_lines))) else new


def _restore_rust_tests(old: str, new: str, context: ChangeContext) -> str:
    old_modules, new_modules = (
        {match[1]: match[0] for match in _RUST_TEST_MODULE_PATTERN.finditer(text)} for text in (old, new)
    )
    for name, module in old_modules.items():
        if name in new_modules:
            new = new.replace(new_modules[name], module)
        elif re.search(rf"\bmod {name}\b", new):  # its attribute has changed
            return old
        else:
            new += f"\n{module}\n"
    return new
