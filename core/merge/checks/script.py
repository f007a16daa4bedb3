"""Instruments a check command so that a failure which bash would discard fails the check.

Control flow and every exit status stay as bash has them. Discarded failures are appended to a file, which is read when
the command has ended. Unlike `pipefail`, this cannot turn a failing check into a passing one.
"""

import re
import shlex
from dataclasses import dataclass, replace

from harness_tui.core.merge.checks import idioms
from harness_tui.core.merge.checks.syntax import SpanNode, parse_spans, replace_backticks, walk_nodes
from harness_tui.core.safety.shell.scanner import UnsupportedSyntaxError
from harness_tui.core.text import one_line

MAX_DRAINED_BYTES = 256 * 2**20

# POSIX syntax, since `sh -c` scripts get these too. `_check_record LABEL TOLERATED` preserves `$?`.
_SHELL_FUNCTIONS = f"""\
_check_log() {{ case " 0 $3 " in *" $1 "*) ;; *) printf '%s %s\\n' "$1" "$2" >>"$HARNESS_CHECK_LOG";; esac; }}
_check_record() {{ set -- "$?" "$@"; _check_log "$@"; return "$1"; }}
_check_drain() {{
  set -- "$?"; {{ command -p head -c {MAX_DRAINED_BYTES} <&9 >/dev/null 2>&1 & }} 9<&0; return "$1"
}}
"""
_JOB_FUNCTIONS = """\
_check_jobs=
_check_add_job() { _check_jobs="$_check_jobs $!"; eval "_check_job_$!=\\$1"; }
_check_reap() {
  set -- "$?" "$1" "$IFS"; IFS=' '; _check_running=
  for _check_pid in $_check_jobs; do
    if [ -z "$2" ] && command kill -0 "$_check_pid" 2>/dev/null; then _check_running="$_check_running $_check_pid"
    else command wait "$_check_pid" 2>/dev/null || eval "_check_log $? \\"\\$_check_job_$_check_pid\\" '130 137 143'"
    fi
  done
  _check_jobs=$_check_running; IFS=$3; return "$1"
}
_check_signal() { _check_reap '' || :; [ "${2-}" = -0 ] || _check_jobs=; command "$@"; }
kill() { _check_signal kill "$@"; }
pkill() { _check_signal pkill "$@"; }
killall() { _check_signal killall "$@"; }
wait() { if [ $# = 0 ]; then _check_reap all || :; else _check_jobs=; fi; command wait "$@"; }
trap "_check_reap ''" EXIT
"""
_MAIN_SCRIPT_TEMPLATE = """\
export HARNESS_CHECK_LOG="${{TMPDIR:-/tmp}}/.check-failures-$$"
( {script} )
_check_status=$?
if [ "$_check_status" = 0 ] && [ -s "$HARNESS_CHECK_LOG" ]; then
  read -r _check_status _check_label <"$HARNESS_CHECK_LOG"
  printf '[`%s` exited with status %s, which fails the check. If that is expected, write `(COMMAND || true)`.]\\n' \\
    "$_check_label" "$_check_status"
fi
exit "$_check_status"
"""

_UNSUPPORTED_SYNTAX_MESSAGE = (
    "[The check did not run: it has both a pipeline and a condition, and {}. The lead has to simplify that part.]"
)
_SIGPIPE_STATUS = "141"
_CONDITION_KEYWORDS = ("if", "elif", "while", "until")
_NOOP_HANDLERS = ("true", ":", "exit 0")
_READS_STATUS_PATTERN = re.compile(r"\$\{?(?:\?|_\b|PIPESTATUS)")
_ASSIGNMENT_PATTERN = re.compile(r"(?:local +)?(\w+)=\S*\s*")
_LOCAL_WRAPPERS = ("timeout", "env", "time", "nice", "exec", "xargs", "uv", "poetry", "find")
_FIND_EXEC_WRAPPER = (
    """sh -c '"$@" || { set -- "$?" "$*"; printf "%s %s\\\\n" "$@" >>"$HARNESS_CHECK_LOG"; exit "$1"; }' sh"""
)
_INVERTS_STATUS_PATTERN = re.compile(r"(?<!\S)(?:!|if|while|until)\s|&&\s*(?:exit|false)\b")


def instrument_command(command: str) -> str:
    """Return a bash script that runs `command`, and also fails if a pipeline stage, statement or job of it failed."""
    try:
        script = _instrument_script(command)
    except UnsupportedSyntaxError as error:
        script = _instrument_unparsed_script(command, str(error))
    return command if script == command else _MAIN_SCRIPT_TEMPLATE.format(script=script)


