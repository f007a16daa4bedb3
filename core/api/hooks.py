"""The hooks that are in effect."""

from msgspec import Struct

from harness_tui.core.api.facade import Facade, operation


class HookInfo(Struct, frozen=True, kw_only=True):
    event: str
    text: str  # the command, prompt or URL, redacted
    handler_type: str
    is_async: bool
    matcher: str
    condition: str  # the `if` rule
    agent_type: str
    timeout_seconds: float
    source: str


class HooksApi(Facade):
    @operation
    async def list_hooks(self) -> tuple[HookInfo, ...]:
        return tuple(
            HookInfo(
                event=hook.event,
                text=self._session.config.redact(hook.handler.text.strip()),
                handler_type=hook.handler.type,
                is_async=hook.handler.in_background or hook.handler.async_rewake,
                matcher=hook.matcher.text,
                condition=hook.handler.condition_rule,
                agent_type=hook.agent_type,
                timeout_seconds=hook.timeout_seconds,
                source=hook.source,
            )
            for hook in self._services.hooks.list_hooks()
        )

    @operation
    async def list_errors(self) -> tuple[str, ...]:
        """Return one message for each hook definition that is invalid."""
        return tuple(self._services.hooks.errors)
