"""Parses one shell word: its quotes, its expansions and, where static, its value."""

import re
from collections.abc import Callable

from harness_tui.core.safety.shell.scanner import WORD_END_PATTERN, CommandGroup, ShellScanner, UnsupportedSyntaxError
from harness_tui.core.safety.shell.script import ShellWord

_UNQUOTED_TEXT_PATTERN = r"""[^ \t\n;&|<>()'"`$\\]+"""
_LITERAL_DOLLAR_PATTERN = r"\$(?=[ \t\n/|);:.=+%^&<>\]]|\\[^\n]|\Z)"
_PARAMETER = r"(?:[A-Za-z_]\w*|\d+|[@*?!$#-])"
_OPERAND = r"""(?:[^'"`\\${}<>\n]|\\[^\n'"]|'[\w ./:,-]*'|"(?:[\w ./:,-]|\$\w)*")+"""
_SUBSCRIPT_COMMAND_PATTERN = re.compile(r"[\w)}`]\[[^\]]{0,200}(`|\$\()")  # the name may end in an expansion
_MIXED_CASE_RANGE_PATTERN = re.compile(r"[A-Z]\.\.[a-z]|[a-z]\.\.[A-Z]")  # between them lie a backslash and a backtick
_ARITHMETIC_REASON = "its arithmetic can run what a variable holds"


