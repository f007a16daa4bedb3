"""Detects a tool call that a model wrote as text, as happens when its server has no parser for its call syntax.

Such text is never executed: it may be a quotation of untrusted content. The model is asked for a real call instead.
"""

import re
from collections.abc import Sequence

from harness_tui.core.lazy_imports import compile_lazily

_NAME = r"[\w.:-]{1,80}"
_MARKUP = (
    r"(?:<[\w:]*tool_?(?:call|use)s?>\s*)?"
    rf"<function(?:=|\s+name=)\"?{_NAME}(?:\"?>(?! [a-z])|\s*[{{\[(])",  # Qwen Coder, Llama
    rf"<[\w:]*(?:tool_?(?:call|use)|function_call)s?>\s*"
    rf"(?:[{{\[]|<(?:\w+:)?(?:invoke|name|tool_name)\b|{_NAME}\s*[<{{(])",
    r"<(?:\w+:)?(?:invoke|tool_call|tool_use|tool) name=",
    r"<[|\uff5c] ?(?:DSML|tool[_▁]calls?|python_tag)[^>\n]{0,40}>(?! [a-z])",  # DeepSeek, Kimi, Gemma, Llama
    r"(?:<\|start\|>assistant)?(?:<\|channel\|>\w+ )?to=functions\.",  # gpt-oss
    rf"\[TOOL_(?:CALLS?|REQUEST)\]\s*(?:[{{\[]|{_NAME}[{{\[])",  # Mistral, LM Studio
)
_NAME_KEY = r"\"(?:name|tool|tool_name|function|action)\"\s*:\s*\"(?:functions\.)?TOOL\""
_ARGUMENTS_KEY = r"\"(?:arguments|parameters|args|input|tool_input|action_input)\"\s*:"
_GENERIC_SYNTAX = (
    rf"(?:\[\s*)?\{{[^`]{{0,120}}?{_NAME_KEY}\s*,\s*{_ARGUMENTS_KEY}",
    rf"(?:\[\s*)?\{{\s*{_ARGUMENTS_KEY}[^`]{{0,4000}}?{_NAME_KEY}",
    r"(?:\[|print\()?(?:default_api\.|functions\.)?TOOL\((?:\w+=[\"'\[\d]|\{\")",
    r"<TOOL>\s*(?:<\w+>|\{\")",
    r"Action: TOOL\s+Action Input:",
)
"""Syntax that other text has too. It is a call only if `TOOL` is the name of a tool that was offered."""

_CODE_BLOCK = compile_lazily(r"^ *(`{3,}|~{3,})[^\n`]*\n(.*?)(?:^ *\1[`~]*[ \r]*$|\Z)", re.MULTILINE | re.DOTALL)
_INLINE_CODE = compile_lazily(r"``[^\n]+?``|`[^`\n]+`")
_QUOTED_LINE = compile_lazily(r"^(?:>| {4}|\t).*", re.MULTILINE)
_CALL_END = compile_lazily(
    r"(?:</[^<>\s]+>|<[^<>\s]*[|\uff5c]>|[/\"]>|\[[/A-Z_]+\]|\}[\s\])]*|"
    r"(?:[\"'\d\]]|True|False|None)[\s,]*\)[\s\])]*)[.;]?\Z"
)
"""A closing tag, an end token, or the last bracket of JSON or Python arguments, at the end of the text."""

_CALL_CLOSER = compile_lazily(r"</[\w:]*(?:tool|function|invoke)|[})]")
_EXPLANATION = compile_lazily(
    r"(?i)\b(?:example|e\.g|such as|like(?! to)|syntax|(?:the|this|its) (?:\w+ )?(?:format|form|text)|"
    r"would be|contains|says|emits?|quoted?)\b"
)
_INTENT = compile_lazily(r"(?i)\b(?:I['\u2019]ll|I will|I need to|I['\u2019]m going to|let me|let['\u2019]s)\b")
_DEMONSTRATION = compile_lazily(r"(?i)\b(?:show|illustrate|demonstrate|explain|quote|an example)\b")
_CONTEXT_LENGTH = 200


def contains_text_tool_call(text: str, tool_names: Sequence[str]) -> bool:
    """Return whether `text` attempts a tool call, as opposed to quoting or explaining the syntax of one.

    A call at the end of `text`, outside code fences and inline code, is always an attempt. Anywhere else, the sentence
    before the call decides. `tool_names` are the tools that the model was offered.
    """
    if not tool_names or not re.search(r"[<{\[]|\(\w+=", text):
        return False
    tool = f"(?:{'|'.join(map(re.escape, tool_names))})"
    call = re.compile("|".join([*_MARKUP, *(syntax.replace("TOOL", tool) for syntax in _GENERIC_SYNTAX)]))
    text = text.strip()
    prose = _INLINE_CODE.sub("(quotation)", _CODE_BLOCK.sub("(code)", text))
    return (
        _ends_with_call(text, prose, call)
        or _ends_with_fenced_call(text, call)
        or _contains_unexplained_call(_QUOTED_LINE.sub("(quotation)", prose), call)
    )


def _ends_with_call(text: str, prose: str, call: re.Pattern[str]) -> bool:
    """The end is looked for in `text`, since a fence inside the call's arguments removes it from `prose`."""
    matches = list(call.finditer(prose))
    if not matches:
        return False
    if _CALL_END.search(text[-_CONTEXT_LENGTH:]):
        return True
    before, last_call = prose[: matches[-1].start()], prose[matches[-1].start() :]
    is_unterminated = not _CALL_CLOSER.search(last_call)
    return is_unterminated and before.rstrip(" \t>")[-1:] in "\n.:!"


def _ends_with_fenced_call(text: str, call: re.Pattern[str]) -> bool:
    for block in _CODE_BLOCK.finditer(text):
        if block.end() == len(text) and call.match(block[2].lstrip()):
            introduction = _get_introduction(text, block.start())
            return not introduction or bool(_INTENT.search(introduction) and not _is_explanation(introduction))
    return False


def _contains_unexplained_call(prose: str, call: re.Pattern[str]) -> bool:
    index = 0
    while match := call.search(prose, index):
        if _is_explanation(_get_introduction(prose, match.start())):
            separator = "\n\n"  # the example may span several lines
        elif prose[: match.start()].rstrip(" ")[-1:] in "\n.:!":
            return True
        else:
            separator = "\n"  # the rest of this line continues the sentence
        index = prose.find(separator, match.end()) + 1 or len(prose)
    return False


def _is_explanation(sentence: str) -> bool:
    """Return whether `sentence` presents the call that follows it as an example."""
    if _INTENT.search(sentence):
        return bool(_DEMONSTRATION.search(sentence))
    return not sentence.endswith((".", "!")) and bool(_EXPLANATION.search(sentence))


def _get_introduction(text: str, index: int) -> str:
    """Return the last sentence of `text` before `index`."""
    return re.split(r"\n|(?<=[.!?]) (?=[A-Z])", text[:index].rstrip()[-_CONTEXT_LENGTH:])[-1]
