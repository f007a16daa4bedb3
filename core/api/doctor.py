"""The checks of `harness-tui doctor`. They need no engine."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import Literal, NamedTuple

from harness_tui.core.agent.session_store import open_store
from harness_tui.core.bootstrap import TOOL_NAMES
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.ignored_items import describe_ignored_items
from harness_tui.core.mcp.probe import probe_servers
from harness_tui.core.models.catalog import ModelCatalog
from harness_tui.core.models.model import Model
from harness_tui.core.models.provider_setup import probe_model
from harness_tui.core.safety.hooks.hooks import list_hook_errors
from harness_tui.core.safety.sandbox.probe import probe_sandbox as probe_sandbox
from harness_tui.core.settings.config import Config
from harness_tui.core.text import pluralize
from harness_tui.core.worktrees.workspace import MIN_GIT_VERSION

_API_LABELS = {"anthropic": "Anthropic Messages", "responses": "OpenAI Responses", "chat": "Chat Completions"}


class DoctorCheckResult(NamedTuple):
    subject: str
    state: Literal["good", "warning", "bad"]
    text: str
    exit_status: int = 0


def _make_failure(subject: str, error: HarnessError) -> DoctorCheckResult:
    return DoctorCheckResult(subject, "bad", str(error), error.exit_status)


async def run_checks(config: Config) -> AsyncIterator[DoctorCheckResult]:
    """Run all checks concurrently, and yield their findings in a fixed order, redacted."""
    executor = Executor(config)
    models = ModelCatalog(config)
    checks: dict[str, Awaitable[list[DoctorCheckResult]]] = {
        "settings": _check_settings(config),
        "plugins": _check_plugins(config),
        "storage": asyncio.to_thread(_check_storage, config),
        "git": _check_git(executor, config),
        "sandbox": _check_sandbox(executor, config),
        "provider": _check_models(models, config),
        "mcp": _check_mcp_servers(config),
        "cluster": _check_cluster(config),
    }
    running = {subject: asyncio.ensure_future(check) for subject, check in checks.items()}
    try:
        for subject, check in running.items():
            try:
                results = await check
            except HarnessError as error:
                results = [_make_failure(subject, error)]
            for result in results:
                yield result._replace(text=config.redact(result.text))
    finally:
        await models.close()
        await executor.close()


async def _check_settings(config: Config) -> list[DoctorCheckResult]:
    ignored = describe_ignored_items(config, TOOL_NAMES)
    files = ", ".join(config.paths.format_path(layer.path) for layer in config.all_layers if not layer.plugin)
    summary = f"Read {files}." if files else f"None yet; yours go in {config.paths.user_settings_file}."
    found = [DoctorCheckResult("settings", "good", summary)]
    hook_problems = set(list_hook_errors(config))
    found += [DoctorCheckResult("hooks" if text in hook_problems else "ignored", "warning", text) for text in ignored]
    if sources := ", ".join(dict.fromkeys(trust_item.source for trust_item in config.untrusted_items)):
        remedy = "open the app to review it, or pass --trust"
        found.append(DoctorCheckResult("trust", "warning", f"What {sources} would run or change is ignored; {remedy}."))
    return found


async def _check_plugins(config: Config) -> list[DoctorCheckResult]:
    if not (config.plugins or config.untrusted_plugins):
        return []
    from harness_tui.core.instructions.plugin_summaries import summarize_plugins

    return [
        DoctorCheckResult(
            "plugin",
            "good" if each.is_trusted else "warning",
            f"{each.title}: {each.contents}. From {config.paths.format_path(each.root)}, by {each.source}.",
        )
        for each in summarize_plugins(config)
    ]


def _check_storage(config: Config) -> list[DoctorCheckResult]:
    with closing(open_store(config.paths)) as store:
        store.check_integrity()
        store.check_writable()
    if store.repair_notice:
        return [DoctorCheckResult("storage", "warning", store.repair_notice)]
    return [DoctorCheckResult("storage", "good", f"Conversations are kept in {store.path}.")]


async def _check_git(executor: Executor, config: Config) -> list[DoctorCheckResult]:
    directory = config.paths.workspace
    if not executor.find_program("git"):
        return [
            DoctorCheckResult("git", "bad", "It is not installed, and checkpoints and teams need it; install git.", 1)
        ]
    version_text = (
        (await executor.run(["git", "--version"], directory, timeout=30)).stdout.decode(errors="replace").strip()
    )
    if tuple(map(int, re.findall(r"\d+", version_text)[:2])) < MIN_GIT_VERSION:
        min_version = ".".join(map(str, MIN_GIT_VERSION))
        return [
            DoctorCheckResult(
                "git", "bad", f"{version_text} cannot land a team's work; install {min_version} or later.", 1
            )
        ]
    rev_parse = await executor.run(["git", "rev-parse", "--git-dir"], directory, timeout=30)
    if rev_parse.exit_code:
        reason = rev_parse.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
        reason = "this directory is not a repository; run `git init`" if "not a git repository" in reason else reason
        return [DoctorCheckResult("git", "warning", f"Teammates get no worktrees of their own, since {reason}.")]
    return [DoctorCheckResult("git", "good", f"{version_text}, in a repository.")]


async def _check_sandbox(executor: Executor, config: Config) -> list[DoctorCheckResult]:
    found = await probe_sandbox(executor, config)
    if found.error:
        return [DoctorCheckResult("sandbox", "warning", f"Commands will ask first, since {found.error} {found.remedy}")]
    return [DoctorCheckResult("sandbox", "good", f"{found.name} confines commands.")]


async def _check_models(models: ModelCatalog, config: Config) -> list[DoctorCheckResult]:
    model = models.resolve("")
    provider = model.provider
    key = f"the key in {provider.key_name}" if provider.key else provider.key_name or "no key"
    found = [
        DoctorCheckResult(
            "provider", "good", f"{provider.name}: {_API_LABELS[provider.api]} at {provider.host}, with {key}."
        )
    ]
    fallbacks = models.list_fallback_models()[0]
    resolvers: tuple[tuple[str, Callable[[], Model]], ...] = (
        ("model", lambda: model),
        ("small", lambda: models.get_small_model(model)),
        *(("fallback", partial(models.resolve, fallback.spec)) for fallback in fallbacks),
    )
    for subject, resolve_model in resolvers:
        try:
            selected = resolve_model()
            is_configured = subject != "small" or config.settings.small_model
            if is_configured and (subject == "model" or selected is not model):
                found.append(DoctorCheckResult(subject, "good", await probe_model(selected)))
        except HarnessError as error:
            found.append(_make_failure(subject, error))
    errors = [("model", text) for text in (*models.allowlist.default_model_errors, *models.find_team_model_name()[1])]
    errors += [("small", text) for text in models.find_small_model_spec()[1]]
    errors += [("fallback", text) for text in models.list_fallback_models()[1]]
    return found + [DoctorCheckResult(subject, "bad", text, SettingsError.exit_status) for subject, text in errors]


async def _check_mcp_servers(config: Config) -> list[DoctorCheckResult]:
    found = [
        DoctorCheckResult("mcp", "good" if is_healthy else "bad", f"{name}: {text}", int(not is_healthy))
        for name, is_healthy, text in await probe_servers(config)
    ]
    untrusted_settings = (trust_item.setting.partition(".") for trust_item in config.untrusted_items)
    names = dict.fromkeys(name for section, _, name in untrusted_settings if section == "mcp_servers")
    found += [DoctorCheckResult("mcp", "warning", f"{name}: not tried, since it is not trusted yet.") for name in names]
    return found or [DoctorCheckResult("mcp", "good", "No servers are set up.")]


async def _check_cluster(config: Config) -> list[DoctorCheckResult]:
    if not (address := config.settings.cluster.address):
        return []
    from harness_tui.core.api.cluster import get_cluster_status

    status = await get_cluster_status(config)
    found = [
        DoctorCheckResult("cluster", "warning", f"Worker {each.name} is refused: {each.reason}")
        for each in status.refused_workers
    ]
    if not status.workers:
        text = f"The scheduler at {address} has no worker; run `harness-tui cluster up HOST...`."
        return [DoctorCheckResult("cluster", "bad", text, 1), *found]
    slots = pluralize(sum(worker.slots for worker in status.workers), "slot")
    text = f"The scheduler at {address} has {pluralize(len(status.workers), 'worker')}, with {slots}."
    return [DoctorCheckResult("cluster", "good", text), *found]
