"""`make chaos-workers`: submitted runs with approvals, while workers are killed or the database is down."""

import argparse
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from planloom import Inbox, Threads
from planloom.storage.connect import connect
from tests.operate import payer
from tests.support.bank import Bank
from tests.support.commands import start
from tests.support.postgres import own_server
from tests.support.system import wait_for


def run_fleet(db, folder, runs, most_kills):
    def worker():
        return start("worker", "tests.operate.payer:agent", PLANLOOM_DB=db, BANK=str(folder))

    agent, inbox, dice, tally = payer.agent(db), Inbox(db), random.Random(24), Counter(kills=0)
    banks = {thread: Bank(folder / thread) for thread in (agent.submit("Pay.") for _ in range(runs))}
    workers, deadline, decided = [worker() for _ in range(3)], time.monotonic() + 120 + runs, 0
    try:
        while (
            len(Threads(db).runs(status="completed", limit=2 * runs)) < runs and time.monotonic() < deadline
        ):
            time.sleep(0.2)
            for request in inbox.pending(limit=5):
                if banks[request.thread_id].payments:
                    inbox.respond(request.id, "paid", by="fleet")
                else:
                    inbox.approve(request.id, by="fleet")
                tally[request.type] += 1
                decided += 1
            # Paced by progress, so that the kills land on workers that are at work.
            if tally["kills"] < most_kills and decided > (tally["kills"] + 1) * runs / (most_kills + 1):
                workers[victim := dice.randrange(3)].kill()
                workers[victim].wait()
                workers[victim] = worker()
                tally["kills"] += 1
    finally:
        for process in workers:
            process.kill()
            process.wait()
    tally.update(run.status for run in Threads(db).runs(limit=2 * runs))
    tally["paid once"] = sum(len(bank.payments) == 1 for bank in banks.values())
    return tally


def run_outage(server, folder, seconds, queued, target="agent"):
    """Stop the database under a worker with a run paused, a run in its write, and `queued` more behind it."""
    db, threads = server.url, ["paused", "writing", *map(str, range(queued))]
    agent, inbox, tally = payer.agent(db), Inbox(db), Counter()

    def approve(**which):
        for request in inbox.pending(**which):
            inbox.approve(request.id, by="fleet")
            tally[request.type] += 1

    def leases():
        return connect(db).query("SELECT 1 FROM planloom_leases")

    (folder / "hold").touch()
    for thread_id in threads[:2]:
        agent.submit("Pay.", thread_id=thread_id)
    worker = start(
        "worker", f"tests.operate.payer:{target}", "--concurrency", "1", PLANLOOM_DB=db, BANK=str(folder)
    )
    try:
        wait_for(lambda: len(inbox.pending()) == 2)
        approve(thread_id="writing")
        wait_for(lambda: Bank(folder / "writing").payments)
        for thread_id in threads[2:]:
            agent.submit("Pay.", thread_id=thread_id)
        assert len(Threads(db).runs(status="queued")) == queued
        with server.outage():
            (folder / "hold").unlink()  # the write returns, and there is nowhere to record it
            time.sleep(seconds)
        came_back = time.monotonic()
        wait_for(lambda: Threads(db).runs(thread_id="writing")[0].status != "running")
        tally["seconds to recover"] = round(time.monotonic() - came_back, 1)
        wait_for(
            lambda: approve() or (len(Threads(db).runs(status="completed")) == len(threads) and not leases())
        )
        worker.terminate()
        assert worker.wait(60) == 0
    finally:
        worker.kill()
        worker.wait()
    tally.update(run.status for run in Threads(db).runs())
    tally["paid once"] = sum(len(Bank(folder / thread_id).payments) == 1 for thread_id in threads)
    return tally


def report(title, runs, trial):
    with own_server(durable=True) as server, tempfile.TemporaryDirectory() as scratch:
        tally = trial(server, Path(scratch))
    print(f"{runs} runs, {title}:", ", ".join(f"{n} {what}" for what, n in tally.items()), flush=True)
    return tally["completed"] == tally["paid once"] == tally["tool_approval"] == runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--outage", type=int, default=75, help="seconds")
    options = parser.parse_args()
    runs, seconds = options.runs, options.outage
    passed = [
        report(
            f"an outage of {seconds} s", 22, lambda server, folder: run_outage(server, folder, seconds, 20)
        ),
        report(
            "killed workers", runs, lambda server, folder: run_fleet(server.url, folder, runs, runs // 25)
        ),
    ]
    raise SystemExit(not all(passed))
