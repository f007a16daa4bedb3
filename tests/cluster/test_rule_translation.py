"""A rule covers the same files in a worker's mirror as in the user's checkout."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from harness_tui.core.cluster.messages import ProjectSpec
from harness_tui.core.cluster.worker.configuration import RuleTranslator
from harness_tui.core.safety.permissions.path_rules import compile_pattern
from harness_tui.core.safety.permissions.rules import parse_rule
from harness_tui.core.settings.paths import Paths
from harness_tui.core.settings.restrictions import Restrictions
from harness_tui.core.settings.schema import Settings

HOME, ROOT = Path("/users/ada"), Path("/users/ada/code/shop")
WORKER_HOME, MIRROR = Path("/machines/builder"), Path("/data/[1]/tree/shop")
FILES = ("vault/a.txt", "src/vault/a.txt", "src/a.py", "src/id.key", "README.md")


def create_paths(workspace, home):
    return Paths(workspace, home, home / "config", home / "state", home / "state/project")


@pytest.mark.parametrize("verdict", ["deny", "allow"])
@pytest.mark.parametrize(
    "pattern",
    [
        *("vault/**", "./vault/**", "/vault/**", "*.key", "../shop/vault/**", "../**/*.key", "~/other/**"),
        *("~/code/shop/vault/**", "~/code/*/vault/**", "~/**/*.key", "~/code/**", "~/code", "~/code/shop"),
        *("//users/ada/code/shop/vault/**", "/users/ada/code/shop/vault/**", "//**/vault/**", "//users/bob/**"),
    ],
)
def test_a_translated_rule_matches_the_same_files(pattern, verdict):
    rule = replace(parse_rule(f"Read({pattern})", verdict, "test", ROOT), base_directories=(ROOT,))
    project = ProjectSpec("key", ROOT, "", HOME, "sha1", "", Settings(), Restrictions(), {}, frozenset())
    worker_paths = create_paths(MIRROR, WORKER_HOME)
    translated = [compile_pattern(each, worker_paths) for each in RuleTranslator(project, MIRROR).translate_rule(rule)]
    original = compile_pattern(rule, create_paths(ROOT, HOME))
    expected = [name for name in FILES if original.matches(f"{ROOT}/{name}")]
    assert [name for name in FILES if any(each.matches(f"{MIRROR}/{name}") for each in translated)] == expected
