"""Makes a pipeline such as `COMMAND | tail` fail with COMMAND in the Makefiles and package scripts that a check runs.

Only the check's copy of a file is rewritten. A pipeline that tests its output, or whose status is tested, is unchanged.
"""

import asyncio
import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles
from harness_tui.core.merge.checks import idioms
from harness_tui.core.merge.checks.script import MAX_DRAINED_BYTES
from harness_tui.core.merge.checks.syntax import SpanNode, parse_spans, walk_nodes
from harness_tui.core.safety.shell.scanner import UnsupportedSyntaxError

_MAX_SCRIPT_BYTES = 10**6
_RUNNER_PATTERN_BY_FILE = {
    "GNUmakefile": r"\bg?make\b",
    "Makefile": r"\bg?make\b",
    "package.json": r"\b(npm|pnpm|yarn|bun)\b",
}
_RUNNER_PATTERN = re.compile(r"\b(g?make|npm|pnpm|yarn|bun|npx|turbo|lerna|node --run)\b")
_RECIPE_PATHSPECS = tuple(
    f":(glob)**/{name}" for name in ("GNUmakefile", "[Mm]akefile", "Makefile.*", "*.mk", "package.json")
)
_RECIPE_LINE_PATTERN = re.compile(r"(?m)(?<!\\\n)^(\t[@+\- \t]*)((?:.*\\\n)*.*)")
_DEFINITION_PATTERN = re.compile(r"(?m)^ *(?:export +|override +)?([\w.-]+)[ \t]*[:?+]*=[ \t]*(.*)")
_VARIABLE_PATTERN = re.compile(r"(?<!\$)\$[({]([\w.-]+)[)}]")
_QUERY_PATTERN = re.compile(r"(?:ls|diff|cmp|find|git (?:diff|describe|rev-parse))\b")
_ASSERTION_PATTERN = re.compile(rf"{idioms.SEARCH_PATTERN.pattern}(?!.* -\w*v)")
_HERE_DOCUMENT_PATTERN = re.compile(r"""(?ms)(?<!<)<<-? *["'\\]?(\w+).*?(?:^\s*\1$|\Z)""")
# `pipefail` could invert a condition, or fail a writer whose reader exits early.
_PIPEFAIL_HAZARD_PATTERN = re.compile(r"(?<!\S)(?:!|if|while|until)\s|&&\s*(?:exit|false)\b|\b(?:head|grep|yes)\b")
_PIPEFAIL_COMMAND = "(set -o pipefail) 2>/dev/null && set -o pipefail; "
_JSON_STRING_PATTERN = re.compile(r'"(?:[^"\\]|\\.)*"')

# POSIX shells have no `pipefail`. Descriptor 8 carries the statuses, and 9 the standard output.
_STAGE_TEMPLATE = "( trap 'echo {dollar}? >&8{drain}' EXIT; {source} )"
_DRAIN_COMMAND = f"; head -c {MAX_DRAINED_BYTES} >/dev/null"
_PIPELINE_TEMPLATE = (
    "{{ {{ {stages} >&9; }} 8>&1"
    " | ( r=0; while read s; do case {dollar}s in (0|141) ;; (*) r={dollar}s;; esac; done; exit {dollar}r ); }} 9>&1 "
)


def read_scripts(root: Path, prefix: str, command: str) -> dict[str, str]:
    """Return the text of each Makefile, `package.json` and shell script under `root` that `command` runs.

    `prefix` is the working directory relative to `root`. The keys are relative to `root` too.
    """
    directories = [prefix, *(f"{prefix}{each}/" for each in re.findall(r"(?:\bcd|-C|--prefix) +([\w./-]+)", command))]
    names = [name for name, pattern in _RUNNER_PATTERN_BY_FILE.items() if re.search(pattern, command)]
    names += re.findall(r"(?:(?:^|[;&|(\n]) *|\b(?:ba)?sh +)([\w./-]+\.sh)\b", command)
    return _read_files(root, {os.path.normpath(directory + name) for directory in directories for name in names})


async def instrument_recipes(git: Git, command: str, scripts: Mapping[str, str]) -> list[str]:
    """Rewrite every recipe file under `git.root` if `command` or its `scripts` run any. Return the changed paths."""
    if not any(map(_RUNNER_PATTERN.search, (command, *scripts.values()))):
        return []
    paths = await git.read_fields("ls-files", "-z", "--", *_RECIPE_PATHSPECS)
    return await asyncio.to_thread(lambda: instrument_files(git.root, _read_files(git.root, paths)))


