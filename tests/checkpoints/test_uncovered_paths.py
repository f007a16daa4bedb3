"""The rewind preview names the ignored paths that changed and that no checkpoint covers."""

from harness_tui.core.checkpoints import file_backup, ignored_selection
from tests.checkpoints.test_rewind import plan_rewind, run_turn


async def test_the_preview_names_each_changed_path_that_is_not_covered(project, monkeypatch):
    monkeypatch.setattr(ignored_selection, "COPY_QUOTA", ignored_selection.FileQuota(10, 1000))
    monkeypatch.setattr(file_backup, "BACKUP_QUOTA", ignored_selection.FileQuota(1000, 0))
    project.write_file(".gitignore", "*\n!.gitignore\n")
    project.commit_all()
    for directory in ("logs", "tmp", "clone", "data"):
        for index in range(60):
            project.write_file(f"{directory}/{index}.csv", "x")
    for path in ("build/notes.md", "dist/app.js", ".yarn/patches/a.patch", "run.log", "node_modules/a.js"):
        project.write_file(path, "mine")
    project.run_git("init", "-q", "clone")
    driver = await project.open_engine(mode="bypass")
    await run_turn(
        project, driver, "first", "rm -r logs/1.csv clone data run.log node_modules .yarn; echo lost > build/notes.md"
    )
    await run_turn(project, driver, "second", "touch other")
    reason = (await plan_rewind(driver, "first")).incomplete_reason
    assert ".yarn, build, clone, clone/.git, data, logs, node_modules, run.log," in reason
    assert (await plan_rewind(driver, "second")).incomplete_reason == ""
