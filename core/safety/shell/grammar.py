"""Parses the supported subset of bash's grammar. Other syntax raises `UnsupportedSyntaxError`."""

import re

from harness_tui.core.safety.shell.heredocs import PendingHeredoc, read_delimiter, read_heredoc_body
from harness_tui.core.safety.shell.scanner import (
    WORD_END_PATTERN,
    CommandGroup,
    Heredoc,
    ShellScanner,
    SimpleCommand,
    UnsupportedSyntaxError,
)
from harness_tui.core.safety.shell.variables import DECLARATION_BUILTINS, record_assignment
from harness_tui.core.safety.shell.words import WordParser

_IDENTIFIER_PATTERN = r"[A-Za-z_]\w*"
_AFTER_KEYWORD = r"(?=[ \t\n;&|)]|[<>](?!\()|\Z)"
_LIST_END = rf"\Z|\)|;[;&]|(?:then|elif|else|fi|do|done|esac|\}}){_AFTER_KEYWORD}"
_COMMAND_END = r"\Z|[\n;|)#]|&(?!>)"
_COMPOUND_START_PATTERN = rf"\(|(?:\{{|if|for|while|until|case|\[\[){_AFTER_KEYWORD}"
_REDIRECT = r"(\d?)(?>(<<<|<<-|<<|<>|<&|>>|>&|>\||<|>))(?!\()"
_REGEX_OPERAND_PATTERN = r"""(?:[^ \t\n;&<>()'"`$\\]|\((?:[^ \t\n;&<>()'"`$\\]|\\[.\w])*\))+"""


def parse_commands(scanner: ShellScanner, parent_group: CommandGroup, in_substitution: bool = False) -> None:
    """Parse commands into `parent_group`, which keeps those that precede unsupported syntax."""
    _CommandParser(scanner, in_substitution).parse_script(parent_group)