def instrument_files(root: Path, texts_by_path: Mapping[str, str]) -> list[str]:
    """Rewrite the Makefiles and `package.json` files in `texts_by_path`, and return the changed paths."""
    makefiles = [text for path, text in texts_by_path.items() if not path.endswith(".json")]
    values_by_name: dict[str, list[str]] = {}
    for name, value in _DEFINITION_PATTERN.findall("\n".join(makefiles)):
        values_by_name.setdefault(name, []).append(value.strip())
    has_yarn_shell = any(
        re.search(r'"packageManager": *"yarn@[2-9]', text) or (root / path).with_name(".yarnrc.yml").exists()
        for path, text in texts_by_path.items()
    )
    rewritten_paths = []
    for path, text in texts_by_path.items():
        if path.endswith(".json"):
            instrumented = _instrument_manifest(text, has_yarn_shell)
        else:
            instrumented = _instrument_makefile(text, values_by_name)
        if instrumented != text:
            (root / path).write_bytes(os.fsencode(instrumented))
            rewritten_paths.append(path)
    return rewritten_paths


def _read_files(root: Path, paths: Iterable[str]) -> dict[str, str]:
    files, texts_by_path = WorkingTreeFiles(root), {}
    for path in paths:
        status = None if path.startswith(("/", "..")) else files.stat_file(path)
        if status and status.st_size <= _MAX_SCRIPT_BYTES and not (root / path).is_symlink():
            texts_by_path[path] = os.fsdecode((root / path).read_bytes())
    return texts_by_path


def _instrument_makefile(text: str, values_by_name: Mapping[str, list[str]]) -> str:
    if not all(
        re.search(r"\b(ba|da|z)?sh\b", shell) for name, shell in _DEFINITION_PATTERN.findall(text) if name == "SHELL"
    ):
        return text
    is_one_shell = ".ONESHELL" in text
    here_documents = [match.span() for match in _HERE_DOCUMENT_PATTERN.finditer(text)] if is_one_shell else []

    def expand_pipeline_variable(match: re.Match[str]) -> str:
        values = values_by_name.get(match[1], [])
        return values[0] if len(values) == 1 and re.fullmatch(r"[^#]*\|[^#]*(?<!\\)", values[0]) else match[0]

    def instrument_recipe(match: re.Match[str]) -> str:
        if any(start < match.start() < end for start, end in here_documents):
            return match[0]
        prefix, line = match[1], _VARIABLE_PATTERN.sub(expand_pipeline_variable, match[2])
        # A variable such as `$(Q)` may expand to the prefix `@`, which has to stay at the start of its line.
        if variable := _VARIABLE_PATTERN.match(line):
            values = values_by_name.get(variable[1], [])
            if values and all(re.fullmatch(r"@?|\$\(if [^@]*,@?,?\)", value) for value in values):
                prefix, line = prefix + variable[0], line[variable.end() :]
            elif any(re.search(r"(^|,)@", value) for value in values):
                return match[0]
        if re.match(r"[\w.-]+[ \t]+[:?+]*=|(?:else +)?ifn?eq\b", line):  # a definition or a directive
            return match[0]
        instrumented = _instrument_line(line, _mask_make_syntax(line), "$$", is_complete=not is_one_shell)
        return match[0] if instrumented == line else prefix + instrumented

    return _RECIPE_LINE_PATTERN.sub(instrument_recipe, text)


def _mask_make_syntax(line: str) -> str:
    """Return `line` as the shell could read it, with the same offsets: each reference of make becomes a plain word."""
    masked, depth = "", 0
    for token in re.findall(r"(?s)\$.|.", line):
        if depth or token in ("$(", "${"):
            depth += (token[-1] in "({") - (token[-1] in ")}")
            masked += "x" * len(token)
        else:
            masked += "x$" if token == "$$" else "xx" if len(token) == 2 else token
    return masked.replace("\\\n", "  ") if "`" in masked else masked  # the parser refuses these within backticks


