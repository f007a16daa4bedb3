"""A project's data follows its directory, and is not inherited by a copy or an unrelated directory."""

import hashlib
import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from harness_tui.core.agent.session_store import open_store
from harness_tui.core.projects import identity
from harness_tui.core.projects.relocation import PathRewriter
from harness_tui.core.settings.paths import Paths
from tests.checkpoints.test_rewind import apply_rewind
from tests.support.project import call_tool


@pytest.fixture(params=["generation", "creation time"])
def open_project(request, tmp_path, monkeypatch):
    """Returns a function that starts in a directory, creating it if needed, and returns its data directory."""
    if request.param == "creation time":
        monkeypatch.setattr(identity, "_read_generation", lambda directory: "")

    def open_directory(name, remote_url=""):
        workspace = tmp_path / name
        (workspace / ".git").mkdir(parents=True, exist_ok=True)
        if remote_url:
            (workspace / ".git/config").write_text(f'[core]\n\tbare = false\n[remote "origin"]\n\turl = {remote_url}\n')
        paths = Paths.find(workspace, {"HOME": str(tmp_path), "HARNESS_HOME": str(tmp_path / ".state")})
        open_store(paths).close()
        return paths.project

    return open_directory


def test_data_follows_renames_moves_and_swaps(open_project, tmp_path):
    shop, blog = open_project("code/shop"), open_project("code/blog")
    (tmp_path / "code").rename(tmp_path / "work")
    assert open_project("work/shop") == shop
    for old, new in (("shop", "swap"), ("blog", "shop"), ("swap", "blog")):
        (tmp_path / "work" / old).rename(tmp_path / "work" / new)
    assert (open_project("work/shop"), open_project("work/blog")) == (blog, shop)
    undecodable = os.fsdecode(b"caf\xe9")
    (tmp_path / "work/blog").rename(tmp_path / undecodable)
    assert open_project(undecodable) == open_project(undecodable) == shop


def test_a_copy_is_a_separate_project(open_project, tmp_path):
    shop = open_project("shop")
    shutil.copytree(tmp_path / "shop", tmp_path / "copy")
    assert open_project("copy") != shop == open_project("shop")


@pytest.mark.parametrize("opened_first", [True, False])
@pytest.mark.parametrize("destination", ["code/shop-old", "archive/2026/shop"])
def test_a_new_directory_at_a_vacated_path_inherits_nothing(open_project, tmp_path, destination, opened_first):
    shop = open_project("code/shop")
    os.renames(tmp_path / "code/shop", tmp_path / destination)
    if opened_first:
        open_project(destination)
    successor = open_project("code/shop")
    assert successor != shop == open_project(destination)
    shutil.rmtree(tmp_path / "code/shop")
    assert open_project("code/shop") == successor


def test_a_reused_inode_inherits_nothing(open_project, tmp_path):
    shop = open_project("shop")
    record = json.loads((shop / "workspace.json").read_text())
    shutil.rmtree(tmp_path / "shop")
    (tmp_path / "other").mkdir()
    record["identity"] = f"{(tmp_path / 'other').stat().st_ino}:{record['identity'].partition(':')[2]}"
    (shop / "workspace.json").write_text(json.dumps(record))
    assert open_project("other") != shop


def test_a_new_clone_keeps_the_data_unless_it_is_another_repository(open_project, tmp_path):
    shop = open_project("app", "https://example.invalid/team/shop.git")
    shutil.rmtree(tmp_path / "app")
    assert open_project("app", "git@example.invalid:fork/Shop") == shop
    shutil.rmtree(tmp_path / "app")
    blog = open_project("app", "https://example.invalid/team/blog.git")
    assert blog != shop
    (tmp_path / "app").rename(tmp_path / "renamed")
    assert open_project("renamed", "https://example.invalid/team/renamed.git") == blog


@pytest.mark.parametrize("record", [None, b"", b'{"path": 1}'])
def test_a_directory_without_a_valid_record_is_adopted_by_its_format_1_name(open_project, tmp_path, record):
    stored = tmp_path / ".state/projects" / f"shop-{hashlib.sha256(bytes(tmp_path / 'shop')).hexdigest()[:10]}"
    stored.mkdir(parents=True)
    if record is not None:
        (stored / "workspace.json").write_bytes(record)
    assert open_project("shop") == stored
    (tmp_path / "shop").rename(tmp_path / "store")
    assert open_project("store") == stored


@pytest.mark.parametrize(
    ("workspace", "text", "expected"),
    [
        ("/h/store", "cd /h/shop && cat '/h/shop/a' in /h/shop.", "cd /h/store && cat '/h/store/a' in /h/store."),
        ("/h/store", "/h/shop2 /h/shop-old /h/shop.git /x/h/shop", "/h/shop2 /h/shop-old /h/shop.git /x/h/shop"),
        ("/h/store", "Edit(//h/shop/a) Read(~/shop/b)", "Edit(//h/store/a) Read(~/store/b)"),
        ("/srv/store", "Read(~/shop/b)", "Read(//srv/store/b)"),
        ("/h/shop/app", "/h/shop/a", "/h/shop/app/a"),
    ],
)
def test_only_whole_paths_are_rewritten(workspace, text, expected):
    rewriter = PathRewriter(["/h/shop"], Path(workspace), Path("/h"))
    assert rewriter.rewrite_text(text) == rewriter.rewrite_text(expected) == expected


@pytest.mark.slow
async def test_continue_finds_everything_after_a_rename(project):
    old_root = project.root
    project.write_file(".harness/settings.yaml", "permissions: {allow: ['Bash(make)']}")
    for name in ("a.txt", "private.txt"):
        project.write_file(name, "original")
    project.commit_all()
    paths = project.load_config().grant_trust().paths
    paths.personal_settings_file.write_text(f"permissions: {{deny: ['Read(/{old_root}/private.txt)']}}")
    project.write_file(paths.project / "memory/tabs.md", "---\ndescription: Indent with tabs\n---\nAlways.")
    project.write_file("a.txt", "uncommitted")
    project.set_replies(
        call_tool("create_task", subject="Ship", check=f"cd {old_root} && true"),
        call_tool("schedule_cron", cron="0 9 1 1 *", prompt=f"Read {old_root}/a.txt", durable=True),
        call_tool("read_file", path="a.txt"),
        call_tool("write_file", path="a.txt", content="first"),
    )
    project.run_cli("-p", "before the rename", "--permission-mode", "bypass")
    project.root = old_root.rename(old_root.with_name("renamed"))

    project.set_replies(
        call_tool("read_file", path="private.txt"), call_tool("write_file", path="a.txt", content="second")
    )
    result = project.run_cli("-c", "-p", "after the rename", "--permission-mode", "auto")
    assert all(f"{each} the rename" in project.requests[-1].user_text for each in ("before", "after")), result.stderr
    assert str(project.root) in project.requests[-1].user_text
    assert "original" not in project.results[-2]
    assert (project.root / "a.txt").read_text() == "second"
    config = project.load_config()
    assert not config.untrusted_items and (config.paths.project / "memory/tabs.md").exists()
    with closing(open_store(config.paths)) as store:
        assert store.fetch_value("SELECT check_command FROM tasks") == f"cd {project.root} && true"
        assert store.fetch_value("SELECT prompt FROM schedules") == f"Read {project.root}/a.txt"
    await apply_rewind(await project.open_engine("latest"), "before the rename")
    assert (project.root / "a.txt").read_text() == "uncommitted"
