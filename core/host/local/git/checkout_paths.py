"""Maps a directory of the main checkout to the same directory in an agent's worktree."""

from pathlib import Path


def map_to_checkout(ancestor: Path, workspace: Path, agent_directory: Path) -> Path:
    """Return the directory that is to `agent_directory` what `ancestor` is to `workspace`.

    Returns `ancestor` itself if `agent_directory` is not at the same relative path as `workspace`.
    """
    if ancestor == workspace or not workspace.is_relative_to(ancestor):
        return agent_directory
    suffix = workspace.relative_to(ancestor).parts
    return agent_directory.parents[len(suffix) - 1] if agent_directory.parts[-len(suffix) :] == suffix else ancestor
