"""The private store's git configuration: the user's settings that affect files and commits, without credentials."""

import re
from collections.abc import Iterable

from harness_tui.core.host.local.git.client import Repository

PUSH_URL = "push-from-the-main-checkout-instead"
"""Not a repository, so a push from a worktree fails. A task's commits contain the user's uncommitted files."""

_COPIED_KEY = re.compile(
    r"core\.(autocrlf|eol|safecrlf|checkroundtripencoding|filemode|symlinks|ignorecase|precomposeunicode"
    r"|attributesfile|excludesfile|hookspath|whitespace|quotepath|abbrev|commentchar|ignorestat|trustctime)"
    r"|filter\..+\.(clean|smudge|process|required)|(diff|merge|user|author|committer|commit|gpg|i18n)\..+",
    re.DOTALL,
)
_REMOTE_URL_KEY = re.compile(r"remote\.(.+)\.url")
_URL_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/]*@|[?#].*")
_FIXED_ENTRIES = (
    ("core.bare", "true"),
    ("gc.auto", "0"),
    ("gc.packRefs", "false"),
    ("gc.pruneExpire", "never"),
    ("gc.worktreePruneExpire", "never"),
    ("maintenance.auto", "false"),
)


def format_configuration(repository: Repository, user_entries: Iterable[tuple[str, str]]) -> str:
    """Return the store's `config` file for the key-value pairs in `user_entries`."""
    entries = [("core.repositoryformatversion", "0" if repository.object_format == "sha1" else "1")]
    if repository.object_format != "sha1":
        entries.append(("extensions.objectformat", repository.object_format))
    entries.append(("core.hooksPath", str(repository.common_directory / "hooks")))
    for key, value in user_entries:
        if _COPIED_KEY.fullmatch(key):
            entries.append((key, value))
        elif key == "lfs.storage":
            entries.append((key, str(repository.common_directory / value)))
        elif remote := _REMOTE_URL_KEY.fullmatch(key):
            entries += [(key, _URL_CREDENTIALS.sub("", value)), (f"remote.{remote[1]}.pushurl", PUSH_URL)]
    return "".join(_format_entry(key, value) for key, value in (*entries, *_FIXED_ENTRIES))


def _format_entry(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, separator, name = rest.rpartition(".")
    header = f"{section} {_quote_text(subsection)}" if separator else section
    return f"[{header}]\n\t{name} = {_quote_text(value)}\n"


def _quote_text(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
