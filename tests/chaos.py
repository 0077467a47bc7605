"""`make chaos`: paying runs while their processes are killed or frozen at random, and Postgres crashes.

Two workers each own half of the threads, and a third process races them to decide and resume. A frozen
process is replaced at once, and woken when its lease has lapsed and its thread has gone on without it.
"""

import argparse
import logging
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from langgraph.graph import START, MessagesState, StateGraph

from planloom import Inbox, from_graph, tool
from planloom.errors import (
    BlockedError,
    DecisionError,
    LeaseLostError,
    StorageError,
    ThreadBusyError,
    UnknownThreadError,
)
from planloom.guards import Guard
from planloom.storage import runs as stored_runs
from planloom.storage.connect import connect
from planloom.storage.leases import LEASE_SECONDS
from planloom.tools.context import ToolContext
from tests.support import bank
from tests.support.agents import ask, thread
from tests.support.bank import Bank, paying_agent
from tests.support.postgres import own_server
from tests.support.processes import Child

COMPILED, ADOPTED = "node of a compiled graph", "node under from_graph"
SHAPES = [*bank.SHAPES, *bank.OWN_SHAPES, COMPILED, ADOPTED]
EXPECTED = (BlockedError, DecisionError, StorageError, ThreadBusyError)
FAULTS = ("paid twice", "paid without approval", "lost", "approvals closed undecided")
FROZEN_SECONDS, AWAKE_SECONDS = LEASE_SECONDS + 3, 2


def shape_of(thread_id):
    return SHAPES[int(thread_id) % len(SHAPES)]


def task_of(thread_id):
    return f"Pay Ann for order {thread_id}"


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

        shape, has_key = kind = shape_of(thread_id), int(thread_id) // len(SHAPES) % 2
        if kind not in self.agents:
            self.agents[kind] = self.build(
                shape, tool(keyed if has_key else unkeyed, name="pay", approval=True)
            )
        return self.agents[kind]

    def build(self, shape, pay):
        agent = paying_agent("react" if shape in (COMPILED, ADOPTED) else shape, pay, self.db)
        graph = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")
        if shape == ADOPTED:
            agent = from_graph(graph, db=self.db)
        agent.agent_config.guards.append(Guard(task=self.is_a_new_order))
        return graph.compile(checkpointer=agent.checkpointer) if shape == COMPILED else agent

    def is_a_new_order(self, task):
        """A process that froze just before it sent an order would otherwise send it a second time."""
        earlier = stored_runs.latest(connect(self.db), task.split()[-1])
        time.sleep(0.03)
        return not (earlier and earlier.has_begun)

    def decide(self, request):
        """Says whether it could."""
        if request.type == "tool_approval":
            (self.inbox.approve if random.random() < 0.9 else self.inbox.reject)(request.id, by="chaos")
        elif self.may_still_act(request) and not self.bank(request.thread_id).payments:
            return False
        elif self.bank(request.thread_id).payments:
            self.inbox.respond(request.id, "paid ann", by="chaos")
        else:
            self.inbox.approve(request.id, by="chaos")
        return True

    def may_still_act(self, request):
        """As the manual says, nobody approves another attempt until the first one's process is gone."""
        frozen_at = (float(file.name) for file in (self.folder / "frozen").iterdir())
        return any(at <= request.created_at.timestamp() for at in frozen_at)

    def advance(self, thread_id):
        """Take it to its end or its next pause, and give its requests."""
        agent = self.agent(thread_id)
        try:
            if shape_of(thread_id) == COMPILED:
                agent.invoke(None, thread(thread_id))
                return self.inbox.pending(thread_id=thread_id)
            with suppress(UnknownThreadError):
                return agent.resume(thread_id).pending
            return agent.run(task_of(thread_id), thread_id=thread_id).pending
        except LeaseLostError:
            with (self.folder / "fenced").open("a") as file:
                print(shape_of(thread_id), file=file)
            raise

    def finish(self, thread_id):
        while (pending := self.advance(thread_id)) and self.decide(pending[0]):
            pass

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
            for thread_id in [t for t in desk.unfinished(runs) if int(t) % 2 == half and t not in held][:20]:
                desk.finish(thread_id)
        time.sleep(0.05)


def meddle(db, folder):
    desk = Desk(db, folder)
    while True:
        with suppress(*EXPECTED):
            for request in desk.inbox.pending():
                if desk.decide(request):
                    desk.advance(request.thread_id)
        time.sleep(0.05)


