"""Attaches the files, directories and images that a user message mentions as `@path`."""

from functools import partial

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.file_reads import FileReadTracker
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.files import Mention
from harness_tui.core.host.path_lookup import evaluate_on_host
from harness_tui.core.host.text import redact_truncated_keys
from harness_tui.core.models.messages import UserMessage, create_note
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer

MAX_MENTIONS = 20
_MAX_DIRECTORY_ENTRIES = 200
_MIN_ATTACHMENT_CHARS = 1500


class MentionAttacher:
    def __init__(self, permissions: PermissionAuthorizer, read_tracker: FileReadTracker) -> None:
        self._permissions = permissions
        self._read_tracker = read_tracker

    async def attach_mentioned_files(self, agent: Agent, message: UserMessage) -> list[UserMessage]:
        if message.origin != "user" or message.is_verbatim or "@" not in message.text:
            return []
        files, directory, agent_names = agent.host.files, agent.working_directory, tuple(agent.session.agents)
        typed = await files.resolve_mentions(message.text, directory, agent_names)
        mentions = typed.mentions
        if message.display_text:
            # Pasted and piped text often has decorators, and a slash command reports its own missing files.
            typed = await files.resolve_mentions(message.display_text, directory, agent_names)
        if typed.missing_names:
            names_text = ", ".join(f"@{name}" for name in typed.missing_names[:MAX_MENTIONS])
            agent.session.emit_alert(f"Nothing was attached for {names_text}: no such file or directory.")
        if not mentions:
            return []
        if len(mentions) > MAX_MENTIONS:
            agent.session.emit_alert(f"Only the first {MAX_MENTIONS} files that you mention are attached.")
        limits = agent.session.settings.context
        mentions = mentions[:MAX_MENTIONS]
        max_chars = max(
            min(limits.result_limit, min(limits.round_limit, agent.model.window) // len(mentions)),
            _MIN_ATTACHMENT_CHARS,
        )
        notes = []
        for mention in mentions:
            try:
                authorize = partial(self._authorize_mention, agent, mention, is_user_typed=mention in typed.mentions)
                await evaluate_on_host(agent.host, authorize)
                notes.append(await self._build_attachment(agent, mention, max_chars))
            except (HarnessError, OSError) as error:
                error_message = f"@{mention.target.name} was not attached: {agent.session.format_error(error)}"
                agent.session.emit_alert(error_message)
                notes.append(create_note(error_message))
        return notes

    def _authorize_mention(self, agent: Agent, mention: Mention, is_user_typed: bool) -> None:
        """Raise `HarnessError` if a deny rule matches, or a path that the user did not type is private or external.

        The files of skills and plugins do not count as external.
        """
        target = mention.target.real_path
        if reason := self._permissions.get_read_denial_reason(agent, mention.target.path):
            raise HarnessError(reason, "denied")
        if not (is_user_typed or self._permissions.is_always_readable(mention.target.path)) and not (
            target.is_relative_to(agent.working_directory)
            and self._permissions.build_read_filter(agent, agent.working_directory)(target)
        ):
            raise HarnessError("It is private or outside the workspace, and the user did not type its name.", "denied")

    async def _build_attachment(self, agent: Agent, mention: Mention, max_chars: int) -> UserMessage:
        session = agent.session
        target = mention.target
        if mention.is_directory:
            names = [*await agent.host.search.list_directory(agent.name, target.real_path, _MAX_DIRECTORY_ENTRIES + 1)]
            names[_MAX_DIRECTORY_ENTRIES:] = ["[and more]"] * (len(names) > _MAX_DIRECTORY_ENTRIES)
            return create_note("\n".join([f"The user mentions the directory {target.name}, containing:", *names]))
        page = await agent.host.files.read_page(target, max_chars, mention.first_line, mention.line_limit)
        self._read_tracker.record_read(agent, target.real_path, page)
        text = session.config.redactor.redact(f"The user attached {target.name}, so you have read it:\n{page.text}")
        text = redact_truncated_keys(text, session.config.secrets)
        return UserMessage(text, origin="note", images=(page.image,) if page.image else ())
