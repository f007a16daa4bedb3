"""Earlier versions survive changes to the user's repository, and a corrupt store never restores wrong content."""

import hashlib
import os
import shutil
import sqlite3
import sys
import zlib
from contextlib import closing

import pytest

from harness_tui.core.checkpoints import ignored_selection
from harness_tui.core.checkpoints.rewind import Rewinder
from harness_tui.core.events import Alert
from tests.checkpoints.test_rewind import apply_rewind, plan_rewind, run_turn
from tests.merge.conftest import read_file_tree
from tests.safety.support import require_sandbox
from tests.support.project import call_tool


def get_store(project):
    return project.load_config().paths.project / "checkpoints"


def get_object_path(project, content):
    object_id = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
    return get_store(project) / "store/objects" / object_id[:2] / object_id[2:]


@pytest.mark.slow
async def test_rows_deleted_from_a_large_ignored_database_are_restored(project):
    require_sandbox()
    project.write_file(".gitignore", "*.sqlite3\n")
    project.write_file(
        "reset.py", "import sqlite3\nwith sqlite3.connect('db.sqlite3') as db: db.execute('DELETE FROM t')"
    )
    project.commit_all()
    with closing(sqlite3.connect(project.root / "db.sqlite3")) as database, database:
        database.execute("CREATE TABLE t AS SELECT zeroblob(6000000)")
    before = read_file_tree(project.root)
    driver = await project.open_engine(mode="auto")
    await run_turn(project, driver, "go", f"{sys.executable} reset.py")
    assert read_file_tree(project.root) != before, project.results
    await apply_rewind(driver, "go")
    assert read_file_tree(project.root) == before


async def test_each_ignored_file_is_restored_or_read_only(project, monkeypatch):
    require_sandbox()
    monkeypatch.setattr(ignored_selection, "COPY_QUOTA", ignored_selection.FileQuota(10, 1000))
    monkeypatch.setattr(ignored_selection, "LARGE_COPY_QUOTA", ignored_selection.FileQuota(10, 1500))
    monkeypatch.setattr(ignored_selection, "MAX_CHECKPOINT_FILE_BYTES", 500)
    project.write_settings(checkpoints={"file_limit_mb": 0.002})
    project.write_file(".gitignore", "*.dat\n/program\n")
    project.write_file("overwrite.sh", "for file in *.dat program; do echo lost > $file; done")
    project.commit_all()
    for index, size in enumerate((400, 400, 400, 900, 900, 3000)):
        project.write_file(f"{index}.dat", "x" * size)
    project.write_file("program", b"\x7fELF" * 1000)
    before = read_file_tree(project.root)
    driver = await project.open_engine(mode="auto")
    await run_turn(project, driver, "go", "sh overwrite.sh")
    changed = {name for name, content in read_file_tree(project.root).items() if content != before[name]}
    assert changed == {"0.dat", "1.dat", "3.dat", "program"}
    await apply_rewind(driver, "go")
    assert read_file_tree(project.root) == before


async def test_changed_secret_files_are_restored_and_never_shown(project):
    project.write_file(".gitignore", ".env*\n!.envrc\n")
    project.write_file(".envrc", "TRACKED=hunter1\n")
    project.commit_all()
    for name in (".env", "api/.env.local", ".netrc"):
        project.write_file(name, f"PASSWORD=hunter2 {name}\n").chmod(0o600)
    before = read_file_tree(project.root)
    driver = await project.open_engine()
    await run_turn(project, driver, "go", "echo A=hunter3 | tee .env > .envrc; rm api/.env.local .netrc")
    rewinder = driver.session.part(Rewinder)
    assert "hunter" not in (await plan_rewind(driver, "go")).diff + await rewinder.format_session_diff()
    await apply_rewind(driver, "go")
    assert read_file_tree(project.root) == before
    assert {(project.root / name).stat().st_mode & 0o777 for name in (".env", ".netrc")} == {0o600}


