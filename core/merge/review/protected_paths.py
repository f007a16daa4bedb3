"""Classifies paths as tests or test configuration, by the defaults and the setting `merge.test_paths`."""

from __future__ import annotations

import os
import re
from functools import cached_property
from typing import TYPE_CHECKING

from harness_tui.core.settings.config import Config

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

DEFAULTS_ENTRY = "$defaults"
_TEST_PATTERN = re.compile(
    r"(^|/)([Tt]ests?|[\w.-]+[._-][Tt]ests|__tests__|specs?|e2e|cypress|testdata|test_?data|androidTest)/"
    r"|(^|/)(_*fixtures_*|_*snapshots_*|golden|cassettes|__mocks__)/"
    r"|(^|/)(test[_-][^/]*|tests?\.\w+)$"
    r"|[._-](tests?|spec|cy|unittest)\.\w+$"
    r"|(Tests?|Spec|IT)\.\w+$"
    r"|\.(snap|ambr|golden|bats|feature|t|(approved|verified)\.\w+)$"
)
_CONFIGURATION_PATTERN = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|tox\.(ini|toml)|noxfile\.py|\.coveragerc|\.?unittest\.cfg"
    r"|(sitecustomize|usercustomize)\.py"
    r"|(jest|vitest|vite|playwright|cypress|karma|ava|wdio)\.(config|conf|setup|workspace)\.[\w.]+|setupTests\.\w+"
    r"|\.(mocharc|nycrc|c8rc|taprc)(\.\w+)?|mocha\.opts|jasmine\.json|\.npmrc|bunfig\.toml"
    r"|\.rspec|(spec|test|rails)_helper\.(rb|exs)|phpunit\.(dist\.)?xml(\.dist)?|junit-platform\.properties"
    r"|\.cargo/config(\.toml)?|nextest\.toml|[^/]+\.runsettings|GNUmakefile|makefile)$"
    r"|(^|/)__mocks__/"
    r"|^(src/)?(pytest|unittest)(\.py|/__(init|main)__\.py)$"  # these would replace the test runner
)


class ProtectedPaths:
    """The user's `merge.test_paths` replaces the defaults. A repository's only adds to them, even with `!`."""

    def __init__(self, config: Config, prefix: str) -> None:
        self._prefix = prefix
        layers = [layer for layer in config.layers if "test_paths" in layer.data.get("merge", {})]
        user_layers = [layer for layer in layers if not (layer.from_repository or layer.is_managed)]
        user_patterns = [pattern for layer in user_layers for pattern in layer.settings.merge.test_paths]
        self.has_defaults = not user_layers or DEFAULTS_ENTRY in user_patterns
        self._user_patterns = user_patterns
        self._added_pattern_lists = [layer.settings.merge.test_paths for layer in layers if layer not in user_layers]
        self.has_defaults |= any(DEFAULTS_ENTRY in patterns for patterns in self._added_pattern_lists)

    def is_protected(self, path: str) -> bool:
        """Return whether `path`, relative to the repository's root, is a test, test data or test configuration."""
        user_verdict, *added_verdicts = (self._match_patterns(matcher, path) for matcher in self._matchers)
        if user_verdict or any(added_verdicts):
            return True
        return user_verdict is None and self.has_defaults and (is_test_path(path) or is_configuration_path(path))

    def is_exempt(self, path: str) -> bool:
        """Return whether the user has turned the defaults off, altogether or for `path`."""
        return not self.has_defaults or self._match_patterns(self._matchers[0], path) is False

    @cached_property
    def _matchers(self) -> list[GitIgnoreSpec | None]:
        pattern_lists = [self._user_patterns, *self._added_pattern_lists]
        if not any(pattern_lists):
            return [None]
        from pathspec import GitIgnoreSpec  # slow to import

        return [
            GitIgnoreSpec.from_lines(pattern.strip().removeprefix("./") for pattern in patterns)
            for patterns in pattern_lists
        ]

    def _match_patterns(self, matcher: GitIgnoreSpec | None, path: str) -> bool | None:
        """Return None if no pattern matches. A pattern is relative to the workspace or to the repository's root."""
        if matcher is None:
            return None
        spellings = [os.path.relpath(path, self._prefix or "."), path] if path.startswith(self._prefix) else [path]
        return next((verdict for each in spellings if (verdict := matcher.check_file(each).include) is not None), None)


def is_test_path(path: str) -> bool:
    return bool(_TEST_PATTERN.search(path))


def is_configuration_path(path: str) -> bool:
    """Return whether a file at `path` can change how other tests run, so that adding one counts too."""
    return bool(_CONFIGURATION_PATTERN.search(path))
