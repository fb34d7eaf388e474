"""The old agent stops only when that will be quick."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pinfold.handover import giving
from pinfold.handover.line import Line, Word
from pinfold.handover.threads import Threads
from testing.waiting import running, until


async def test_a_long_write_puts_the_successor_off_and_one_that_hangs_refuses_it(tmp_path, monkeypatch):
    async def ask():
        with contextlib.closing(Line.dial(path)) as line:
            line.send(Word.ASK, generation=2)
            return (await line.receive(*Word))[0].word

    monkeypatch.setattr(giving, "MOST_DELAYS", 2)
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    path, written = Path("line"), threading.Event()
    threads = Threads(lambda name: ThreadPoolExecutor(1))
    write = threads.make("memory").submit(written.wait, 60)
    async with running(giving.await_successor(path, 1, threads)):
        await until(path.exists)
        try:
            assert [await ask() for _ in range(3)] == [Word.LATER, Word.LATER, Word.REFUSE]
        finally:
            written.set()
        await asyncio.wrap_future(write)
        assert await ask() is Word.AGREE
    await threads.finish()
