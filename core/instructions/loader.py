"""Loads AGENTS.md, CLAUDE.md and rules: global ones into the prompt, scoped ones when a matching file is used."""

import os
from collections.abc import Iterator
from pathlib import Path

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.lifecycle import ContextProvider
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.errors import SettingsError
from harness_tui.core.host.local.git.checkout_paths import map_to_checkout
from harness_tui.core.host.path_lookup import evaluate_on_host, prefetch_paths
from harness_tui.core.instructions.include_policy import IncludePolicy
from harness_tui.core.instructions.instruction_files import (
    FILE_NAMES,
    InstructionCollector,
    InstructionFile,
    format_sections,
    list_instruction_paths,
    list_origin_instructions,
    list_user_paths,
)
from harness_tui.core.models.messages import create_note

MAX_INSTRUCTION_CHARS = 200_000
_FILE_TOOLS = ("read_file", "edit_file", "write_file")
_HEADING = "Follow these instructions from the user and the project. Where they differ, the later holds."


class InstructionLoader:
    def __init__(self, session: Session, include_policy: IncludePolicy) -> None:
        self._session = session
        self._include_policy = include_policy
        self._unconditional_files: list[InstructionFile] = []
        self._conditional_files: list[InstructionFile] = []
        self._text_cache: dict[int, str] = {}
        self._watched_paths: set[Path] = set()
        self.reload()
        self.context_provider = ContextProvider(
            "the project's instructions", self._format_context, in_system_prompt=True
        )
        include_policy.trust_callbacks.append(self.reload)

    @property
    def files(self) -> list[Path]:
        return [section.path for section in (*self._unconditional_files, *self._conditional_files)]

    def reload(self) -> None:
        config = self._session.config
        directories = config.directories
        collector = InstructionCollector(self._session, self._include_policy, is_startup=not self._watched_paths)
        for text in config.restrictions.managed_instructions:
            collector.sections.append(InstructionFile(directories.managed, "Managed settings", text))
        for path, directory in list_instruction_paths(config):
            collector.add(path, directory)
        self._unconditional_files = [section for section in collector.sections if not section.patterns]
        self._conditional_files = [section for section in collector.sections if section.patterns]
        self._text_cache = {}
        paths_to_watch = {*list_user_paths(config), directories.claude / "rules", *collector.loaded_paths}
        paths_to_watch |= {each / name for each in directories.project for name in (*FILE_NAMES, ".claude/rules")}
        if new_paths := paths_to_watch - self._watched_paths:
            self._watched_paths |= new_paths
            self._session.watcher.watch_paths(new_paths, self.reload)

    def _format_context(self, agent: Agent) -> str:
        max_chars = _get_max_chars(agent)
        if max_chars not in self._text_cache:
            self._text_cache[max_chars] = self._format_instructions(_HEADING, self._unconditional_files, max_chars)
        return self._text_cache[max_chars]

    def _format_instructions(self, heading: str, sections: list[InstructionFile], max_chars: int) -> str:
        if not sections:
            return ""
        if sum(len(section.text) for section in sections) > max_chars:
            longest = max(sections, key=lambda section: len(section.text))
            hint = f"so agents get their start and read the rest as needed. Shorten {longest.path}."
            self._include_policy.warn_once(f"The instructions take more than {max_chars:,} characters, {hint}")
        return self._session.config.redact("\n\n".join([heading, *format_sections(sections, max_chars)]))

    async def on_tool_finished(self, call: Call, output: ToolOutcome) -> ToolOutcome:
        raw_path, agent = call.arguments.get("path"), call.agent
        if call.request.name in _FILE_TOOLS and isinstance(raw_path, str) and not output.is_error:
            path = Path(os.path.normpath(call.path(raw_path)))
            if call.request.name != "read_file" and path in self._watched_paths:
                self.reload()  # nothing watches files in a headless run
            # Outside the agent's directory, the repository root's rules and its other subdirectories still apply.
            workspace = self._session.paths.workspace
            checkout_root = (
                workspace if path.is_relative_to(agent.working_directory) else self._session.config.directories.root
            )
            root = map_to_checkout(checkout_root, workspace, agent.working_directory)
            if path.is_relative_to(root):
                found = await evaluate_on_host(
                    agent.host, lambda: list(self._find_scoped_instructions(root, checkout_root, path))
                )
                for scope, sections in found:
                    self._send_instructions(agent, scope, sections)
        return output

    def _find_scoped_instructions(
        self, root: Path, checkout_root: Path, path: Path
    ) -> Iterator[tuple[str, list[InstructionFile]]]:
        """Find the instructions for `path`. `root` contains it, and is the agent's copy of `checkout_root`."""
        relative = path.relative_to(root)
        for section in self._conditional_files:
            try:
                if section.applies_to(checkout_root / relative):
                    yield f"{', '.join(section.patterns[:10])} ({section.name})", [section]
            except SettingsError as error:
                self._include_policy.warn_once(str(error))
        collector = InstructionCollector(
            self._session, self._include_policy, root, loaded_files=self._unconditional_files
        )
        directories = list(reversed(relative.parents))[1:]
        prefetch_paths(root / directory / name for directory in directories for name in FILE_NAMES)
        for directory in directories:
            previous_count = len(collector.sections)
            for name in FILE_NAMES:
                collector.add(root / directory / name, root)
            for origin_path, source in list_origin_instructions(self._session.paths, checkout_root / directory):
                collector.add(origin_path, source)
            if sections := collector.sections[previous_count:]:
                yield f"{directory}/", sections

    def _send_instructions(self, agent: Agent, scope: str, sections: list[InstructionFile]) -> None:
        """Send `sections`, unless they are unchanged and still in the context."""
        topic = f"the instructions for {scope}"
        message = create_note(
            self._format_instructions(f"Follow these instructions for {scope}", sections, _get_max_chars(agent) // 2),
            topic,
        )
        is_queued = any(item.message == message for item in agent.inbox.items)
        if not is_queued and agent.conversation.last_sent_context.get(topic) != message.text:
            agent.post_message(message, trigger_turn=False)


def _get_max_chars(agent: Agent) -> int:
    """Return one character per token of the context window, which is about a quarter of it."""
    return min(MAX_INSTRUCTION_CHARS, agent.model.window)
