"""Questions that are answered together, so that a burst of reviews costs the API server a few requests."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

Question = TypeVar("Question")
Answer = TypeVar("Answer")


class Batches(Generic[Question, Answer]):
    """One batch runs at a time for each key, and it begins after each of its questions was asked."""

    def __init__(
        self,
        tasks: asyncio.TaskGroup,
        answer: Callable[[str, list[Question]], Awaitable[list[Answer]]],
        at_once: int,
    ) -> None:
        self._tasks = tasks
        self._answer = answer
        self._slots = asyncio.Semaphore(at_once)
        self._waiting: dict[str, dict[asyncio.Future[Answer], Question]] = {}
        self._workers: dict[str, asyncio.Task[None]] = {}

    async def ask(self, key: str, question: Question) -> Answer:
        future: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        if key not in self._workers:
            self._waiting[key] = {}
            self._workers[key] = self._tasks.create_task(self._serve(key))
        waiting = self._waiting[key]
        waiting[future] = question
        try:
            return await future
        finally:
            del waiting[future]
            if not waiting:  # Callers that hang up must leave no queue of work behind.
                del self._waiting[key]
                self._workers.pop(key).cancel()

    async def _serve(self, key: str) -> None:
        waiting = self._waiting[key]
        while True:
            async with self._slots:
                batch = {future: question for future, question in waiting.items() if not future.done()}
                try:
                    answers = await self._answer(key, list(batch.values())) if batch else []
                except Exception as error:
                    for future in batch:
                        if not future.done():
                            future.set_exception(error)
                else:
                    for future, answer in zip(batch, answers, strict=True):
                        if not future.done():
                            future.set_result(answer)
            await asyncio.sleep(0)  # Those that were answered leave, and the last of them ends this.