class WordParser:
    def __init__(
        self,
        scanner: ShellScanner,
        parent_group: CommandGroup,
        parse_commands: Callable[[ShellScanner, CommandGroup, bool], None],
    ) -> None:
        """`parse_commands` parses a substitution into a group: up to `)` if its flag is set, else to the end."""
        self._scanner = scanner
        self._parent_group = parent_group
        self._parse_commands = parse_commands
        self._script = scanner.parse_state.script

    def parse_word(self, may_be_empty: bool = False, unquoted_pattern: str = _UNQUOTED_TEXT_PATTERN) -> ShellWord:
        scanner, start = self._scanner, self._scanner.position
        text, unquoted_text, is_dynamic, may_split = (
            "",
            "",
            False,
            False,
        )  # in `bare`, each quoted piece is an underscore
        while True:
            position = scanner.position
            if match := scanner.accept_pattern(unquoted_pattern) or scanner.accept_pattern(_LITERAL_DOLLAR_PATTERN):
                text, unquoted_text = text + match[0], unquoted_text + match[0]
                continue
            if scanner.is_at_pattern(WORD_END_PATTERN):
                break
            unquoted_text += "_"
            if match := scanner.accept_pattern(r"'([^']*)'") or scanner.accept_pattern(r"\\([^\n])"):
                text += match[1]
            elif scanner.accept_pattern('"'):
                value, expands = self.parse_quoted_text('"')
                scanner.expect_pattern('"')
                text = text + value
                is_dynamic = is_dynamic or expands
                may_split = may_split or (expands and "@" in value)
            else:
                if scanner.accept_bash_pattern(r"[<>]\("):
                    self._parse_substitution(scanner, True)
                elif not scanner.accept_bash_pattern(r"\$'(?:[^'\\]|\\[^c])*'"):
                    self._parse_expansion()
                    may_split = True
                text, is_dynamic = text + scanner.text[position : scanner.position], True
        if scanner.position == start and not may_be_empty:
            scanner.raise_syntax_error()
        return self._classify_word(text, scanner.text[start : scanner.position], unquoted_text, is_dynamic, may_split)

    def parse_quoted_text(self, closing_quote: str) -> tuple[str, bool]:
        """Return the text up to `closing_quote`, or to the end if that is empty, and whether it has expansions."""
        scanner, segments, expands = self._scanner, [], False
        while not scanner.is_at_pattern(closing_quote or r"\Z"):
            position = scanner.position
            if match := scanner.accept_pattern(
                rf"""(?:[^{closing_quote}`$\\]+|\\.|{_LITERAL_DOLLAR_PATTERN}|\$(?=["',}}]))+"""
            ):
                segments.append(re.sub(rf"\\([{closing_quote}`$\\])|\\\n", r"\1", match[0]))
            else:
                self._parse_expansion()
                segments.append(scanner.text[position : scanner.position])
                expands = True
        return "".join(segments), expands

    def parse_arithmetic(self) -> None:
        """Parse what follows `((`. bash runs it as commands if its parentheses, even quoted ones, are unbalanced."""
        scanner, start, depth = self._scanner, self._scanner.position, 0
        self._script.mark_altered(_ARITHMETIC_REASON)
        self._script.has_arithmetic = True
        while depth or not scanner.accept_pattern(r"\)\)"):
            if match := scanner.accept_pattern(r"[()]" if depth else r"\("):
                depth += 1 if match[0] == "(" else -1
            elif not scanner.accept_pattern(r"(?:\d#|[\w \t+*/%<>=!&|^~?:;,.-]|\[\w+\])+"):
                position = scanner.position
                self._parse_expansion()
                if re.search(r"[\n\\]|(?<![{$])#|\bcase\b", scanner.text[position : scanner.position]):
                    raise UnsupportedSyntaxError("its arithmetic holds a command that cannot be checked")
        if scanner.text.count("(", start, scanner.position) + 2 != scanner.text.count(")", start, scanner.position):
            scanner.raise_syntax_error()

    def _parse_expansion(self) -> None:
        scanner = self._scanner
        with scanner.parse_state.enter_nested_level():
            if scanner.accept_pattern(r"\$\(\("):
                self.parse_arithmetic()
            elif scanner.accept_pattern(r"\$\((?!\\)"):
                self._parse_substitution(scanner, True)
            elif match := scanner.accept_pattern(r'`((?:[^`\\]|\\[^`\\$"\n])*)`'):
                self._parse_substitution(ShellScanner(match[1], scanner.parse_state, scanner.is_bash), False)
            elif scanner.accept_pattern(r"\$\{"):
                self._parse_parameter()
            else:
                scanner.expect_pattern(r"\$(?:[A-Za-z_]\w*|[\d@*?!#-]|\$(?![({\['\\]))")

    def _parse_parameter(self) -> None:
        scanner = self._scanner
        if scanner.accept_pattern(rf"#?{_PARAMETER}\}}|[#!]?[A-Za-z_]\w*\[[@*]\]\}}"):
            return
        if scanner.expect_pattern(r"[A-Za-z_]\w*(\[(?:\$?\w+|[@*]|-\d+)\])?|\d+|[@*]")[1]:
            self._script.mark_altered(_ARITHMETIC_REASON)
        operator = scanner.expect_pattern(r":?[-+?=]|[#%/^,:]|(?=\})")[0]
        if operator in ("=", ":=", ":"):
            self._script.mark_altered("an expansion in it can assign or run something")
        while not scanner.accept_pattern(r"\}"):
            if not scanner.accept_pattern(_OPERAND):
                self._parse_expansion()

    def _parse_substitution(self, scanner: ShellScanner, in_substitution: bool) -> None:
        self._parent_group.nodes.append(group := CommandGroup("subshell"))
        self._parse_commands(scanner, group, in_substitution)

    def _classify_word(
        self, text: str, source: str, unquoted_text: str, is_dynamic: bool, may_split: bool
    ) -> ShellWord:
        braced = unquoted_text.partition("{")[2].rpartition("}")[0]
        if _MIXED_CASE_RANGE_PATTERN.search(braced):
            raise UnsupportedSyntaxError("a range in its braces makes characters that the shell reads again")
        if _SUBSCRIPT_COMMAND_PATTERN.search(text):
            self._script.mark_opaque("it holds a substitution that arithmetic would run")
        if may_split or "," in braced or ".." in braced:
            return ShellWord(text, source, "multiword")
        if (
            is_dynamic
            or (unquoted_text.startswith("~") and unquoted_text.partition("/")[0] != "~")
            or re.match(r"\w+\+?=(.*:)?~", unquoted_text)
        ):
            return ShellWord(text, source, "unknown")
        return ShellWord(
            text,
            source,
            "glob"
            if "*" in unquoted_text or "?" in unquoted_text or ("[" in unquoted_text and "]" in unquoted_text)
            else "plain",
        )
