"""`write_file_atomically`."""

import errno

import pytest

from harness_tui.core.durable import write_file_atomically


@pytest.mark.parametrize("durability", ["full", "ordered", "none"])
def test_replaces_content_with_the_given_mode(tmp_path, durability):
    path = tmp_path / ("n" * 255)
    path.write_bytes(b"old")
    write_file_atomically(path, b"new", mode=0o600, durability=durability)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == {path: b"new"}
    assert path.stat().st_mode & 0o777 == 0o600


def test_failure_keeps_old_content_and_names_the_target(tmp_path):
    def fail(temporary_path):
        raise OSError(errno.EPERM, "Operation not permitted", str(temporary_path))

    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(PermissionError) as raised:
        write_file_atomically(path, b"new", before_rename=fail)
    assert raised.value.filename == str(path)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == {path: b"old"}
