"""No script can make git print a stored version of a file under a `Read` rule."""

import shutil

import pytest

from tests.safety.support import require_sandbox, run_bash
from tests.safety.test_rule_intent import write_deny_rules
from tests.safety.test_secrets import run_script

READ_SCRIPT = """git show HEAD:private/a; git show HEAD~:private/a; git show HEAD~:removed.csv; git log -p
git -c alias.x=show x :private/a; git archive HEAD; git cat-file --batch-all-objects --batch
git clone -q . "$TMPDIR/copy"; git -C "$TMPDIR/copy" show HEAD:private/a; rm -rf "$TMPDIR/copy"
git -C lib show HEAD:b.csv; git show stash:private/a
"""


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["loose", "packed", "alternates_in_environment"])
async def test_script_reads_history_without_the_denied_files(project, storage):
    require_sandbox()
    write_deny_rules(project.root, "Read(private/**)", "Read(*.csv)")
    shared_text = "".join(f"line {index}\n" for index in range(100))  # so that a pack stores deltas
    for path in ("private/a", "removed.csv", "lib/b.csv"):
        project.write_file(path, f"{shared_text}denied {path}\n")
    project.write_file("app.txt", shared_text)
    project.write_file("private/copy", shared_text)
    project.write_file(".gitignore", "lib\n")
    project.commit_all()
    project.run_git("init", "-q", "lib")
    project.run_git("-C", "lib", "add", ".")
    project.run_git("-C", "lib", "-c", "user.name=a", "-c", "user.email=a@localhost", "commit", "-qm", "Add")
    (project.root / "removed.csv").unlink()
    project.write_file("private/a", "denied second\n")
    project.run_git("commit", "-qam", "Change")
    project.write_file("private/a", "denied stash\n")
    project.run_git("stash", "-q")
    if storage != "loose":
        project.run_git("repack", "-qadb", "--write-midx")
    if storage == "alternates_in_environment":  # as on macOS, which cannot substitute this directory
        shutil.rmtree(project.root / ".git/objects/info")
    driver = await project.open_engine(mode="auto")
    assert "denied " not in (await run_script(project, driver, f"({READ_SCRIPT}) 2>&1 | grep -a '^.\\?denied '"))
    script = "git status --short -uno; git diff HEAD; git log --format=%s -1; git show HEAD~:app.txt"
    assert await run_script(project, driver, script) == f"Change\n{shared_text}"
    assert "removed.csv" in await run_bash(project, driver, "git show --stat | cat")

    project.write_file("private/a", "denied third\n")
    project.write_file("app.txt", "new\n")
    project.run_git("commit", "-qam", "Change again")
    project.write_file("show.sh", "git show HEAD:app.txt; git show HEAD:private/a")
    result = await run_bash(project, driver, "sh show.sh")
    assert result.startswith("new\n") and "third" not in result and "Read rule" in result


async def test_lfs_content_of_a_denied_file_is_hidden(project):
    require_sandbox()
    write_deny_rules(project.root, "Read(*.csv)")
    object_ids = {"a.csv": "a" * 64, "b.bin": "b" * 64}
    for name, object_id in object_ids.items():
        project.write_file(name, f"version https://git-lfs.github.com/spec/v1\noid sha256:{object_id}\nsize 6\n")
    project.commit_all()
    for name, object_id in object_ids.items():
        project.write_file(f".git/lfs/objects/{object_id[:2]}/{object_id[2:4]}/{object_id}", f"{name}\n")
    driver = await project.open_engine(mode="auto")
    assert await run_script(project, driver, "cat .git/lfs/objects/*/*/* 2>/dev/null") == "b.bin\n"


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["loose", "cruft_pack", "ordinary_pack"])
async def test_unreachable_versions_of_a_denied_file_are_hidden(project, storage):
    require_sandbox()
    write_deny_rules(project.root, "Read(private/**)")
    project.write_file("app.txt", "public old\n")
    project.commit_all()
    project.write_file("app.txt", "public\n")
    project.run_git("commit", "-qam", "Change")
    project.write_file("private/a", "denied stash\n")
    project.write_file("app.txt", "public stash\n")
    project.run_git("add", "-A")
    project.run_git("stash", "-q")
    if storage == "ordinary_pack":
        project.run_git("repack", "-qad")
    project.run_git("stash", "drop")
    for content in ("denied overwritten\n", "denied staged\n"):
        project.write_file("private/b", content)
        project.run_git("add", "private")
    project.run_git("reset", "-q")
    project.write_file("private/b", "denied unstaged\n")
    project.run_git(
        "tag", "key", project.run_git("hash-object", "-w", project.write_file("key", "public tag\n")).strip()
    )
    if storage != "loose":
        project.run_git("repack", "-qd", *(["--cruft"] if storage == "cruft_pack" else ["-a", "--keep-unreachable"]))
    script = "git cat-file --batch-all-objects --batch | grep -a '^denied\\|^pub' | sort"
    expected = "public\npublic old\npublic stash\npublic tag\n"
    for _ in range(2):  # the second engine starts from the stored search
        driver = await project.open_engine(mode="auto")
        assert await run_script(project, driver, script) == expected
        project.run_git("repack", "-qad", "--keep-unreachable")
        assert await run_script(project, driver, script) == expected
        await driver.close()


@pytest.mark.slow
async def test_a_blob_is_hidden_until_it_has_a_readable_path(project):
    require_sandbox()
    write_deny_rules(project.root, "Read(private/**)")
    project.commit_all()
    project.run_git("worktree", "add", "-q", str(other := project.home / "other"))
    for prefix in range(256):  # so that a new object does not change the object directory itself
        (project.root / f".git/objects/{prefix:02x}").mkdir(exist_ok=True)
    driver = await project.open_engine(mode="auto")
    script = "git cat-file --batch-all-objects --batch | grep -a '^denied\\|^pub'"
    assert await run_script(project, driver, script) == ""
    (other / "private").mkdir()
    (other / "private/a").write_text("denied in another index\n")
    project.run_git("-C", str(other), "add", "private")
    project.run_git("hash-object", "-w", project.write_file("app.txt", "public\n"))
    assert await run_script(project, driver, script) == ""
    project.run_git("add", "app.txt")
    assert await run_script(project, driver, script) == "public\n"
