"""The threads on which statements and users' sync code run."""

import asyncio
import threading

from planloom.plumbing import threads
from tests.support.system import wait_for


def test_work_beyond_the_limit_waits_its_turn_in_order():
    workers, gate, begun = threads.Workers(most=1), threading.Event(), []

    def job(number):
        begun.append(number)
        gate.wait(60)
        return threading.current_thread()

    async def main():
        calls = [workers.call(lambda number=number: job(number)) for number in range(50)]
        wait_for(lambda: begun)
        gate.set()
        return await asyncio.gather(*calls)

    assert len(set(asyncio.run(main()))) == 1
    assert begun == list(range(50))


def test_an_idle_thread_ends_and_another_takes_its_place(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.001)
    workers = threads.Workers(most=1)

    async def main():
        first = await workers.call(threading.current_thread)
        first.join(60)
        return first, await workers.call(threading.current_thread)

    first, second = asyncio.run(main())

    assert not first.is_alive()
    assert second is not first
