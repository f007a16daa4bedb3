"""The composition root: `build_services` wires a session's services, tools and lifecycle callbacks together."""

from functools import partial

from harness_tui.core.agent.session import Session
from harness_tui.core.bootstrap.callbacks import add_callbacks, add_review_callbacks, add_script_callbacks
from harness_tui.core.bootstrap.services import Services
from harness_tui.core.bootstrap.tools import TOOL_NAMES, build_tools
from harness_tui.core.tools.dispatch import ToolDispatcher

__all__ = ["TOOL_NAMES", "Services", "build_services"]


def build_services(session: Session) -> Services:
    """Construct the services of `session`, and install its tools, dispatcher and lifecycle callbacks."""
    services = Services(
        session,
        TOOL_NAMES,
        on_reviews_built=partial(add_review_callbacks, session.callbacks),
        on_script_services_built=partial(add_script_callbacks, session.callbacks),
    )
    session.add_services(*vars(services).values())
    session.add_tools(*build_tools(services))
    session.loop.dispatch = ToolDispatcher(session, services.permissions).dispatch_tool_calls
    add_callbacks(session.callbacks, services)
    if session.config.flags.needs_script_services:
        services.get_script_services()
    return services
