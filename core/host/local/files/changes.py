"""Plans and writes a change to one file."""

from contextlib import suppress

from msgspec import Struct

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.files import (
    CLOCK_LAG_SECONDS,
    ChangePreview,
    ChangeRequest,
    ChangeResult,
    FileReadState,
    FileTarget,
    Overwrite,
    Replacement,
)
from harness_tui.core.host.local.files import byte_slices, diffs, edits, splices
from harness_tui.core.host.local.files.encoding import Encoding, decode_lossless, encode_lossless, read_file_bytes
from harness_tui.core.host.local.files.notebook_cells import edit_cells, has_cell_header
from harness_tui.core.host.local.files.notebooks import edit_notebook, is_notebook, is_valid_notebook, validate_changes
from harness_tui.core.host.local.files.pages import compute_digest, format_missing_file_error
from harness_tui.core.host.local.files.splices import Splice
from harness_tui.core.host.local.files.writing import write_bytes
from harness_tui.core.settings.config import REDACTED_KEY_PLACEHOLDER, Config
from harness_tui.core.settings.paths import resolve_symlinks
from harness_tui.core.text import pluralize

_MAX_STORED_DIFF_CHARS = 400_000


class WritePlan(Struct, frozen=True):
    new_content: bytearray
    preview: ChangePreview
    result: ChangeResult


class _CurrentFile(Struct, frozen=True):
    """A file's current content, and how it relates to what the agent last read."""

    data: bytes  # transcoded to UTF-8
    exists: bool
    is_fully_read: bool  # the agent has read all of this content
    is_stale: bool  # the content has changed since the agent read it


def plan_change(request: ChangeRequest, config: Config, approved: ChangePreview | None = None) -> WritePlan:
    """Compute the new content and the diff. Raises `HarnessError` if they cannot be, or differ from `approved`."""
    target, read_state = request.target, request.read_state
    is_edit = isinstance(request.change, Replacement)
    old_content = read_file_bytes(target.real_path, target.name)
    old_digest = _compute_optional_digest(old_content)
    if approved and approved.old_digest != old_digest:
        raise _build_changed_error(target)
    encoding = Encoding.detect(old_content or b"")
    if is_edit and encoding.is_binary(old_content or b""):
        raise HarnessError(f"{target.name} is a binary file, which edit_file cannot change.", "unsupported_file")
    is_unchanged = read_state is not None and read_state.digest == (old_digest or compute_digest(b""))
    is_fully_read = not old_content or bool(read_state and is_unchanged and read_state.fully_read)
    is_stale = not (read_state is None or is_unchanged or approved or (is_edit and _is_modified_by_agent(request)))
    try:
        old = original = encoding.to_utf8(old_content or b"")
        if request.has_placeholders:
            old = encode_lossless(config.redactor.insert_placeholders(decode_lossless(original)))
        file = _CurrentFile(old, old_content is not None, is_fully_read, is_stale)
        if isinstance(request.change, Replacement):
            changes, report = _plan_replacement(file, request.change, target)
        else:
            changes, report = _plan_overwrite(file, request.change, target.name)
        edited = splices.apply_splices(old, changes)
        if request.has_placeholders:
            restored = config.redactor.restore(decode_lossless(edited), decode_lossless(original))
            edited = bytearray(encode_lossless(restored))
        new_content = encoding.from_utf8(edited)
    except UnicodeError:
        raise HarnessError(
            f"{target.name} or the new text is not valid {encoding.name}; use bash.", "invalid_encoding"
        ) from None
    if _overwrites_redacted_key(old, changes, config.secrets):
        hint = "use edit_file on the text around it."
        raise HarnessError(
            f"{target.name} holds a key that you see as {REDACTED_KEY_PLACEHOLDER}; {hint}", "credential"
        )
    new_digest = compute_digest(new_content)
    if approved and approved.new_digest != new_digest:
        raise _build_changed_error(target)
    stored_diff = diff = splices.format_splice_diff(old, changes, _format_path(request))
    if len(diff) > _MAX_STORED_DIFF_CHARS:
        stored_diff = diff[: diff.rfind("\n", 0, _MAX_STORED_DIFF_CHARS) + 1] + "\\ The rest of the diff is not kept\n"
    new_state = FileReadState(new_digest, 0, is_fully_read or not is_edit)
    result = ChangeResult(report, diffs.format_diff_stat(diff), stored_diff, new_state)
    return WritePlan(new_content, ChangePreview(diff, old_digest, new_digest), result)


