"""`make chaos-workers`: submitted runs with approvals, over three workers that are killed at random."""

import argparse
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from planloom import Inbox, Threads
from tests.operate import payer
from tests.support.bank import Bank
from tests.support.commands import start
from tests.support.postgres import own_server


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    count = parser.parse_args().runs
    with own_server(durable=True) as server, tempfile.TemporaryDirectory() as scratch:
        counted = run_fleet(server.url, Path(scratch), count, most_kills=count // 25)
    print(f"{count} runs:", ", ".join(f"{n} {what}" for what, n in counted.items()))
    raise SystemExit(not counted["completed"] == counted["paid once"] == counted["tool_approval"] == count)
