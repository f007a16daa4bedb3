"""Lands an approved task for `tasks approve`: through the app that has its conversation open, or else itself."""

import asyncio
import time

from harness_tui.core.agent import session_store
from harness_tui.core.agent.role import Role
from harness_tui.core.agent.session import Session
from harness_tui.core.bootstrap import build_services
from harness_tui.core.models.catalog import PlaceholderCatalog
from harness_tui.core.settings.config import Config
from harness_tui.core.store.database import Store
from harness_tui.core.team.review.ledger import ReviewLedger

_POLL_SECONDS = 0.1
_APP_TIMEOUT_SECONDS = 5  # for an open app to begin the landing; it may be suspended


async def land_approved_task(config: Config, store: Store, ledger: ReviewLedger, task_id: str) -> None:
    """Return once the approved task has landed, or has stopped for a reason that the ledger records."""
    deadline = time.monotonic() + _APP_TIMEOUT_SECONDS
    while review := ledger.find_landable_review(task_id):
        task, record = review
        if ledger.is_landing(task):
            deadline = time.monotonic() + _APP_TIMEOUT_SECONDS
        elif time.monotonic() > deadline or not session_store.is_session_open(config.paths, task.session):
            info = session_store.create_session(store)
            session = Session(info, config, store, PlaceholderCatalog(config), lambda event: None)
            session.mode = config.restrictions.limit_mode(record.mode)
            try:
                await _land_in_session(session, task_id)
            finally:
                session_store.delete_session(store, config.paths, info.id)
            return
        await asyncio.sleep(_POLL_SECONDS)


async def _land_in_session(session: Session, task_id: str) -> None:
    """`session` is never opened, so it starts no hook, MCP server, schedule or agent."""
    lock = session_store.lock_session(session.paths, session.id)
    try:
        session.add_agent(session_store.LEAD, Role("lead"))
        services = build_services(session)
        session.callbacks.before_close.remove(services.hooks.on_session_closing)
        await services.get_reviews().lander.land_task(task_id)
    finally:
        await session.close()
        lock.release()
