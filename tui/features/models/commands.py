"""/model and /effort, which change the agent in view."""

from harness_tui.core.settings.restrictions import EFFORT_ORDER
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.base import NARROW_WIDTH
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.features.models.setup_wizard import format_context_window
from harness_tui.tui.state import LEAD

_ADD_PROVIDER_VALUE = "\0add"
_DEFAULT_EFFORT_NAMES = ("default", "auto")


async def switch_model(app: BaseApp, arguments: str) -> None:
    agent = app.main_screen.target_agent
    spec = arguments or await _pick_model(app, agent)
    if spec == _ADD_PROVIDER_VALUE:
        await app.run_command("setup")
    elif spec:
        full_spec = await app.engine.models.set_agent_model(agent, spec)
        app.show_notice(f"{_format_subject(agent)} now uses {full_spec}.")
        if warning := await app.engine.models.check_model_listed(full_spec):
            app.show_notice(warning, "warning")


async def switch_effort(app: BaseApp, arguments: str) -> None:
    agent = app.main_screen.target_agent
    if requested := arguments.lower() or await _pick_effort(app, agent):
        is_default = requested in _DEFAULT_EFFORT_NAMES
        effort = await app.engine.models.set_agent_effort(agent, "" if is_default else requested)
        limit_note = "" if is_default or effort == requested else ", the most that your settings allow"
        app.show_notice(f"{_format_subject(agent)} now uses {effort or 'the default'} effort{limit_note}.")


def _format_subject(agent: str) -> str:
    return "The lead" if agent == LEAD else agent


async def _pick_effort(app: BaseApp, agent: str) -> str | None:
    choice = await app.engine.models.get_model_choice(agent)
    default_description = f"{choice.configured_effort}, from your settings" if choice.configured_effort else ""
    items = [PickerItem("default", "default", "" if choice.effort else "in use", default_description)]
    items += [PickerItem(level, level, "in use" if level == choice.effort else "") for level in EFFORT_ORDER]
    return await app.show_dialog(_EffortPicker(f"Effort · {agent}", items, accept_label="use"))


class _EffortPicker(Picker[str]):
    preferred_width = NARROW_WIDTH


async def _pick_model(app: BaseApp, agent: str) -> str | None:
    current = (await app.engine.models.get_model_choice(agent)).spec
    providers = await app.engine.models.list_providers()
    items_by_provider: dict[str, list[PickerItem[str]]] = {provider: [] for provider in providers}

    async def load_items() -> list[PickerItem[str]]:
        others = [item for group in items_by_provider.values() for item in group if item.value != current]
        return [
            PickerItem(current, current, "in use"),
            *others,
            PickerItem(_ADD_PROVIDER_VALUE, [("Add a provider…", "accent")]),
        ]

    async def load_models(provider: str) -> None:
        """Load one provider's models. Providers load concurrently, so that a slow one delays no other."""
        model_infos = await app.engine.models.list_models(provider)
        specs = {f"{provider}:{model_info.id}": model_info for model_info in model_infos}
        items_by_provider[provider] = [
            PickerItem(spec, spec, format_context_window(model_info)) for spec, model_info in specs.items()
        ]
        picker.reload()

    async def save_default(spec: str) -> None:
        if spec != _ADD_PROVIDER_VALUE:
            resolved = await app.engine.models.save_default_model(spec)
            name = await app.engine.models.find_model_variable()
            override_note = f", unless {name} is set, as it is now" if name else ""
            app.show_notice(f"From now on the app starts with {resolved}{override_note}.")
        picker.close(spec)

    picker = Picker(
        f"Model · {agent}",
        load_items,
        actions={"ctrl+d": ("use as default", save_default)},
        accept_label="use",
        custom_value_factory=str,
    )
    for provider in providers:
        picker.load_content(f"Asking {provider} for its models", load_models(provider))
    return await app.show_dialog(picker)


COMMANDS = [
    Command("model", "Switch the model of the agent in view", switch_model, "[[PROVIDER:]ID]"),
    Command("effort", "Set how hard the agent in view thinks", switch_effort, "[LEVEL]", is_overridable=True),
]