def _instrument_unparsed_script(source: str, reason: str) -> str:
    """Record failures with bash's ERR trap and `pipefail`. Refuse a script in which `pipefail` could hide a failure."""
    has_pipeline = re.search(r"(?<!\|)\|(?!\|)", source)
    if has_pipeline and _INVERTS_STATUS_PATTERN.search(source):
        return f"echo {shlex.quote(_UNSUPPORTED_SYNTAX_MESSAGE.format(reason))}; exit 2"
    handles_status = "set +e" in source or _READS_STATUS_PATTERN.search(source)
    trap = "" if handles_status else """set -E; trap '_check_log "$?" "$BASH_COMMAND" ""' ERR; """
    return f"{_SHELL_FUNCTIONS}set -o pipefail; {trap}eval {shlex.quote(source)}"


def _instrument_script(source: str) -> str:
    text = replace_backticks(source)
    root = parse_spans(text)
    instrumenter = _Instrumenter(text, root)
    body = instrumenter.render_node(root, _RenderContext(records_statements="set +e" not in text))
    if body == text:
        return source
    if instrumenter.has_jobs:
        awaited = "all" if text.rstrip().endswith("&") else "''"  # nothing else would verify a final job
        return f"{_SHELL_FUNCTIONS}{_JOB_FUNCTIONS}eval {shlex.quote(body)}; _check_reap {awaited}"
    return f"{_SHELL_FUNCTIONS}eval {shlex.quote(body)}"


@dataclass(frozen=True)
class _RenderContext:
    records_statements: bool = True  # False where the script handles exit statuses itself
    is_status_discarded: bool = False  # bash will ignore the exit status of this node
    is_branch: bool = False  # the node runs only under a condition
    is_captured: bool = False  # the node is in a substitution, so what it prints is a value
    precedes_command: bool = False  # a later statement runs something other than a probe or a message


_HANDLED_CONTEXT = _RenderContext(records_statements=False)


