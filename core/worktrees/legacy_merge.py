"""Three-way merges for git before 2.38, which has no `merge-tree --write-tree`."""

import re
from dataclasses import replace

from harness_tui.core.host.local.git.client import Git, encode_nul_separated
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles

ConflictMessage = tuple[str, tuple[str, ...], str]
_CONFLICT_MESSAGE_PATTERN = re.compile(r"^(CONFLICT \([^)]*\)).*", re.MULTILINE)


async def merge_in_scratch_directory(git: Git, ours: str, theirs: str) -> tuple[str, list[str], list[ConflictMessage]]:
    """Merge two commits, and return the tree, the unmerged index entries and the conflict messages.

    The scratch directory starts empty: git writes only the files that the merge changes.
    """
    bases = (await git.read_output("merge-base", "--all", ours, theirs)).split()
    with git.use_temporary_index() as scratch:
        assert scratch.index
        scratch = replace(scratch, root=scratch.index.with_name("files"), settings=("merge.verbosity=2",))
        scratch.root.mkdir()
        await scratch.run("read-tree", ours)
        attribute_files = await scratch.read_fields("ls-files", "-z", "--", ":(glob)**/.gitattributes")
        await scratch.run("checkout-index", "-u", "-z", "--stdin", stdin=encode_nul_separated(attribute_files))
        output = await scratch.read_output("merge-recursive", *bases, "--", ours, theirs, ok_exit_codes=(0, 1))
        entries = await scratch.read_fields("ls-files", "-z", "--unmerged")
        entries = await _stage_conflicts(scratch, entries, (ours, theirs)) if entries else []
        tree = await scratch.read_output("write-tree", "--missing-ok")
    notes, paths = [], dict.fromkeys(entry.partition("\t")[2] for entry in entries)
    for match in _CONFLICT_MESSAGE_PATTERN.finditer(output):
        if named_paths := tuple(path for path in paths if f" {path}" in match[0]):
            notes.append((match[1].replace("(content)", "(contents)"), named_paths, match[0]))
    return tree, entries, notes


async def _stage_conflicts(git: Git, entries: list[str], commits: tuple[str, str]) -> list[str]:
    """Stage what git left in the directory, or else our version. Return `entries` with the paths that were staged.

    A file that collides with a directory is written as `PATH~COMMIT`.
    """
    rows = [entry.split("\t", 1) for entry in entries]
    await git.run(
        "update-index", "--force-remove", "-z", "--stdin", stdin=encode_nul_separated(path for _, path in rows)
    )
    files = WorkingTreeFiles(git.root)
    rows = [
        [header, next(filter(files.stat_file, (f"{path}~{commit}" for commit in commits)), path)]
        for header, path in rows
    ]
    ours = (f"{header.removesuffix(' 2')}\t{path}" for header, path in rows if header.endswith(" 2"))
    await git.run("update-index", "-z", "--index-info", stdin=encode_nul_separated(ours))
    written_paths = filter(files.stat_file, (path for _, path in rows))
    await git.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=encode_nul_separated(written_paths))
    return ["\t".join(row) for row in rows]
