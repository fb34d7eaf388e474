"""The threads of one term of an agent. None may write to the host once the next agent has begun."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor

_FREE_SECONDS = 0.5


class Threads:
    def __init__(self, thread: Callable[[str], Executor]) -> None:
        """From now on `asyncio.to_thread` uses them too."""
        self._thread = thread
        asyncio.get_running_loop().set_default_executor(default := ThreadPoolExecutor())
        self._executors: list[Executor] = [default]

    def make(self, name: str) -> Executor:
        self._executors.append(executor := self._thread(name))
        return executor

    async def are_free(self) -> bool:
        """Whether `finish` would be quick. One write of a cpuset can move pages for seconds."""
        probes = [asyncio.wrap_future(executor.submit(lambda: None)) for executor in self._executors]
        _, behind = await asyncio.wait(probes, timeout=_FREE_SECONDS)
        for probe in behind:
            probe.cancel()
        return not behind

    async def finish(self) -> None:
        """Drops the jobs that have not begun, as a crash would, and waits for the others."""
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())
        for executor in self._executors:
            executor.shutdown(wait=False, cancel_futures=True)
        for executor in self._executors:
            await asyncio.to_thread(executor.shutdown)
