"""Who has to approve a task. A reviewer is `lead`, `user`, or the name of an agent file."""

from collections.abc import Iterable

from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.settings.config import Config
from harness_tui.core.team.tasks import USER, Task

_NO_REVIEWER = "none"


def parse_reviewer(text: str) -> str:
    """Return the reviewer that `text` names, or "" for none."""
    name = text.strip().lower()
    return "" if name == _NO_REVIEWER else name


def list_configured_reviewers(config: Config) -> list[str]:
    """Return the user's `merge.review`, and those of the repository and of managed settings, which only add to it."""
    layers = [layer for layer in config.layers if "review" in layer.data.get("merge", {})]
    user_layers = [layer for layer in layers if not (layer.from_repository or layer.is_managed)]
    names = (parse_reviewer(layer.settings.merge.review) for layer in layers if layer not in user_layers[:-1])
    return list(filter(None, names))


def list_reviewers(config: Config, task: Task, added_reviewers: Iterable[str] = ()) -> tuple[str, ...]:
    """Return those who must all approve `task`, in order: agent files, then the lead. The user replaces them all.

    Nobody approves their own work, so the user also reviews a task of the lead that the lead would review.
    """
    names = dict.fromkeys(filter(None, [*list_configured_reviewers(config), task.review, *added_reviewers]))
    if USER in names or (LEAD in names and task.owner == LEAD):
        return (USER,)
    return tuple(sorted(names, key=lambda name: name == LEAD))


def format_reviewer(name: str) -> str:
    return f"the {name}" if name in (LEAD, USER) else f"the agent {name}"
