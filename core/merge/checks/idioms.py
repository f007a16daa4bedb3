"""Recognises what a command of a check is for, such as a probe, clean-up or the report of a failure.

Each pattern applies to an invocation: the unquoted words of a simple command, without the program's directory.
"""

import re

SEARCH_PATTERN = re.compile(r"(?:[ef]?grep|rg|ag|pgrep|git grep)\b")
LOOKUP_PATTERN = re.compile(r"(?:command -v|which|type|hash)\b")
CONDITION_PATTERN = re.compile(rf"{SEARCH_PATTERN.pattern}|{LOOKUP_PATTERN.pattern}|test\b|\[|\(\(")
CLEANUP_PATTERN = re.compile(r"(?:kill|pkill|killall|fuser|wait|rm|rmdir|mkdir|unset|read|let|exit|return)\b|\(\(")
PRINT_PATTERN = re.compile(r"(?:echo|printf)\b")
DISPLAY_PATTERN = re.compile(r"(?:echo|printf|cat|tail|head|ls)\b")
CONTROL_FLOW_PATTERN = re.compile(r"(?:exit|return|false|break|continue)\b")
COMPARISON_PATTERN = re.compile(r"(?:test|\[).* (?:==?|=~|-eq) ")
USAGE_SEARCH_PATTERN = re.compile(r"(?i)e?grep(?: -[qiEF]+)* \^?(?:usage|unrecognized|unknown option)[\w :]*$")
FILTER_PATTERN = re.compile(rf"{SEARCH_PATTERN.pattern}|(?:cat|tr|sed|awk|cut|tee|fold|nl|od|xxd|base64|uniq)\b")
INFINITE_OUTPUT_PATTERN = re.compile(
    r"^(?:yes|watch)\b|^ping\b(?!.* -c)|\b(?:tail|logs|journalctl)\b.* (?:-\w*[fF]|--follow)\b|/dev/(?:u?random|zero)\b"
    r"|\bwhile[ (]+(?:[Tt]rue|1|:)(?!\w)(?!.*\b(?:break|exit)\b)|\bitertools\.count\(",
    re.DOTALL,
)

_QUIET_OPTION_PATTERN = re.compile(r" (?:-[a-zA-Z]*q|--quiet|--silent)")
_OPTIONAL_COMMAND_PATTERN = re.compile(r"(?:source|\.|deactivate|conda|nvm|pyenv|ls|cat)(?: |$)|\S+ --version$")
_DISCARDS_STDERR_PATTERN = re.compile(r"(?:2|&)> */dev/null|> */dev/null +2>&1")
_FAILURE_WORD_PATTERN = re.compile(
    r"\b(?:ERROR|BAD|(?i:fail(?:ed|ure)?|broken|not ok))\b|(?i:\b(?:error|bad)(?::|\W*$))|[❌✗]"
)
_ABSENCE_WORD_PATTERN = re.compile(r"(?i)\b(?:missing|not found)\b")
_TOLERANCE_WORD_PATTERN = re.compile(
    r"(?i)\b(?:as expected|expected (?:fail|error)|skip|ignor|optional|correctly|warn|non-?fatal"
    r"|(?:no|0) (?:fail|error))"
)
_SUCCESS_MESSAGE_PATTERN = re.compile(r"(?i)(?:echo|printf) \W*(?:ok\b|pass|success|found$)")


def is_probe(invocation: str, source: str) -> bool:
    """Return whether the command only looks for something optional. A quiet search is an assertion instead."""
    if SEARCH_PATTERN.match(invocation):
        return not _QUIET_OPTION_PATTERN.search(invocation)
    is_optional = _OPTIONAL_COMMAND_PATTERN.match(invocation) and _DISCARDS_STDERR_PATTERN.search(source)
    return bool(is_optional or LOOKUP_PATTERN.match(invocation))


def reports_failure(invocation: str) -> bool:
    """Return whether `invocation` prints a message such as `FAIL` or `Error: ...`."""
    message = re.sub(r"\$\{?\w+", "", invocation)
    return bool(PRINT_PATTERN.match(message) and _FAILURE_WORD_PATTERN.search(message)) and not reports_success(message)


def reports_absence(invocation: str) -> bool:
    return bool(_ABSENCE_WORD_PATTERN.search(invocation))


def reports_success(invocation: str) -> bool:
    """Return whether `invocation` prints a message such as `OK` or `failed as expected`."""
    return bool(_SUCCESS_MESSAGE_PATTERN.match(invocation) or _TOLERANCE_WORD_PATTERN.search(invocation))


def get_answer_statuses(invocation: str) -> str:
    """Return the nonzero statuses that are a query's answer, such as 1 from `grep`, separated by spaces."""
    if SEARCH_PATTERN.match(invocation) or LOOKUP_PATTERN.match(invocation):
        return "1"
    return "123" if re.match(rf"xargs\b.* {SEARCH_PATTERN.pattern}", invocation) else ""
