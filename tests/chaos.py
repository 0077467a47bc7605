"""`make chaos`: paying runs while their processes are killed at random and Postgres crashes.

Two workers each own half of the threads, and a third process races them to decide and resume.
"""

import argparse
import logging
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from planloom import Inbox, tool
from planloom.errors import AlreadyDecidedError, StorageError, ThreadBusyError, UnknownThreadError
from planloom.storage.connect import connect
from planloom.tools.context import ToolContext
from tests.support import bank
from tests.support.bank import Bank, paying_agent
from tests.support.postgres import own_server
from tests.support.processes import Child

SHAPES = [*bank.SHAPES, *bank.OWN_SHAPES]
EXPECTED = (AlreadyDecidedError, StorageError, ThreadBusyError)


class Desk:
    def __init__(self, db, folder):
        logging.disable(logging.WARNING)
        self.db, self.folder, self.inbox, self.agents = db, folder, Inbox(db), {}

    def bank(self, thread_id):
        return Bank(self.folder / thread_id)

    def agent(self, thread_id):
        def slowly(context, key):
            time.sleep(0.03)  # as over a network, so that kills land on both sides of the effect
            result = self.bank(context.thread_id).pay("ann", key)
            time.sleep(0.03)
            return result

        def keyed(to: str, context: ToolContext, idempotency_key: str):
            return slowly(context, idempotency_key)

        def unkeyed(to: str, context: ToolContext):
            return slowly(context, None)

        shape, has_key = kind = SHAPES[int(thread_id) % len(SHAPES)], int(thread_id) // len(SHAPES) % 2
        if kind not in self.agents:
            self.agents[kind] = paying_agent(
                shape, tool(keyed if has_key else unkeyed, name="pay", approval=True), self.db
            )
        return self.agents[kind]

    def decide(self, request):
        if request.type == "tool_approval":
            (self.inbox.approve if random.random() < 0.9 else self.inbox.reject)(request.id, by="chaos")
        elif self.bank(request.thread_id).payments:
            self.inbox.respond(request.id, "paid ann", by="chaos")
        else:
            self.inbox.approve(request.id, by="chaos")

    def finish(self, thread_id):
        try:
            run = self.agent(thread_id).resume(thread_id)
        except UnknownThreadError:
            run = self.agent(thread_id).run("Pay Ann.", thread_id=thread_id)
        while run.pending:
            self.decide(run.pending[0])
            run = self.agent(thread_id).resume(thread_id)

    def unfinished(self, runs):
        ended = connect(self.db).query(
            "SELECT thread_id FROM planloom_runs WHERE status IN ('completed', 'incomplete')"
        )
        return sorted({str(n) for n in range(runs)} - {row["thread_id"] for row in ended}, key=int)


def work(db, folder, runs, half):
    desk = Desk(db, folder)
    while True:
        with suppress(*EXPECTED):
            held = {
                row["thread_id"]
                for row in connect(db).query(
                    "SELECT thread_id FROM planloom_leases WHERE expires_at > planloom_now()"
                )
            }
            for thread_id in [t for t in desk.unfinished(runs) if int(t) % 2 == half and t not in held][:10]:
                desk.finish(thread_id)
        time.sleep(0.05)


def meddle(db, folder):
    desk = Desk(db, folder)
    while True:
        with suppress(*EXPECTED):
            for request in desk.inbox.pending():
                desk.decide(request)
                desk.agent(request.thread_id).resume(request.thread_id)
        time.sleep(0.05)


def audit(desk, runs):
    tally = Counter({"paid twice": 0, "paid without approval": 0, "lost": 0})
    for thread_id in map(str, range(runs)):
        requests = connect(desk.db).query(
            "SELECT id, ticket FROM planloom_requests WHERE thread_id = ?", thread_id
        )
        approvals = {row["id"] for row in requests if '"type":"tool_approval"' in row["ticket"]}
        trail = desk.inbox.audit(thread_id=thread_id)
        approved = [e.at.timestamp() for e in trail if e.event == "approve" and e.request_id in approvals]
        paid = [payment["at"] for payment in desk.bank(thread_id).payments]
        tally["paid twice"] += len(paid) > 1
        tally["paid without approval"] += bool(paid) and not (approved and approved[0] < paid[0])
        # A plan whose payment is rejected in every replan rightly ends incomplete.
        status, rejections = (
            desk.agent(thread_id).resume(thread_id).status,
            sum(e.event == "reject" for e in trail),
        )
        gave_up = status == "incomplete" and rejections == 3
        if (approved and not paid) or not (status == "completed" or gave_up):
            tally["lost"] += 1
            print(f"Thread {thread_id} is {status}: {[entry.event for entry in trail]}")
        tally["rejected three times"] += gave_up
        tally["paid"] += bool(paid)
        tally["unknown outcomes put to a person"] += len(requests) - len(approvals)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs, dice, faults = parser.parse_args().runs, random.Random(24), Counter()
    with own_server(durable=True) as server, tempfile.TemporaryDirectory() as folder:
        desk, deadline = Desk(server.url, Path(folder)), time.monotonic() + 60 + runs
        jobs = [(work, desk.db, desk.folder, runs, half) for half in (0, 1)] + [
            (meddle, desk.db, desk.folder)
        ]
        children = [Child(*job) for job in jobs]
        while desk.unfinished(runs) and time.monotonic() < deadline:
            time.sleep(dice.uniform(0.2, 1.0))
            if dice.random() < 0.04:
                server.restart()
                faults["Postgres crashes"] += 1
                continue
            victim = dice.randrange(len(children))
            stop(children[victim])
            children[victim] = Child(*jobs[victim])
            faults["kills"] += 1
        for child in children:
            stop(child)
        connect(desk.db).query("DELETE FROM planloom_leases")
        tally = audit(desk, runs)
    print(f"{runs} runs:", ", ".join(f"{count} {what}" for what, count in (*faults.items(), *tally.items())))
    raise SystemExit(tally["paid twice"] + tally["paid without approval"] + tally["lost"] > 0)


def stop(child):
    with suppress(ProcessLookupError):
        child.signal(signal.SIGKILL)
    if isinstance(ending := child.result(), Exception):
        raise ending


if __name__ == "__main__":
    main()
