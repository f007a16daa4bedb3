import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.agent.compaction.outline import Outline
from harness_tui.core.models.messages import ToolCall, ToolResult


def format_outline(text, name="read_file", max_chars=5000, **arguments):
    outline = Outline()
    outline.add_call(ToolCall("c", name, arguments or {"path": "./a"}), ToolResult("c", name, text))
    return outline.format_lines(max_chars)


@pytest.mark.parametrize(
    "line",
    [
        "    async def target(self):",
        "class target(Base):",
        "target: Final = 3",
        "    target: int = 3",
        "export default async function target() {",
        "export const target = 3;",
        "  const target = async (a: string): Promise<void> => {",
        "\tprivate async target(): Promise<void> {",
        "\ttarget(a: string): void {",
        "\ttarget?: string;",
        "func (s *Server) target(w io.Writer) error {",
        "pub(crate) async fn target() -> u8 {",
        "    public static List<String> target(int a) {",
        "static char *target(void) {",
        "#define target 3",
        "  def self.target",
        "CREATE TABLE IF NOT EXISTS target (",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_definition_is_listed_with_its_line_number(line, newline):
    assert format_outline(f"41\t{newline}42\t{line}{newline}") == ["defined in a: target:42"]


@pytest.mark.parametrize("line", ["    local = 3", "  if (ready) {", "type the name of a file", "x" * 500 + " = 3"])
def test_other_lines_are_omitted(line):
    assert format_outline(f"1\t{line}") == []


def test_imports_and_calls_are_listed_unless_they_are_defined():
    text = "1\tfrom b import load, Store as Db\n2\tdef save_rows():\n3\t    db.open_cursor(save_rows(), len(a))"
    assert format_outline(text) == ["defined in a: save_rows:2", "used in a: load Db open_cursor"]


def test_search_results_are_attributed_to_their_files():
    assert format_outline("src/b.py:7:def load(self.path):", "grep", pattern="load") == [
        "defined in src/b.py: load:7",
        "files in src/: b.py",
    ]
    assert format_outline("-rw-r--r-- 1 a.test.ts\nhttps://a.b/c.d", "bash", command="ls") == [
        "files in `bash ls`: a.test.ts"
    ]


def test_a_path_is_listed_whole_or_not_at_all():
    text = "app/(shop)/[id]/cart/route.ts\n[docs/a.md]\n${HOME}/b/c.py\nsrc/**/d/e.py"
    assert format_outline(text, "glob", pattern="*") == [
        "files in app/(shop)/[id]/cart/: route.ts",
        "files in docs/: a.md",
    ]


def test_written_text_is_outlined():
    assert format_outline("Wrote.", "write_file", path="a", content="\nclass Db:") == ["defined in a: Db:2"]
    assert format_outline("Edited.", "edit_file", path="a", new_text="class Db:") == ["defined in a: Db"]


@given(
    st.lists(st.sampled_from(["def ab", "cd_e", "(", ")", ": ", "\n", "7\t", "x/y.py", " ", "é"])), st.integers(0, 99)
)
def test_an_outline_fits_its_limit_and_survives_parsing(fragments, max_chars):
    lines = format_outline("".join(fragments), "bash", max_chars, command="echo a: b")
    assert len("\n".join(lines)) <= max_chars
    parsed = Outline()
    parsed.add_formatted("\n".join(lines))
    assert parsed.format_lines(5000) == lines
