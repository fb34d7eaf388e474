"""Keeps the claims' users on record, so that a restart gives no pod's claim to another."""

import asyncio

import structlog

from pinfold.agent.keeper import Keeper
from pinfold.host.users_record import UsersRecord

log = structlog.get_logger()

# Until then the container that caused the change is starting, and would show its pod to the next agent.
_DELAY_SECONDS = 0.1
_RETRY_SECONDS = 5.0


async def record_users(keeper: Keeper, record: UsersRecord) -> None:
    await keeper.in_sync.wait()  # Before that, the record knows more than the state.
    saved = problem = None
    async for _ in keeper.users_changed.follow():
        await asyncio.sleep(_DELAY_SECONDS)
        while (users := keeper.state.users) != saved:
            try:
                await asyncio.to_thread(record.write, users)
            except OSError as error:
                if str(error) != problem:
                    log.warning("cannot record which pods use the claims; trying again", error=str(error))
                problem = str(error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                saved, problem = users, None
                break
