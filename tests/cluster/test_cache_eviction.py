"""The limits on a worker's project caches."""

import os
import time

from harness_tui.core.cluster.worker import cache_eviction
from harness_tui.core.cluster.worker.cache_eviction import CacheEvictor


def create_cache(projects, name, age_seconds=0, files=("tree/project/a.txt",)):
    for each in files:
        (path := projects / name / each).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * 5000)
    os.utime(projects / name, (time.time() - age_seconds,) * 2)
    return projects / name


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file())


async def test_old_and_surplus_caches_are_deleted_unless_they_have_a_lease(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_eviction, "MAX_PROJECT_COUNT", 2)
    projects, expired = tmp_path / "projects", cache_eviction.MAX_IDLE_SECONDS + 60
    ages = {"used": expired, "recent": 10, "surplus": 20, "leased": expired}
    caches = {name: create_cache(projects, name, age) for name, age in ages.items()}
    evictor = CacheEvictor(projects, lambda path: path == caches["leased"])
    await evictor.apply_limits(caches["used"], 10**6)
    assert sorted(path.name for path in projects.iterdir()) == ["leased", "recent", "used"]
    create_cache(projects, "recent", expired)
    await evictor.apply_limits(caches["used"], 10**6)
    assert list_files(tmp_path) == [f"projects/{name}/tree/project/a.txt" for name in ("leased", "used")]


async def test_an_oversized_cache_keeps_only_its_saved_files(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_eviction, "MAX_PACK_COUNT", 1)
    projects = tmp_path / "projects"
    files = ("tree/project/a.txt", "setup/entry/b", "state/harness.db", "state/saved/task_1/data.bin")
    large, leased = create_cache(projects, "large", files=files), create_cache(projects, "leased", files=files)
    fragmented = create_cache(projects, "packs", files=[f"tree/p/.git/objects/pack/{n}.pack" for n in (1, 2)])
    evictor = CacheEvictor(projects, lambda path: path == leased)
    for directory, max_bytes in ((large, 10_000), (leased, 10_000), (fragmented, 10**6)):
        await evictor.apply_limits(directory, max_bytes)
    assert list_files(large) == ["state/saved/task_1/data.bin"]
    assert list_files(leased) == sorted(files)
    assert not fragmented.exists()
