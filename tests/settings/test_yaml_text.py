import pytest
import yaml

from harness_tui.core.settings.yaml_text import load_yaml


def test_a_leading_exclamation_mark_is_never_dropped():
    assert load_yaml("check: '! grep TODO'\nsetup: test ! -e x") == {"check": "! grep TODO", "setup": "test ! -e x"}
    with pytest.raises(yaml.MarkedYAMLError, match="needs quotes"):
        load_yaml("check: ! grep TODO")