def _instrument_manifest(text: str, has_yarn_shell: bool) -> str:
    try:
        scripts = [each for each in json.loads(text.removeprefix("\ufeff"))["scripts"].values() if "|" in str(each)]
    except (ValueError, LookupError, AttributeError, TypeError):
        return text  # the package manager reports an invalid manifest

    def instrument_string(match: re.Match[str]) -> str:
        script = json.loads(match[0]) if "|" in match[0] else ""
        instrumented = _instrument_package_script(script, has_yarn_shell) if script in scripts else script
        return match[0] if instrumented == script else json.dumps(instrumented)

    return _JSON_STRING_PATTERN.sub(instrument_string, text) if scripts else text


def _instrument_package_script(script: str, has_yarn_shell: bool) -> str:
    """Return `script` as one command that passes the arguments which the package manager appends to its last stage."""
    source = script
    with suppress(UnsupportedSyntaxError):
        commands = (node for node in walk_nodes(parse_spans(script)) if node.words)
        if any(node.end >= len(script.rstrip()) for node in commands) and not re.search(r"\$\{?[@*\d]", script):
            source = f'{script.rstrip()} "$@"'
    if (instrumented := _instrument_line(source, source, "$")) == source:
        return script
    if has_yarn_shell:  # the shell of Yarn 2 and later expands `**`, and has neither functions nor `trap`
        return "bash -c " + shlex.quote(f"shopt -s globstar 2>/dev/null; {instrumented}") + " bash"
    return f"_check_script() {{ {instrumented}\n}}; _check_script"


def _instrument_line(line: str, shell_text: str, dollar: str, is_complete: bool = True) -> str:
    """Return `line`, which parses as `shell_text`, with its pipelines rewritten. `dollar` spells the shell's `$`.

    `is_complete` is false if the same shell also runs other lines.
    """
    if "|" not in shell_text or "PIPESTATUS" in shell_text:
        return line
    try:
        root = parse_spans(shell_text)
    except UnsupportedSyntaxError:
        can_use_pipefail = is_complete and " | " in shell_text and not _PIPEFAIL_HAZARD_PATTERN.search(shell_text)
        return _PIPEFAIL_COMMAND + line if can_use_pipefail else line
    for pipeline in reversed(list(_find_pipelines(root, shell_text))):
        if pipeline.kind == "backticks":
            body = slice(pipeline.start + 1, pipeline.end - 1)
            line = line[: body.start] + _instrument_line(line[body], shell_text[body], dollar) + line[body.stop :]
            continue
        stages = []
        for index, stage in enumerate(pipeline.children):
            invocation, source = _get_invocation(stage, shell_text), line[stage.start : stage.end]
            if shell_text.startswith("|&", stage.end):
                source = f"{{ {source}; }} 2>&1"
            is_query = _QUERY_PATTERN.match(invocation) or idioms.get_answer_statuses(invocation)
            if (is_query or idioms.is_probe(invocation, source)) and stage is not pipeline.children[-1]:
                stages.append(source)
            else:
                drain = _DRAIN_COMMAND if index else ""
                stages.append(_STAGE_TEMPLATE.format(dollar=dollar, drain=drain, source=source))
        rewritten = _PIPELINE_TEMPLATE.format(stages=" | ".join(stages), dollar=dollar)
        line = line[: pipeline.children[0].start] + rewritten + line[pipeline.children[-1].end :]
    return line


def _find_pipelines(node: SpanNode, text: str) -> Iterator[SpanNode]:
    """Yield the outermost pipelines below `node` whose status should include their writers', and backticks."""
    if node.words or (node.kind == "list" and node.keyword in ("if", "elif", "while", "until")):
        return  # only a bare assignment has the status of its substitution
    if node.kind == "backticks":
        yield node
    if node.kind == "pipeline" and "!" in text[node.start : node.children[0].start]:
        return
    if node.kind == "pipeline" and len(node.children) > 1:
        is_endless = idioms.INFINITE_OUTPUT_PATTERN.search(text[node.start : node.end].lstrip())
        is_inverted = re.match(r"\s*&&[\s{(]*(exit [1-9]|false)", text[node.end :])
        is_assertion = _ASSERTION_PATTERN.match(_get_invocation(node.children[-1], text))
        spans_here_document = re.search(r"(?s)(?<!<)<<(?!<).*\n", text[node.start : node.end])
        if not (spans_here_document or is_endless or is_inverted or is_assertion):
            yield node
        return
    for child in node.children:
        yield from _find_pipelines(child, text)


def _get_invocation(command: SpanNode, text: str) -> str:
    return " ".join(word.text for word in command.words) if command.words else text[command.start : command.end]
