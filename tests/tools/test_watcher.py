import asyncio
import shutil

from harness_tui.core.host.local.files import watcher as watch


async def test_a_recreated_directory_is_still_watched(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "_STARTUP_SECONDS", 0.05)
    (file := tmp_path / "skills/one/SKILL.md").parent.mkdir(parents=True)
    file.write_text("first")
    watcher, observed_texts = watch.FileWatcher(), asyncio.Queue()
    watcher.watch_paths([tmp_path / "skills"], lambda: observed_texts.put_nowait(file.read_text()))
    watcher_task = asyncio.create_task(watcher.run())
    async with asyncio.timeout(60):
        for text, is_recreated in (("second", False), ("third", True), ("fourth", False), ("fifth", False)):
            if is_recreated:
                shutil.rmtree(file.parent)
                file.parent.mkdir()
            file.write_text(text)
            while await observed_texts.get() != text:
                pass
    watcher_task.cancel()
    await asyncio.wait([watcher_task])
