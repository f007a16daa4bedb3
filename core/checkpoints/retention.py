"""Enforces the limits on the number and size of checkpoints."""

from harness_tui.core.checkpoints.repository import CheckpointRepository
from harness_tui.core.checkpoints.store import CheckpointStore
from harness_tui.core.host.local.processes.executor import MEGABYTE
from harness_tui.core.settings.sections import CheckpointSettings

_LIMIT_MARGIN_RATIO = 0.25  # of each limit: pruning reads the whole store, so it is done in batches
_MAX_PACKS = 100  # every git command opens the index of each


async def prune_checkpoints(
    repository: CheckpointRepository, history: CheckpointStore, settings: CheckpointSettings, latest_tree: str
) -> None:
    """Drop the oldest turns past the limits of `settings`. The newest turn and `latest_tree` are always kept."""
    limit_bytes = settings.disk_limit_mb * MEGABYTE
    is_within_counts = (
        history.count_turns() <= settings.keep * (1 + _LIMIT_MARGIN_RATIO)
        and len(repository.objects.list_packs()) <= _MAX_PACKS
    )
    if is_within_counts and await repository.get_bytes_since_prune() <= limit_bytes * _LIMIT_MARGIN_RATIO:
        return
    async with repository.recording_lock, repository.snapshots.lock:
        turns = history.get_versions_by_turn()
        sizes = await repository.get_disk_sizes(
            version for required_versions in turns.values() for version in required_versions
        )
        retained_count, versions, remaining_bytes = 0, set[str](), limit_bytes * (1 - _LIMIT_MARGIN_RATIO)
        for required_versions in list(turns.values())[: settings.keep]:
            remaining_bytes -= sum(sizes.get(version, 0) for version in required_versions - versions)
            if retained_count and remaining_bytes < 0:
                break
            retained_count += 1
            versions |= required_versions
        history.drop_turns(list(turns)[retained_count:])
        required_versions = set[str]().union(*history.get_versions_by_turn().values())
        await repository.prune_objects(required_versions, [latest_tree, *history.list_active_trees()])