@pytest.mark.parametrize("loss", ["garbage collection", "deletion"])
async def test_versions_from_alternates_survive_loss_of_the_user_repository(project, loss):
    project.write_settings(checkpoints={"keep": 1})
    for name in "abc":
        project.write_file(name, f"committed {name}")
    project.commit_all()
    driver = await project.open_engine()
    await run_turn(project, driver, "pruned", "echo new > a")
    await run_turn(project, driver, "go", "echo new > b; rm c")
    await driver.close()
    if loss == "deletion":
        shutil.rmtree(project.root / ".git")
    else:
        project.run_git("commit", "-qa", "--amend", "--no-edit")
        project.run_git("reflog", "expire", "--expire=now", "--all")
        project.run_git("gc", "-q", "--prune=now")
    await apply_rewind(await project.open_engine("latest"), "go")
    assert [(project.root / name).read_text() for name in "bc"] == ["committed b", "committed c"]


@pytest.mark.parametrize("content", [b"", b"\xff garbage"])
async def test_checkpoints_work_again_after_every_file_of_the_store_is_corrupted(project, content):
    project.write_file("a.txt", "a\r\n")
    project.write_file("b.txt", "b\r\n")
    project.write_file(".gitattributes", "* text\n")
    driver = await project.open_engine()
    await run_turn(project, driver, "first", "echo new > a.txt")
    await driver.close()
    for path in get_store(project).rglob("*"):
        if path.is_file():
            path.unlink()
            path.write_bytes(content)
    before = read_file_tree(project.root)
    driver = await project.open_engine("latest")
    await run_turn(project, driver, "second", "rm b.txt")
    assert not driver.get_events(Alert)
    assert "a.txt stays as it is" in (await plan_rewind(driver, "first")).incomplete_reason
    await apply_rewind(driver, "first")
    assert read_file_tree(project.root) == before


async def test_an_emptied_object_of_an_unchanged_file_is_stored_again(project):
    os.utime(project.write_file("a.txt", "original"), (1, 1))  # git reads a recently modified file again in any case
    driver = await project.open_engine()
    await run_turn(project, driver, "first", "touch b.txt")
    await driver.close()
    get_object_path(project, b"original").unlink()
    get_object_path(project, b"original").touch()
    driver = await project.open_engine()
    await run_turn(project, driver, "second", "rm a.txt")
    await apply_rewind(driver, "second")
    assert (project.root / "a.txt").read_text() == "original"


async def test_a_secret_file_that_a_file_tool_replaced_is_restored_after_a_kill(project):
    project.write_file(".env.local", "A=1\n")
    edit = call_tool("edit_file", path=".env.local", old_text="1", new_text="2")
    project.set_replies(call_tool("read_file", path=".env.local"), edit, call_tool("bash", command="kill -9 $PPID"))
    assert project.run_cli("-p", "go", "--permission-mode", "bypass").returncode == -9
    assert (project.root / ".env.local").read_text() == "A=2\n"
    await apply_rewind(await project.open_engine("latest"), "go")
    assert (project.root / ".env.local").read_text() == "A=1\n"


async def test_an_object_with_another_content_is_not_restored(project):
    project.write_file("a.txt", "original")
    driver = await project.open_engine()
    await run_turn(project, driver, "go", call_tool("bash", command="printf new > a.txt"))
    path = get_object_path(project, b"original")
    path.unlink()
    path.write_bytes(zlib.compress(b"blob 5\0wrong"))
    await apply_rewind(driver, "go")
    assert (project.root / "a.txt").read_text() == "new"


async def test_a_format_1_store_is_kept_also_after_a_rename(project):
    project.write_file("a.txt", "original")
    driver = await project.open_engine()
    await run_turn(project, driver, "go", "rm a.txt")
    await driver.close()
    (get_store(project) / "layout").write_text(f"sha1 {project.root}")
    project.root = project.root.rename(project.root.with_name("renamed"))
    await apply_rewind(await project.open_engine("latest"), "go")
    assert (project.root / "a.txt").read_text() == "original"