def write_plan(target: FileTarget, plan: WritePlan) -> None:
    """Raises `HarnessError` if the file has changed since `plan` was made."""
    if (
        resolve_symlinks(target.path) != target.real_path
        or _compute_optional_digest(read_file_bytes(target.real_path, target.name)) != plan.preview.old_digest
    ):
        raise _build_changed_error(target)
    if plan.preview.new_digest != plan.preview.old_digest:
        write_bytes(target.real_path, plan.new_content)


def _plan_overwrite(file: _CurrentFile, change: Overwrite, name: str) -> tuple[list[Splice], str]:
    """Return the splices to apply, and the result text for the model."""
    changes = edits.plan_overwrite(file.data, change.content, name)
    if file.exists and not changes:
        return changes, f"{name} already has this content."
    if is_notebook(name):
        validate_changes(file.data, changes, name)
    if not file.is_fully_read:
        reason = "has changed since you read it" if file.is_stale else "exists, and you have not read all of it"
        raise HarnessError(
            f"{name} {reason}, so nothing was written. Read it first, or use edit_file.",
            "file_changed" if file.is_stale else "file_not_read",
        )
    lines = pluralize(change.content.count("\n") + (change.content[-1:] not in "\n"), "line")
    return changes, f"{'Replaced' if file.exists else 'Created'} {name} ({lines})."


def _plan_replacement(file: _CurrentFile, change: Replacement, target: FileTarget) -> tuple[list[Splice], str]:
    name = target.name
    if not file.exists:
        raise HarnessError(format_missing_file_error(target.path, name), "not_found")
    if file.is_stale:
        hint = "Read just the lines that you mean to change, and repeat the edit."
        raise HarnessError(f"{name} has changed since you read it, so nothing was written. {hint}", "file_changed")
    replace_text = edits.plan_replacement
    if is_notebook(name):
        changes_cells = any(map(has_cell_header, (change.old_text, change.new_text))) and is_valid_notebook(file.data)
        replace_text = edit_cells if changes_cells else edit_notebook
    changes = replace_text(file.data, change.old_text, change.new_text, change.replace_all, name)
    return changes, f"Edited {name}" + (f" in {len(changes):,} places." if len(changes) > 1 else ".")


def _is_modified_by_agent(request: ChangeRequest) -> bool:
    """Return whether the file last changed while a command of the agent ran, such as a formatter or `sed -i`."""
    with suppress(OSError):
        changed_at = request.target.real_path.stat().st_ctime
        return any(start - CLOCK_LAG_SECONDS <= changed_at <= end for start, end in request.command_intervals)
    return False


def _overwrites_redacted_key(old: bytes, changes: list[Splice], keys: list[str]) -> bool:
    mask = REDACTED_KEY_PLACEHOLDER.encode()
    added = any(each.replacement.count(mask) > old.count(mask, each.start, each.end) for each in changes)
    return added and any(byte_slices.find_bytes(old, key.encode()) >= 0 for key in keys)


def _format_path(request: ChangeRequest) -> str:
    path, directory = request.target.real_path, request.working_directory
    return str(path.relative_to(directory) if path.is_relative_to(directory) else path)


def _build_changed_error(target: FileTarget) -> HarnessError:
    return HarnessError(
        f"{target.name} changed while this call waited, so nothing was written. Read it again.", "file_changed"
    )


def _compute_optional_digest(data: bytes | None) -> str | None:
    return None if data is None else compute_digest(data)