class _CommandParser:
    def __init__(self, scanner: ShellScanner, in_substitution: bool) -> None:
        self._scanner = scanner
        self._in_substitution = in_substitution
        self._script = scanner.parse_state.script
        self._pending_heredocs: list[PendingHeredoc] = []
        self._statement_count = self._heredoc_count = 0

    def parse_script(self, parent_group: CommandGroup) -> None:
        self._parse_list(parent_group)
        self._scanner.expect_pattern(r"\)" if self._in_substitution else r"\Z")
        if self._pending_heredocs:
            raise UnsupportedSyntaxError("its here-document has no lines")
        if (
            self._in_substitution and self._heredoc_count and self._statement_count > 1
        ):  # bash 5.2 then loses a `;` between two
            raise UnsupportedSyntaxError("a substitution in it holds both a here-document and other commands")

    def _create_word_parser(self, parent_group: CommandGroup) -> WordParser:
        return WordParser(self._scanner, parent_group, self._parse_substitution)

    def _parse_substitution(self, scanner: ShellScanner, parent_group: CommandGroup, in_substitution: bool) -> None:
        start = scanner.position
        parse_commands(scanner, parent_group, in_substitution)
        if self._pending_heredocs and "\n" in scanner.text[start : scanner.position]:
            raise UnsupportedSyntaxError("the start of its here-document is unclear")

    def _accept_keyword(self, *names: str) -> str:
        match = self._scanner.accept_pattern(rf"(?:{'|'.join(map(re.escape, names))}){_AFTER_KEYWORD}")
        self._scanner.skip_blanks()
        return match[0] if match else ""

    def _expect_keyword(self, *names: str) -> str:
        return self._accept_keyword(*names) or self._scanner.raise_syntax_error()

    def _skip_newlines(self) -> bool:
        """Skip blanks, comments and newlines, reading pending here-documents. Return whether a line ended."""
        scanner, saw_newline = self._scanner, False
        while True:
            scanner.skip_blanks()
            scanner.accept_pattern(r"#[^\n]*+(?<!\\)" if self._in_substitution else r"#[^\n]*")
            if not scanner.accept_pattern(r"\n"):
                return saw_newline
            saw_newline = True
            heredocs = self._pending_heredocs
            self._pending_heredocs = []
            for each in heredocs:
                body = each.heredoc.text = read_heredoc_body(scanner, each, self._in_substitution)
                if not each.is_quoted:
                    text, expands = WordParser(
                        ShellScanner(body, scanner.parse_state, scanner.is_bash), each.parent_group, parse_commands
                    ).parse_quoted_text("")
                    each.heredoc.text = None if expands else text

    def _parse_list(self, parent_group: CommandGroup) -> None:
        scanner = self._scanner
        with scanner.parse_state.enter_nested_level():
            self._skip_newlines()
            while not scanner.is_at_pattern(_LIST_END):
                self._statement_count += 1
                self._parse_and_or_list(parent_group)
                separated = scanner.accept_pattern(r";(?![;&])|&(?!>)")
                if not (self._skip_newlines() or separated):
                    return

    def _parse_and_or_list(self, parent_group: CommandGroup) -> None:
        """Parse an and-or list. What follows `a

        b &&` may run without `b`, so `b` is not part of its chain.
        """
        parent_group.nodes.append(chain := CommandGroup("chain"))
        self._parse_pipeline(chain)
        while operator := self._scanner.accept_pattern(r"&&|\|\|"):
            self._skip_newlines()
            if operator[0] == "||":
                parent_group.nodes += [other := CommandGroup("sequence"), chain := CommandGroup("chain")]
            self._parse_pipeline(other if operator[0] == "||" else chain)

    def _parse_pipeline(self, parent_group: CommandGroup) -> None:
        scanner = self._scanner
        scanner.accept_bash_pattern(rf"time +(?={_COMPOUND_START_PATTERN})")
        negated = self._accept_keyword("!")
        parent_group.nodes.append(group := CommandGroup("sequence"))
        self._parse_command(group)
        piped = False
        while scanner.accept_bash_pattern(r"\|&") or scanner.accept_pattern(r"\|(?!\|)"):
            self._skip_newlines()
            self._parse_command(group)
            piped = True
        if not (piped or negated):
            group.kind = "chain"

    def _parse_command(self, parent_group: CommandGroup) -> None:
        scanner = self._scanner
        if function := scanner.accept_bash_pattern(r"function +[\w-]+(?: *\(\)|(?= ))") or scanner.accept_pattern(
            r"[\w-]+ *\(\)"
        ):
            self._script.mark_altered("it defines a function")
            self._skip_newlines()
        if scanner.is_at_pattern(_COMPOUND_START_PATTERN):
            parent_group.nodes += [
                before := CommandGroup("sequence"),
                body := CommandGroup("loop" if function else "sequence"),
            ]
            self._parse_compound_command(body)
            scanner.skip_blanks()
            command = SimpleCommand()
            while self._parse_redirect(command, before):
                scanner.skip_blanks()
            before.nodes.append(command)
            if scanner.is_at_pattern("#") and scanner.text[scanner.position - 1] not in " \t":
                scanner.raise_syntax_error()
        elif function or scanner.is_at_pattern(_COMMAND_END):
            scanner.raise_syntax_error()
        else:
            self._parse_simple_command(parent_group)

    def _parse_simple_command(self, parent_group: CommandGroup) -> None:
        scanner, command = self._scanner, SimpleCommand()
        names = command.assigned_names
        while not scanner.is_at_pattern(_COMMAND_END):
            start = scanner.position
            is_declaration = bool(command.words) and command.words[0].source in DECLARATION_BUILTINS
            if self._parse_redirect(command, parent_group):
                pass
            elif (is_declaration or not command.words) and (
                match := scanner.accept_bash_pattern(rf"({_IDENTIFIER_PATTERN})\+?=\(")
            ):
                names.append(match[1])
                self._parse_array(parent_group, match[1])
            elif not command.words and (
                match := scanner.accept_bash_pattern(rf"({_IDENTIFIER_PATTERN})\+=")
                or scanner.accept_pattern(rf"({_IDENTIFIER_PATTERN})=")
            ):
                names.append(match[1])
                self._script.add_value(match[1], self._create_word_parser(parent_group).parse_word(may_be_empty=True))
            else:
                command.words.append(word := self._create_word_parser(parent_group).parse_word())
                if scanner.is_at_pattern("[<>]") and re.fullmatch(r"\d+|\{.*\}", word.source, re.DOTALL):
                    scanner.position = start
                    scanner.raise_syntax_error()  # it names a descriptor
            scanner.skip_blanks()
        for name in names:
            record_assignment(self._script, name, is_exported=bool(command.words))
        parent_group.nodes.append(command)

    def _parse_array(self, parent_group: CommandGroup, name: str) -> None:
        scanner = self._scanner
        while not scanner.accept_pattern(rf"[ \t\n]*\){WORD_END_PATTERN}"):
            scanner.accept_pattern(r"[ \t]+" if self._pending_heredocs else r"[ \t\n]+")
            if scanner.is_at_pattern(r"[#\[]|\w+\["):
                scanner.raise_syntax_error()
            self._script.add_value(name, self._create_word_parser(parent_group).parse_word())

    def _parse_redirect(self, command: SimpleCommand, parent_group: CommandGroup) -> bool:
        scanner = self._scanner
        if not (match := scanner.accept_bash_pattern(r"()(&>>?|<<<)") or scanner.accept_pattern(_REDIRECT)):
            return False
        descriptor, operator, heredoc = match[1], match[2], Heredoc()
        if descriptor == "0" or (not descriptor and operator[0] == "<"):
            command.stdin = heredoc
        scanner.skip_blanks()
        if scanner.is_at_pattern(r"#|\d+[<>]|\{") and not operator.endswith("&"):
            scanner.raise_syntax_error()
        if operator in ("<<", "<<-"):
            parent_group.nodes.append(group := CommandGroup("subshell"))
            self._heredoc_count += 1
            self._pending_heredocs.append(PendingHeredoc(*read_delimiter(scanner), operator == "<<-", heredoc, group))
        elif operator.endswith("&"):  # bash would expand any other word twice
            if not scanner.accept_pattern(rf"(?:\d+-?|-){WORD_END_PATTERN}"):
                if not scanner.is_at_pattern(rf"[\w./][\w./-]*{WORD_END_PATTERN}"):
                    scanner.raise_syntax_error()
                command.redirect_targets.append((self._create_word_parser(parent_group).parse_word(), True))
        elif (word := self._create_word_parser(parent_group).parse_word()) and operator == "<<<":
            heredoc.text = word.text if word.kind == "plain" else None
        elif not re.fullmatch(r"[<>]\([^()]*\)", word.source):
            command.redirect_targets.append((word, ">" in operator))
        return True

    def _parse_compound_command(self, parent_group: CommandGroup) -> None:
        scanner = self._scanner
        if scanner.accept_bash_pattern(r"\(\("):
            self._create_word_parser(parent_group).parse_arithmetic()
        elif scanner.accept_pattern(r"\((?!\\\n)"):
            parent_group.nodes.append(group := CommandGroup("subshell"))
            self._parse_list(group)
            scanner.expect_pattern(r"\)")
        elif scanner.accept_bash_pattern(r"\[\["):
            self._parse_conditional(parent_group)
        elif (keyword := self._expect_keyword("{", "if", "case", "for", "while", "until")) == "{":
            self._parse_list(parent_group)
            self._expect_keyword("}")
        elif keyword == "if":
            while keyword != "fi":
                self._parse_list(parent_group)
                keyword = self._expect_keyword(
                    *{"then": ("elif", "else", "fi"), "else": ("fi",)}.get(keyword, ("then",))
                )
        elif keyword == "case":
            self._parse_case(parent_group)
        else:
            parent_group.nodes.append(loop := CommandGroup("loop"))
            (self._parse_for_header if keyword == "for" else self._parse_list)(loop)
            self._expect_keyword("do")
            self._parse_list(loop)
            self._expect_keyword("done")

    def _parse_for_header(self, parent_group: CommandGroup) -> None:
        scanner = self._scanner
        if scanner.accept_bash_pattern(r"\(\("):
            self._create_word_parser(parent_group).parse_arithmetic()
        else:
            name = scanner.expect_pattern(rf"{_IDENTIFIER_PATTERN}{WORD_END_PATTERN}")[0]
            record_assignment(self._script, name, is_exported=False)
            scanner.skip_blanks()
            has_word_list = self._accept_keyword("in")
            while has_word_list and not scanner.is_at_pattern(_COMMAND_END):
                self._script.add_value(name, self._create_word_parser(parent_group).parse_word())
                scanner.skip_blanks()
        scanner.accept_pattern(r" *;")
        self._skip_newlines()

    def _parse_case(self, parent_group: CommandGroup) -> None:
        scanner = self._scanner
        self._parse_case_word(parent_group)
        self._skip_newlines()
        self._expect_keyword("in")
        self._skip_newlines()
        while not self._accept_keyword("esac"):
            scanner.accept_pattern(r"\(")
            self._parse_case_word(parent_group)
            while scanner.accept_pattern(r"\|"):
                self._parse_case_word(parent_group)
            scanner.expect_pattern(r"\)")
            self._parse_list(parent_group)
            if not (scanner.accept_bash_pattern(r";;?&") or scanner.accept_pattern(";;")):
                self._expect_keyword("esac")
                return
            self._skip_newlines()

    def _parse_case_word(self, parent_group: CommandGroup) -> None:
        self._scanner.skip_blanks()
        if self._scanner.is_at_pattern(r"#|esac\b|\w+\["):
            self._scanner.raise_syntax_error()
        self._create_word_parser(parent_group).parse_word()
        self._scanner.skip_blanks()

    def _parse_conditional(self, parent_group: CommandGroup) -> None:
        scanner, before = self._scanner, ""
        scanner.skip_blanks()
        while not self._accept_keyword("]]"):
            if scanner.is_at_pattern("#"):
                scanner.raise_syntax_error()
            if before == "=~":
                before = (
                    self._create_word_parser(parent_group).parse_word(unquoted_pattern=_REGEX_OPERAND_PATTERN).source
                )
            elif not scanner.accept_pattern(r"(?:&&|\|\||[()<>])(?=[ \t])"):
                before = self._create_word_parser(parent_group).parse_word().source
            if re.fullmatch(r"-(v|R|eq|ne|lt|le|gt|ge)", before):
                self._script.mark_altered("its test can run what a variable holds")
            scanner.skip_blanks()
