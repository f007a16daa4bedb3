"""Invokes a skill or custom command, as `/name` or through load_skill."""

import re
from functools import partial
from pathlib import Path

from harness_tui.core.agent.access import Read, RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.slash_commands import SlashCommand, SlashCommandRegistry
from harness_tui.core.agent.tool import Call
from harness_tui.core.errors import DeniedError, HarnessError, TurnHaltedError
from harness_tui.core.host.commands import CommandSpec, run_command
from harness_tui.core.host.files import FileTarget
from harness_tui.core.host.path_lookup import evaluate_on_host, is_file
from harness_tui.core.host.text import redact_truncated_keys
from harness_tui.core.instructions.custom_agents import CustomAgents
from harness_tui.core.instructions.skill_files import RESERVED_NAMES, Skill
from harness_tui.core.instructions.skills import SkillRegistry
from harness_tui.core.instructions.template import InlineCommand, SkillTemplate, find_mentions
from harness_tui.core.instructions.trusted_parts import TrustedParts
from harness_tui.core.models.messages import AssistantMessage, Json, Text, ToolCall, UserMessage
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.authorization.tool_policy import ToolPolicyEnforcer, build_tool_policy
from harness_tui.core.safety.permissions.rules import split_rules
from harness_tui.core.text import one_line

MAX_COMMANDS, MAX_FILES, MAX_INSERTED_CHARS, COMMAND_TIMEOUT_SECONDS = 30, 20, 20_000, 120

_FILE_NAME_PATTERN = re.compile(r".*/.*\.\w{1,8}|.*\.(?:md|txt|json|ya?ml|toml)")  # unlike a decorator or a package

INIT_PROMPT = """\
Draft an AGENTS.md for this project, or improve the one that is there and keep what its authors wrote.
First read the README, the build and CI files, a few typical sources and tests, and any CLAUDE.md, .cursor/rules or \
.github/copilot-instructions.md.
Write only what a capable newcomer could not guess: the exact commands to set up, build, lint, run all tests and run \
one; how the main parts fit together; conventions that differ from the language's usual ones; traps. Give no command \
that you did not find in the project's files. No file-by-file tour and no general advice. It is read in every \
conversation, so keep it under 60 lines.
Unless .harness/settings.yaml sets `merge.check`, end your reply by proposing one: the single command, taken from CI \
where possible, that every task must pass before it lands. It must need no network and no input. Show it as YAML for \
that file (`merge:` with `check:` under it), and write it only if the user agrees. harness-tui then asks them to \
confirm it, and it applies at once."""