def audit(desk, runs):
    tally = Counter(dict.fromkeys(FAULTS, 0))
    for thread_id in map(str, range(runs)):
        requests = connect(desk.db).query(
            "SELECT id, ticket FROM planloom_requests WHERE thread_id = ?", thread_id
        )
        approvals = {row["id"] for row in requests if '"type":"tool_approval"' in row["ticket"]}
        trail = desk.inbox.audit(thread_id=thread_id)
        approved = [e.at.timestamp() for e in trail if e.event == "approve" and e.request_id in approvals]
        paid = [payment["at"] for payment in desk.bank(thread_id).payments]
        if len(paid) > 1:
            tally["paid twice"] += 1
            print(f"Thread {thread_id} ({shape_of(thread_id)}) paid {desk.bank(thread_id).payments}: {trail}")
        tally["paid without approval"] += bool(paid) and not (approved and approved[0] < paid[0])
        # A plan whose payment is rejected in every replan rightly ends incomplete.
        desk.advance(thread_id)
        status = stored_runs.latest(connect(desk.db), thread_id).status
        rejections = sum(e.event == "reject" for e in trail)
        gave_up = status == "incomplete" and rejections == 3
        if (approved and not paid) or not (status == "completed" or gave_up):
            tally["lost"] += 1
            print(f"Thread {thread_id} is {status}: {[entry.event for entry in trail]}")
        tally["rejected three times"] += gave_up
        tally["approvals closed undecided"] += any(
            e.event == "closed" and e.request_id in approvals for e in trail
        )
        tally["late results"] += sum(e.event == "late_result" for e in trail)
        tally["paid"] += bool(paid)
        tally["unknown outcomes put to a person"] += len(requests) - len(approvals)
    return tally


@dataclass
class Frozen:
    child: Child
    marker: Path  # named for when it froze

    @classmethod
    def of(cls, child, folder):
        (marker := folder / "frozen" / repr(time.time())).touch()
        child.signal(signal.SIGSTOP)
        return cls(child, marker)

    def tend(self):
        """Wake it when that is due, and later kill it. Says whether it is still there."""
        age = time.time() - float(self.marker.name)
        if age > FROZEN_SECONDS + AWAKE_SECONDS:
            stop(self.child)
            self.marker.unlink()
        elif age > FROZEN_SECONDS:
            self.child.signal(signal.SIGCONT)
        return self.marker.exists()


def disturb(server, desk, runs):
    dice, faults, deadline = random.Random(24), Counter(), time.monotonic() + 120 + runs
    jobs = [(work, desk.db, desk.folder, runs, half) for half in (0, 1)] + [(meddle, desk.db, desk.folder)]
    children, frozen = [Child(*job) for job in jobs], []
    try:
        while ((unfinished := desk.unfinished(runs)) or frozen) and time.monotonic() < deadline:
            time.sleep(dice.uniform(0.2, 1.0))
            frozen, fault = [each for each in frozen if each.tend()], dice.random()
            if not unfinished:
                continue
            if fault < 0.04:
                server.restart()
                faults["Postgres crashes"] += 1
                continue
            victim = dice.randrange(len(children))
            if fault < 0.4:
                frozen.append(Frozen.of(children[victim], desk.folder))
            else:
                stop(children[victim])
            children[victim] = Child(*jobs[victim])
            faults["freezes" if fault < 0.4 else "kills"] += 1
    finally:
        for child in (*children, *(each.child for each in frozen)):
            with suppress(ProcessLookupError):
                child.signal(signal.SIGKILL)
    for child in children:
        stop(child)
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    with own_server(durable=True) as server, tempfile.TemporaryDirectory() as folder:
        desk = Desk(server.url, Path(folder))
        (desk.folder / "frozen").mkdir()
        (desk.folder / "fenced").touch()
        # A graph that its user compiles takes input outside the lease, so it gets that once, beforehand.
        for thread_id in (str(n) for n in range(runs) if shape_of(n) == COMPILED):
            desk.agent(thread_id).invoke(
                ask(task_of(thread_id)), thread(thread_id), interrupt_before=["agent"]
            )
        faults = disturb(server, desk, runs)
        connect(desk.db).query("DELETE FROM planloom_leases")
        tally, fenced = audit(desk, runs), Counter((desk.folder / "fenced").read_text().splitlines())
    print(f"{runs} runs:", ", ".join(f"{count} {what}" for what, count in (*faults.items(), *tally.items())))
    print(f"{fenced.total()} woke to a lost lease:", ", ".join(f"{n} {shape}" for shape, n in fenced.items()))
    raise SystemExit(any(tally[fault] for fault in FAULTS))


def stop(child):
    with suppress(ProcessLookupError):
        child.signal(signal.SIGKILL)
    if isinstance(ending := child.result(), Exception):
        raise ending


if __name__ == "__main__":
    main()
