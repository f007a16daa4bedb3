"""Only store modules hold SQL. import-linter sees imports of `sqlite3`, but not statements passed to a `Store`."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
STORE_MODULE_PATTERN = re.compile(r"core/store/.+|core/.+/(\w+_)?store\.py")
SQL_PATTERN = re.compile(
    r"\s*(SELECT\b|(INSERT|REPLACE)( OR \w+)? INTO\b|UPDATE\b.*\bSET\b|DELETE FROM\b|PRAGMA\b|WITH\b.*\bAS\b"
    r"|(CREATE|ALTER|DROP)( \w+)? (TABLE|INDEX|VIEW|TRIGGER)\b)",
    re.DOTALL,
)
QUERY_CALL_PATTERN = re.compile(r".*\.(fetch_rows|fetch_value|executemany|executescript)|.*store\.(execute|insert)")


def list_sql_lines(source):
    """Return the numbers of the lines in `source` that hold a SQL statement or run one."""
    if not re.search(r"SELECT|INTO|UPDATE|DELETE|PRAGMA|CREATE|ALTER|DROP|fetch_|execute|insert\(", source):
        return []  # parsing every module would take seconds
    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if (isinstance(node, ast.Constant) and isinstance(node.value, str) and SQL_PATTERN.match(node.value))
        or (isinstance(node, ast.Call) and QUERY_CALL_PATTERN.fullmatch(ast.unparse(node.func)))
    ]


def test_only_store_modules_hold_sql():
    paths = [path for name in ("core", "tui", "src") for path in (ROOT / name).rglob("*.py")]
    assert ROOT / "core/engine.py" in paths
    violations = [
        f"{name}:{line}"
        for path in paths
        if not STORE_MODULE_PATTERN.fullmatch(name := path.relative_to(ROOT).as_posix())
        for line in list_sql_lines(path.read_text(encoding="utf-8"))
    ]
    assert violations == []


@pytest.mark.parametrize(
    "source",
    [
        'sql = "SELECT id FROM tasks"',
        'sql = f"DELETE FROM {table}"',
        'sql = "\\n UPDATE tasks\\n SET owner = ?"',
        'sql = "INSERT OR REPLACE INTO usage VALUES (?)"',
        "self._session.store.execute(statement)",
        'database.fetch_value("select 1")',
    ],
)
def test_sql_is_detected(source):
    assert list_sql_lines(source) == [1]