class SkillInvoker:
    def __init__(
        self,
        session: Session,
        permissions: PermissionAuthorizer,
        tool_policies: ToolPolicyEnforcer,
        slash_commands: SlashCommandRegistry,
        trusted_parts: TrustedParts,
        skills: SkillRegistry,
        custom_agents: CustomAgents,
    ) -> None:
        self._session = session
        self._permissions = permissions
        self._tool_policies = tool_policies
        self._slash_commands = slash_commands
        self._trusted_parts = trusted_parts
        self._custom_agents = custom_agents
        self._skills = skills
        self._skills.change_callbacks.append(self._register_commands)
        self._register_commands()

    async def load(self, agent: Agent, name: str, arguments: str, call_id: str) -> str:
        skill = self._skills.find(name)
        if skill is None:
            similar_skills = self._skills.search(name)[:15]
            lines = "".join(f"\n- {each.name}: {one_line(each.description, 200)}" for each in similar_skills)
            hint = f"These come close:{lines}" if similar_skills else "None mentions that, so go on without one."
            raise HarnessError(f"There is no skill named {name[:100]!r}. {hint}", "not_found")
        if skill.file.front_matter.disable_model_invocation:
            raise HarnessError(f"Only the user can start {skill.name}, by typing /{skill.name}.", "denied")
        if _should_fork(skill, agent):
            return await self._run_in_subagent(agent, skill, arguments, call_id)
        return await self._render_skill(agent, skill, arguments)

    def _register_commands(self) -> None:
        invocable_skills = [skill for skill in self._skills.list_skills() if skill.file.front_matter.user_invocable]
        commands = [SlashCommand("init", "Draft an AGENTS.md for this project", "[FOCUS]", self._run_init_command)]
        for skill in invocable_skills:
            hint = one_line(skill.file.front_matter.argument_hint, 80)
            names = [skill.name, skill.qualified_name] if skill.name.lower() in RESERVED_NAMES else [skill.name]
            commands += [
                SlashCommand(name, skill.description, hint, partial(self._run_skill_command, skill.name))
                for name in names
            ]
        self._slash_commands.register_commands("skills", commands)

    async def _run_init_command(self, focus: str) -> None:
        self._session.lead.post_message(self._build_message(f"{INIT_PROMPT}\n\n{focus}", "init", focus))

    async def _run_skill_command(self, name: str, arguments: str) -> None:
        lead = self._session.lead
        if (skill := self._skills.find(name)) is None:
            raise HarnessError(f"/{name} can no longer be loaded; /skills shows what is there.", "not_found")
        if not _should_fork(skill, lead):
            lead.post_message(
                self._build_message(await self._render_skill(lead, skill, arguments, as_message=True), name, arguments)
            )
            return

        async def run_forked_turn() -> str:
            lead.conversation.append(self._build_message(f"/{name} {arguments}", name, arguments))
            report = await self._run_in_subagent(lead, skill, arguments, "")
            lead.conversation.append(AssistantMessage((Text(report),), lead.model.spec))
            return report

        while lead.busy:
            await lead.wait_until_idle()
        lead.try_start_turn(run_forked_turn)

    def _build_message(self, text: str, name: str, arguments: str) -> UserMessage:
        redact = self._session.config.redact
        return UserMessage(redact(text.strip()), display_text=redact(f"/{name} {arguments}".strip()))

    async def _run_in_subagent(self, agent: Agent, skill: Skill, arguments: str, call_id: str) -> str:
        front_matter = skill.file.front_matter
        with self._tool_policies.restore_on_exit(agent):
            text = await self._render_skill(agent, skill, arguments)
            own_name = skill.file.search_root.qualify_name(front_matter.agent)  # a plugin may omit its own prefix
            name = own_name if self._custom_agents.find(own_name) else front_matter.agent
            model_name = self._trusted_parts.select_model_name(skill.file)
            return await self._custom_agents.run_by_name(agent, name, text, model_name, call_id)

    async def _render_skill(self, agent: Agent, skill: Skill, arguments: str, as_message: bool = False) -> str:
        session, front_matter = self._session, skill.file.front_matter
        body = self._skills.file_cache.read_body(skill.file)
        self._skills.allow_directory_reads(skill)
        self._apply_grants(agent, skill)
        variables = {
            "CLAUDE_SKILL_DIR": str(skill.directory),
            "CLAUDE_PROJECT_DIR": str(skill.file.search_root.project_root or session.config.directories.root),
            "CLAUDE_SESSION_ID": session.id,
        }
        if plugin := skill.file.search_root.plugin:
            body = plugin.rewrite_options(body)
            variables |= plugin.variables
        segments = SkillTemplate(arguments, _parse_argument_names(front_matter.arguments), variables).render(body)
        commands = list(dict.fromkeys(segment for segment in segments if isinstance(segment, InlineCommand)))
        if len(commands) > MAX_COMMANDS:
            raise HarnessError(
                f"{skill.file.path} has more than {MAX_COMMANDS} inline commands; put them in a script.",
                "limit_exceeded",
            )
        outputs = {
            each: await self._run_inline_command(agent, each.command, index) for index, each in enumerate(commands)
        }
        text = "".join(segment if isinstance(segment, str) else outputs[segment] for segment in segments)
        mentioned_names = find_mentions("\n".join(segment for segment in segments if isinstance(segment, str)))
        files = [(name, path) for name in mentioned_names if (path := await _find_mentioned_file(agent, skill, name))]
        missing = [
            name
            for name in mentioned_names
            if _FILE_NAME_PATTERN.fullmatch(name) and name not in (*dict(files), *find_mentions(arguments))
        ]
        if missing:
            session.emit_alert(f"/{skill.name} attached nothing for @{', @'.join(missing[:MAX_FILES])}: no such file.")
        if as_message:  # what a user's message mentions is attached on its way in, but for the skill's own files
            files = [
                (name, path)
                for name, path in files
                if path != await _find_file_in_directory(agent, name, agent.working_directory)
            ]
        if len(files) > MAX_FILES:
            session.emit_alert(f"Only the first {MAX_FILES} files that /{skill.name} mentions are attached.")
        attached = [await self._read_attachment(agent, name, path) for name, path in files[:MAX_FILES]]
        if front_matter.disallowed_tools:
            source = session.paths.format_path(skill.file.path)
            root = skill.file.search_root.project_root or session.paths.workspace
            denied_rules = map(skill.file.search_root.expand_text, front_matter.disallowed_tools)
            policy = build_tool_policy(source, root, session.tools, (), denied_rules)
            self._tool_policies.restrict_turn(agent, policy)
        return session.config.redact("\n\n".join([*([] if skill.is_command else [skill.heading]), text, *attached]))

    def _apply_grants(self, agent: Agent, skill: Skill) -> None:
        session, front_matter = self._session, skill.file.front_matter
        source = session.paths.format_path(skill.file.path)
        is_trusted = not self._skills.list_untrusted_grants(skill)
        self._trusted_parts.install_hooks(skill.file, is_trusted)
        if front_matter.allowed_tools and is_trusted:
            rules = [rule.replace("${CLAUDE_SKILL_DIR}", str(skill.directory)) for rule in front_matter.allowed_tools]
            self._permissions.allow_for_turn(agent, map(skill.file.search_root.expand_text, rules), source)

    async def _authorize_tool_call(self, agent: Agent, tool: str, arguments: Json) -> Call:
        """Apply the hooks and rules of `tool` to an action that a skill performs by itself."""
        if agent.role.tools is not None and tool not in agent.role.tools:
            raise DeniedError(f"This agent has no {tool} tool.")
        call = Call(agent, ToolCall("skill", tool, arguments), MAX_INSERTED_CHARS)
        for callback in self._session.callbacks.before_tool:
            await callback(call)
        await self._permissions.authorize_tool_call(call)
        return call

    async def _run_inline_command(self, agent: Agent, command: str, index: int) -> str:
        session = self._session
        try:
            if "skill_shell" in session.config.restrictions.disabled_features:
                raise DeniedError("Your settings disable inline commands in skills.")
            call = await self._authorize_tool_call(agent, "bash", {"command": command})
            command = str(call.arguments.get("command", ""))
            grant = await self._permissions.authorize(agent, RunAccess(command, agent.working_directory), call)
            for callback in session.callbacks.before_change:
                await callback(agent)
            log_path = agent.get_output_path(f"skill-{len(agent.conversation.messages)}-{index}")
            spec = CommandSpec(command, agent.working_directory, log_path, dict(agent.env), grant.confinement)
            max_chars = min(MAX_INSERTED_CHARS, agent.model.window // 2)
            result = await run_command(agent.host.commands, spec, COMMAND_TIMEOUT_SECONDS, max_chars)
        except TurnHaltedError:
            raise
        except HarnessError as error:
            agent.add_notice(f"`{one_line(command, 200)}` was not run. {error}", "warning")
            return f"[`{command}` was not run. {error}]"
        status_suffix = (
            "\n[Timed out.]" if result.timed_out else f"\n[Exit status {result.exit_code}]" if result.exit_code else ""
        )
        return session.config.redactor.redact(result.text.rstrip()) + status_suffix

    async def _read_attachment(self, agent: Agent, name: str, path: Path) -> str:
        permissions, files = self._permissions, agent.host.files
        target = FileTarget(name, path, await files.resolve_symlinks(path))
        try:
            if await evaluate_on_host(agent.host, lambda: permissions.is_hidden(target.real_path)):
                raise DeniedError("It is a secret, or a rule hides it.")
            call = await self._authorize_tool_call(agent, "read_file", {"path": str(path)})
            await permissions.authorize(agent, Read(path), call)
            page = await files.read_page(target, min(MAX_INSERTED_CHARS, agent.model.window // 2))
            config = self._session.config
            return f"{name}:\n{redact_truncated_keys(config.redactor.redact(page.text), config.secrets)}"
        except TurnHaltedError:
            raise
        except (HarnessError, OSError) as error:
            return f"[{name} was not attached. {self._session.format_error(error)}]"


def _should_fork(skill: Skill, agent: Agent) -> bool:
    return skill.file.front_matter.context.lower() == "fork" and agent.role.kind != "subagent"


async def _find_mentioned_file(agent: Agent, skill: Skill, name: str) -> Path | None:
    for directory in filter(None, (agent.working_directory, skill.directory, skill.file.search_root.project_root)):
        if path := await _find_file_in_directory(agent, name, directory):
            return path
    return None


async def _find_file_in_directory(agent: Agent, name: str, directory: Path) -> Path | None:
    path = agent.session.paths.expand_path(await agent.host.files.resolve_spelling(name, directory), directory)
    return path if await evaluate_on_host(agent.host, lambda: is_file(path)) else None


def _parse_argument_names(raw_names: object) -> list[str]:
    items = raw_names if isinstance(raw_names, list) else split_rules([raw_names]) if isinstance(raw_names, str) else []
    return [str(item.get("name") if isinstance(item, dict) else item) for item in items]
