"""read_file, write_file and edit_file."""

import asyncio
from typing import Annotated
from weakref import WeakKeyDictionary

from msgspec import Meta

from harness_tui.core.agent.access import Access, Read, WriteAccess
from harness_tui.core.agent.file_reads import FileReadTracker
from harness_tui.core.agent.tool import AnyTool, Args, Call, Tool, ToolOutcome
from harness_tui.core.diagnostics.reporter import DiagnosticsReporter
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.files import ChangePreview, ChangeRequest, ChangeResult, FileTarget, Overwrite, Replacement
from harness_tui.core.safety.permissions.rules import READ_TOOLS, WRITE_TOOLS
from harness_tui.core.tools.targets import resolve_target


class ReadFileArgs(Args, frozen=True):
    path: str
    offset: Annotated[int, Meta(ge=0, description="First line, or PDF page")] = 1
    limit: Annotated[int, Meta(ge=0)] = 0


class WriteFileArgs(Args, frozen=True):
    path: str
    content: str


class EditFileArgs(Args, frozen=True):
    path: str
    old_text: str
    new_text: str
    replace_all: bool = False


async def normalize_path_argument(call: Call) -> None:
    """Replace the `path` argument of a file tool with its spelling on disk, before hooks and rules see it."""
    raw_path = call.arguments.get("path")
    if call.request.name in (*READ_TOOLS, *WRITE_TOOLS) and isinstance(raw_path, str):
        path = await call.agent.host.files.resolve_spelling(raw_path, call.agent.working_directory)
        if path != raw_path:
            call.arguments = call.arguments | {"path": path}


class FileTools:
    """The file tools. Keeps each call's target, and the preview that the user saw, from authorization to execution."""

    def __init__(self, read_tracker: FileReadTracker, diagnostics: DiagnosticsReporter) -> None:
        self._diagnostics = diagnostics
        self._read_tracker = read_tracker
        self._targets: WeakKeyDictionary[Call, FileTarget] = WeakKeyDictionary()
        self._previews: WeakKeyDictionary[Call, ChangePreview] = WeakKeyDictionary()

    @property
    def tools(self) -> list[AnyTool]:
        read = "Read a text file, with line numbers, or a PDF or an image."
        write = "Create a file, or replace one that you have read."
        edit = "Replace old_text, which must match exactly and only once unless replace_all is set."
        edit += " A notebook's [cell] lines can be edited too."
        return [
            Tool("read_file", read, ReadFileArgs, "read", self._read_file, self._prepare_read, small_context=True),
            Tool(
                "write_file", write, WriteFileArgs, "write", self._apply_change, self._prepare_write, small_context=True
            ),
            Tool("edit_file", edit, EditFileArgs, "write", self._apply_change, self._prepare_edit, small_context=True),
        ]

    async def _prepare_read(self, call: Call, args: ReadFileArgs) -> list[Access]:
        target = self._targets[call] = await resolve_target(call, args.path)
        return [Read(target.path)]

    async def _read_file(self, call: Call, args: ReadFileArgs) -> ToolOutcome:
        target = self._targets.pop(call)
        page = await call.agent.host.files.read_page(target, call.max_chars, args.offset or 1, args.limit or None)
        self._read_tracker.record_read(call.agent, target.real_path, page)
        return ToolOutcome(page.text, images=(page.image,) if page.image else (), summary=page.summary)

    async def _prepare_write(self, call: Call, args: WriteFileArgs) -> list[Access]:
        if args.path.endswith("/"):
            raise HarnessError(
                f"{args.path} names a directory; give a file path. Missing parents are created.", "invalid_argument"
            )
        return [await self._build_write_access(call, args)]

    async def _prepare_edit(self, call: Call, args: EditFileArgs) -> list[Access]:
        access = await self._build_write_access(call, args)
        target = self._targets[call]
        # The error for a failed edit quotes the file, so it requires read access.
        return [access] if self._read_tracker.get(call.agent, target.real_path) else [Read(target.path), access]

    async def _build_write_access(self, call: Call, args: WriteFileArgs | EditFileArgs) -> WriteAccess:
        target = self._targets[call] = await resolve_target(call, args.path)

        async def get_diff() -> str:
            if call not in self._previews:
                self._previews[call] = await call.agent.host.files.preview_change(self._build_request(call, args))
            return self._previews[call].diff

        return WriteAccess((target.path,), get_diff)

    def _build_request(self, call: Call, args: WriteFileArgs | EditFileArgs) -> ChangeRequest:
        agent, target = call.agent, self._targets[call]
        return ChangeRequest(
            target,
            Overwrite(args.content)
            if isinstance(args, WriteFileArgs)
            else Replacement(args.old_text, args.new_text, args.replace_all),
            agent.working_directory,
            self._read_tracker.get(agent, target.real_path),
            self._read_tracker.list_command_intervals(agent),
            bool(call.find_placeholders()),
        )

    async def _apply_change(self, call: Call, args: WriteFileArgs | EditFileArgs) -> ToolOutcome:
        request = self._build_request(call, args)
        outputs: list[ToolOutcome] = []

        def record_result(result: ChangeResult) -> None:
            self._read_tracker.record_write(call.agent, request.target.real_path, result)
            outputs.append(ToolOutcome(result.text, summary=result.summary, diff=result.diff))

        await self._diagnostics.record_baseline(call, request.target)
        try:
            await call.agent.host.files.apply_change(request, self._previews.pop(call, None), listener=record_result)
        except asyncio.CancelledError:
            if outputs:
                call.finish(outputs[0])
            raise
        return outputs[0]