class _Instrumenter:
    def __init__(self, text: str, root: SpanNode) -> None:
        self._text = text
        self._root = root
        self.has_jobs = False

    def render_node(self, node: SpanNode, context: _RenderContext) -> str:
        """Return the instrumented source of `node`."""
        match node.kind:
            case "list":
                return self._render_list(node, context)
            case "statement":
                return self._render_statement(node, context)
            case "pipeline":
                return self._render_pipeline(node, context)
            case "command":
                return self._render_command(node, context)
            case "substitution":
                context = _RenderContext(context.records_statements, context.is_status_discarded, is_captured=True)
        return self._render_children(node, context)

    def _render_children(self, node: SpanNode, context: _RenderContext) -> str:
        return self._join_children(node, [self.render_node(child, context) for child in node.children])

    def _get_source(self, node: SpanNode) -> str:
        return self._text[node.start : node.end]

    def _get_label(self, node: SpanNode) -> str:
        return shlex.quote(one_line(self._get_source(node).strip(), 60))

    def _get_invocation(self, command: SpanNode) -> str:
        """Return the words of `command` without assignments or the program's directory, or its source if compound."""
        if not command.words:
            return self._get_source(command)
        return " ".join([command.words[0].text.rpartition("/")[2], *(word.text for word in command.words[1:])])

    def _list_invocations(self, node: SpanNode) -> list[str]:
        """Return the invocations of all simple commands in `node`."""
        return [self._get_invocation(each) for each in walk_nodes(node) if each.words is not None]

    def _join_children(self, node: SpanNode, rendered: list[str], ends: list[int] | None = None) -> str:
        """Return the source of `node` with each child, up to its offset in `ends`, replaced by its `rendered` text."""
        pieces, offset = [], node.start
        for index, child in enumerate(node.children):
            pieces += [self._text[offset : child.start], rendered[index]]
            offset = ends[index] if ends else child.end
        return "".join(pieces) + self._text[offset : node.end]

    def _render_list(self, node: SpanNode, context: _RenderContext) -> str:
        if node.keyword in _CONDITION_KEYWORDS:
            return self._get_source(node)
        if node.keyword in ("then", "else"):
            context = replace(context, is_branch=True)
        rendered, ends = [], []
        last_command_index = max((index for index, each in enumerate(node.children) if self._has_work(each)), default=0)
        for index, statement in enumerate(node.children):
            in_background = self._text.startswith("&", statement.end)
            ends.append(statement.end + in_background)
            following = node.children[index + 1] if index + 1 < len(node.children) else None
            if in_background:
                rendered.append(self._render_job(statement, context))
            elif following and self._handles_status(following):
                is_per_stage = "PIPESTATUS" in self._get_source(following)
                rendered.append(
                    self._get_source(statement) if is_per_stage else self.render_node(statement, _HANDLED_CONTEXT)
                )
            else:
                statement_context = replace(
                    context,
                    is_status_discarded=context.is_status_discarded or following is not None,
                    precedes_command=context.precedes_command or index < last_command_index,
                )
                rendered.append(self.render_node(statement, statement_context))
        return self._join_children(node, rendered, ends)

    def _has_work(self, statement: SpanNode) -> bool:
        """Return whether `statement` runs anything besides conditions, messages and clean-up."""
        patterns = (idioms.CONDITION_PATTERN, idioms.PRINT_PATTERN, idioms.CLEANUP_PATTERN)
        return any(not any(pattern.match(each) for pattern in patterns) for each in self._list_invocations(statement))

    def _handles_status(self, statement: SpanNode) -> bool:
        """Return whether `statement` uses the previous exit status for more than a message."""
        source = self._get_source(statement)
        if not _READS_STATUS_PATTERN.search(source):
            return False
        if assignment := _ASSIGNMENT_PATTERN.fullmatch(source):
            return self._is_variable_used(assignment[1])
        return bool(re.search(r"\$\{?_", source)) or not self._is_message(statement)

    def _is_message(self, statement: SpanNode) -> bool:
        """Return whether `statement` is one `echo` or `printf` whose output goes to neither a file nor a pipe."""
        invocations = self._list_invocations(statement)
        is_redirected = re.search(r">(?!&)", re.sub(r""""[^"]*"|'[^']*'""", "", self._get_source(statement)))
        return len(invocations) == 1 and bool(idioms.PRINT_PATTERN.match(invocations[0])) and not is_redirected

    def _is_variable_used(self, name: str) -> bool:
        """Return whether the script reads the variable `name` outside messages."""
        pattern = re.compile(rf"\$\{{?{name}\b|\(\([^)]*\b{name}\b")
        statements = (each for each in walk_nodes(self._root) if each.kind == "statement")
        printed_count = sum(
            len(pattern.findall(self._get_source(each)))
            for each in statements
            if each.children[0].children[0].words and self._is_message(each)
        )
        return len(pattern.findall(self._text)) > printed_count

    def _render_job(self, statement: SpanNode, context: _RenderContext) -> str:
        """Return the source of a background job. One that may be signalled is not wrapped, so that `$!` is its PID."""
        source = self._get_source(statement)
        body = source if "kill" in self._text else self.render_node(statement, _HANDLED_CONTEXT)
        if not context.records_statements or source.startswith("timeout "):
            return f"{body}&"
        self.has_jobs = True
        return f"{body}& _check_add_job {self._get_label(statement)};"

    def _render_statement(self, node: SpanNode, context: _RenderContext) -> str:
        pipelines, rendered = node.children, []
        operators = [self._text[each.end : each.end + 2] for each in pipelines[:-1]]
        for index, pipeline in enumerate(pipelines):
            own_context = replace(context, is_branch=context.is_branch or index > 0)
            if operators[index:] == ["&&", "||"] and self._reports_failure(pipelines[index + 1]):
                rendered.append(self._get_source(pipeline))  # it is meant to fail
            elif (
                index == len(pipelines) - 1 and operators[-2:] == ["&&", "||"] and self._reports_failure(pipelines[-2])
            ):
                rendered.append(self.render_node(pipeline, context))
            elif "||" in operators[index:]:
                handlers = pipelines[operators.index("||", index) + 1 :]
                rendered.append(self._render_handled(pipeline, handlers, own_context))
            elif pipeline is not pipelines[-1] and self._is_guard(pipeline, pipelines[index + 1 :], context):
                rendered.append(self.render_node(pipeline, _HANDLED_CONTEXT))
            else:
                rendered.append(self.render_node(pipeline, own_context))
        return self._join_children(node, rendered)

    def _render_handled(self, pipeline: SpanNode, handlers: list[SpanNode], context: _RenderContext) -> str:
        """Return the source of `pipeline`, whose failure runs the `handlers` that follow `||`."""
        if self._get_source(handlers[-1]).strip() in _NOOP_HANDLERS:
            return self._get_source(pipeline)
        actions = [each for handler in handlers for each in self._list_invocations(handler)]
        if not all(idioms.DISPLAY_PATTERN.match(each) or each in ("break", "continue") for each in actions):
            return self.render_node(pipeline, _HANDLED_CONTEXT)
        invocation = self._get_invocation(pipeline.children[-1])
        if idioms.PRINT_PATTERN.match(invocation):
            return self._render_message(pipeline, self._get_source(pipeline), context)
        if context.is_captured or any(map(idioms.reports_success, actions)):
            return self._get_source(pipeline)
        if idioms.CONDITION_PATTERN.match(invocation) and (
            context.precedes_command or not any(map(idioms.reports_absence, actions))
        ):
            return self.render_node(pipeline, _HANDLED_CONTEXT)
        return self.render_node(pipeline, replace(context, is_status_discarded=True))

    def _is_guard(self, pipeline: SpanNode, following: list[SpanNode], context: _RenderContext) -> bool:
        """Return whether `pipeline && following` is a conditional, as in `[ -f x ] && . x` or `curl URL && break`."""
        actions = [each for node in following for each in self._list_invocations(node)]
        if idioms.CONDITION_PATTERN.match(self._get_invocation(pipeline.children[-1])):
            is_assertion = all(idioms.PRINT_PATTERN.match(each) and idioms.reports_success(each) for each in actions)
            return context.is_captured or not is_assertion
        if assignment := _ASSIGNMENT_PATTERN.fullmatch(self._get_source(following[-1])):
            return self._is_variable_used(assignment[1])
        return any(idioms.CONTROL_FLOW_PATTERN.match(each) or idioms.reports_failure(each) for each in actions)

    def _reports_failure(self, pipeline: SpanNode) -> bool:
        return idioms.reports_failure(self._get_invocation(pipeline.children[-1]))

    def _render_message(self, pipeline: SpanNode, source: str, context: _RenderContext) -> str:
        """Return `source`, made to fail the check if it is a branch that prints a failure message."""
        is_verdict = context.is_branch and context.records_statements and not context.is_captured
        if is_verdict and self._reports_failure(pipeline):
            return f"{{ {source}; _check_log 1 {self._get_label(pipeline)} ''; }} "
        return source

    def _render_pipeline(self, node: SpanNode, context: _RenderContext) -> str:
        last = node.children[-1]
        invocation = self._get_invocation(last)
        is_negated = "!" in self._text[node.start : node.children[0].start]
        is_compound = any(each.kind == "list" for each in last.children)
        exits_subshell = re.match(r"\(.*\bexit\b", self._get_source(last), re.DOTALL)
        is_recorded = (
            context.is_status_discarded
            and context.records_statements
            and not idioms.CLEANUP_PATTERN.match(invocation)
            and not invocation.startswith("<")  # `$(<file)` is special only on its own
        )
        is_probe = idioms.is_probe(invocation, self._get_source(last)) and (
            context.precedes_command or context.is_captured
        )
        if last.words == [] and len(node.children) == 1 and (invocations := self._list_invocations(last)[1:]):
            is_probe = idioms.is_probe(invocations[-1], self._get_source(last))  # as in `count=$(grep -c ...)`
        if is_negated:
            source = self._get_source(node)
        elif len(node.children) > 1:  # the stages record themselves, which preserves PIPESTATUS
            return self._join_children(node, self._render_stages(node.children, context, is_recorded and not is_probe))
        else:
            source = self._join_children(node, [self.render_node(last, context)])
            if (message := self._render_message(node, source, context)) != source:
                return message
            is_recorded = is_recorded and not is_probe and bool(exits_subshell or not is_compound)
        return f"{{ {source}; _check_record {self._get_label(node)} ''; }} " if is_recorded else source

    def _render_stages(self, stages: list[SpanNode], context: _RenderContext, records_last: bool) -> list[str]:
        """Return the sources of `stages`. Unread input is drained, so that each writer has a meaningful status."""
        rendered, is_input_infinite = [], False
        stage_context = replace(context, is_status_discarded=False, is_branch=False)
        if expects_usage := idioms.USAGE_SEARCH_PATTERN.match(self._get_invocation(stages[-1])):
            stage_context = _HANDLED_CONTEXT
        for index, stage in enumerate(stages):
            invocation, source = self._get_invocation(stage), self._get_source(stage)
            is_infinite = any(map(idioms.INFINITE_OUTPUT_PATTERN.search, (invocation, source))) or (
                is_input_infinite and bool(idioms.FILTER_PATTERN.match(invocation))
            )
            calls = ["_check_drain"] if index and not is_input_infinite else []
            if stage is stages[-1]:
                calls += [f"_check_record {self._get_label(stage)} ''"] if records_last else []
            elif not is_infinite:
                tolerated = "1 2 64" if expects_usage else idioms.get_answer_statuses(invocation)
                if context.is_captured and invocation.startswith(("diff ", "cmp ")):
                    tolerated = "1"
                elif invocation.startswith("ls ") and idioms.is_probe(invocation, source):
                    tolerated = "1 2"
                calls.append(f"_check_record {self._get_label(stage)} '{tolerated} {_SIGPIPE_STATUS}'")
            source = source if is_infinite else self.render_node(stage, stage_context)
            rendered.append(f"{{ ( {source} ); {'; '.join(calls)}; }} " if calls else source)
            is_input_infinite = is_infinite
        return rendered

    def _render_command(self, node: SpanNode, context: _RenderContext) -> str:
        source = self._get_source(node)
        if node.words is not None:
            return self._render_simple_command(node, context)
        if function := re.match(r"function +([\w-]+)|([\w-]+) *\(\)", source):
            name = re.escape(function[1] or function[2])
            if re.search(rf"(?:\b(?:if|elif|while|until)|!)\s+{name}\b|\b{name}\b[^;\n]*\|\| *(?:true|:)", self._text):
                return source
            is_handled = re.search(rf"\btrap\b[^;\n]*\b{name}\b|\b{name}\b[^;\n]*\|\| *+(?!exit|echo|\{{)", self._text)
            context = _RenderContext(context.records_statements and not is_handled)
        elif re.match(r"(?:for|while|until)\b", source):
            is_polling = not source.startswith("for") and "read" not in source
            if is_polling or re.search(r"\bbreak\b|\bexit 0\b", re.sub(r"\|\| *break\b", "", source)):
                return source
            context = replace(context, is_status_discarded=True)
        elif source.startswith(("[[", "((", "case")):
            children = [
                self.render_node(child, context if child.kind == "list" else _HANDLED_CONTEXT)
                for child in node.children
            ]
            return self._join_children(node, children)
        return self._render_children(node, context)

    def _render_simple_command(self, node: SpanNode, context: _RenderContext) -> str:
        invocation = self._get_invocation(node)
        # A comparison verifies the output of its substitutions, and a bare assignment returns their status.
        is_verified = idioms.COMPARISON_PATTERN.match(invocation) or idioms.SEARCH_PATTERN.match(invocation)
        is_recorded = context.records_statements and not is_verified and not idioms.CLEANUP_PATTERN.match(invocation)
        source = self._render_children(node, _RenderContext(is_recorded, is_status_discarded=bool(node.words)))
        if context.records_statements or "|" in source:
            source = self._render_inline_script(node, source)
        return self._render_find(node, source) if context.records_statements and invocation[:5] == "find " else source

    def _render_find(self, node: SpanNode, source: str) -> str:
        """Record the failures of `-exec COMMAND ;`, which `find` discards, unless the command filters the files."""
        words = [word.text for word in node.words or []]
        if words[-1] != ";":
            return source
        return re.sub(
            rf"(?<=\s)(-exec(?:dir)?)\s+(?!\s|{idioms.CONDITION_PATTERN.pattern}|{idioms.CLEANUP_PATTERN.pattern})",
            lambda match: f"{match[1]} {_FIND_EXEC_WRAPPER} ",
            source,
        )

    def _render_inline_script(self, node: SpanNode, source: str) -> str:
        """Instrument the literal script of `bash -c` or `sh -c`, also behind a wrapper such as `timeout`."""
        words = node.words or []
        for index, (shell, option, script) in enumerate(zip(words, words[1:], words[2:], strict=False)):
            is_local = index == 0 or words[0].text in _LOCAL_WRAPPERS
            is_shell = shell.text.rpartition("/")[2] in ("bash", "sh") and re.fullmatch(r"-[a-z]*c[a-z]*", option.text)
            if (
                is_local
                and is_shell
                and script.kind == "plain"
                and not any(word.text == "-i" for word in words[:index])
            ):
                try:
                    instrumented = _instrument_script(script.text)
                except UnsupportedSyntaxError:
                    return source
                if instrumented != script.text:
                    return source.replace(script.source, shlex.quote(instrumented), 1)
        return source
