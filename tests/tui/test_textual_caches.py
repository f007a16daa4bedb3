"""The caches that the preloader fills give the results that Textual computes without them."""

import pytest
from textual._callback import count_parameters
from textual.app import App
from textual.css.tokenize import tokenize_values

from harness_tui.tui.app import HarnessApp
from harness_tui.tui.terminal.textual_internals import fill_textual_caches


@pytest.mark.parametrize("first_theme, second_theme", [("dark", "light"), ("light", "ember")])
async def test_cached_css_variables_follow_the_theme(project, first_theme, second_theme):
    app = HarnessApp(project.load_config())
    for name in (first_theme, second_theme):
        app.apply_theme(name)
        assert app.stylesheet._variable_tokens == tokenize_values(App.get_css_variables(app))


def test_a_cached_parameter_count_excludes_self():
    class Node:
        def on_resize(self, event):
            return event

    fill_textual_caches((), [Node])
    assert Node.on_resize._param_count == count_parameters(Node().on_resize) == 1
