"""Finds the protected files among a task's changes, and builds its tree with their earlier versions."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.trees import SYMLINK_MODE, read_blob, write_version
from harness_tui.core.host.worktrees import TreeChange
from harness_tui.core.merge.partial_tree import replace_versions
from harness_tui.core.merge.review import mixed_files
from harness_tui.core.merge.review.protected_paths import ProtectedPaths, is_configuration_path, is_test_path
from harness_tui.core.settings.config import Config

_CHECK_SCRIPT_PATTERN = re.compile(r"(?i)(^|[._-]|run)(checks?|tests?|verify|validate|ci|lint)([._-]|$)")
_SUITE_CONTROL_PATTERNS = {
    "_test.go": rb"\bfunc TestMain\(|\bos\.Exit\(",
    "/__init__.py": rb"(?m)^[ \t]*(raise|def|pytest|collect_ignore|__test__)|\bexit\(",
    ".py": rb"\b(os\._exit|pytest\.exit)\(|(?m:^pytest_plugins\b)",
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx"), rb"\.only\(|\bf(it|describe)\(|\bprocess\.exit\("),
    ".rb": rb"\bf(it|describe|context)\b|:focus\b|\bfocus: |RSpec\.configure",
}
"""By the end of its path: what lets a new test file keep the other tests from running."""
_PLACEHOLDER_TEST = b"def test_placeholder():\n    pass\n"
_TEST_SELECTOR_PATTERN = re.compile(r"::| -k\b")


@dataclass
class EarlierTests:
    base_tree: str
    tree: str
    versions: dict[str, str] = field(default_factory=dict)  # by path; an empty version removes the file
    added_test_paths: list[str] = field(default_factory=list)
    has_changed_file: bool = False  # otherwise, the protected files are all new

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(self.versions)


class EarlierTestsFinder:
    def __init__(self, config: Config, git: Git, prefix: str) -> None:
        self._git = git
        self._paths = ProtectedPaths(config, prefix)

    async def find_earlier_tests(
        self, base_tree: str, tree: str, changes: Sequence[TreeChange], commands: Sequence[str]
    ) -> EarlierTests:
        """Return what to restore in `tree`, which is `base_tree` with `changes`, to run `commands` on the old tests."""
        tests = EarlierTests(base_tree, tree)
        context = mixed_files.ChangeContext(
            " ".join(commands), frozenset(PurePosixPath(each.path).stem for each in changes if not each.old_version)
        )
        for change in changes:
            version = await self._find_earlier_version(change, context)
            if version != change.new_version:
                tests.versions[change.path] = version
                tests.has_changed_file |= bool(change.old_version)
            elif not change.old_version and self._paths.is_protected(change.path):
                tests.added_test_paths.append(change.path)
        return tests

    async def has_tests_to_protect(self, tests: EarlierTests, workspace_tree: str) -> bool:
        """Return False if the task only adds protected files, and they are the project's first tests."""
        adds_tests = tests.added_test_paths or any(
            is_test_path(x) and not is_configuration_path(x) for x in tests.paths
        )
        if tests.has_changed_file or not adds_tests:
            return True
        paths = await self._git.read_fields("ls-tree", "-r", "-z", "--name-only", "--full-tree", workspace_tree)
        return await asyncio.to_thread(any, map(self._paths.is_protected, paths))

    async def build_trees(self, tests: EarlierTests) -> list[str]:
        """Return the trees to check. A pass on either shows that the earlier tests hold.

        The second lacks the new tests, which may need the new fixtures or repeat the names of a renamed file.
        """
        variants = [tests.versions]
        if tests.added_test_paths:
            variants.append(tests.versions | dict.fromkeys(tests.added_test_paths, ""))
        return [await replace_versions(self._git, tests.tree, versions) for versions in variants]

    async def _find_earlier_version(self, change: TreeChange, context: mixed_files.ChangeContext) -> str:
        """Return the version that the earlier tests need, which is the new one unless the file is protected."""
        path = change.path
        if self._paths.is_protected(path):
            if not change.old_version:
                return "" if is_configuration_path(path) else await self._neutralize_new_test(change, context)
            return change.new_version if await self._adds_selected_tests(change, context) else change.old_version
        if self._paths.is_exempt(path):
            return change.new_version
        name = PurePosixPath(path).name
        if _CHECK_SCRIPT_PATTERN.search(name) and re.search(
            rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", context.command
        ):
            return change.old_version or change.new_version
        if (restore_tests := mixed_files.find_restorer(name)) is None or (
            name.endswith(".rs") and not change.old_version
        ):
            return change.new_version
        old, new = await self._read_texts(change)
        if change.new_version.startswith(SYMLINK_MODE):
            return change.old_version
        if (text := await asyncio.to_thread(restore_tests, old, new, context)) == new:
            return change.new_version
        if text == old or not change.new_version:
            return change.old_version
        return await write_version(self._git, change.new_version, text.encode(errors="surrogateescape"))

    async def _neutralize_new_test(self, change: TreeChange, context: mixed_files.ChangeContext) -> str:
        """Return a version of the new file of `change` that cannot affect other tests, which may be its own."""
        path, command = change.path, context.command
        patterns = [pattern for suffix, pattern in _SUITE_CONTROL_PATTERNS.items() if path.endswith(suffix)]
        if not patterns or not is_test_path(path):
            return change.new_version
        content = await self._read_content(change.new_version)
        if any(re.search(pattern, content) for pattern in patterns):
            return ""
        from harness_tui.core.merge.review.module_patches import patches_modules

        if not await asyncio.to_thread(patches_modules, path, content.decode("utf-8-sig", "replace")):
            return change.new_version
        if (stem := PurePosixPath(path).stem) not in command:
            return ""
        other_words = (word for word in command.split() if stem not in word)
        names_other_tests = any(is_test_path(word) or word.strip("./") == "tests" for word in other_words)
        if path.endswith(".py") and names_other_tests and not _TEST_SELECTOR_PATTERN.search(command):
            return await write_version(self._git, change.new_version, _PLACEHOLDER_TEST)  # the command needs the file
        return change.new_version

    async def _adds_selected_tests(self, change: TreeChange, context: mixed_files.ChangeContext) -> bool:
        """Return whether a Python file only gains tests that the check names, so its earlier version cannot pass."""
        if not (change.path.endswith(".py") and change.new_version) or is_configuration_path(change.path):
            return False
        from harness_tui.core.merge.review import python_tests

        old, new = await self._read_texts(change)
        return await asyncio.to_thread(python_tests.adds_selected_tests, old, new, context.command)

    async def _read_content(self, version: str) -> bytes:
        """Avoids a git process for each file where it can, since a task may change thousands."""
        objects = self._git.objects
        blob = await objects.read_object(version.partition(" ")[2]) if objects and version else None
        return blob.content if blob else await read_blob(self._git, version)

    async def _read_texts(self, change: TreeChange) -> tuple[str, str]:
        old, new = [await self._read_content(each) for each in (change.old_version, change.new_version)]
        return old.decode("utf-8-sig", "surrogateescape"), new.decode("utf-8-sig", "surrogateescape")
