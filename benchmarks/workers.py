"""Real `planloom worker` processes: how soon they wake, how much they hold, and what they cost Postgres."""

import asyncio
import itertools
import os
import socket
import socketserver
import statistics
import subprocess
import tempfile
import threading
import time
import uuid
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from benchmarks.measuring import Table, stored_bytes
from benchmarks.work import InstantModel, Script, fetch
from planloom import Inbox, ToolContext, react, tool
from tests.support.commands import start
from tests.support.pgbouncer import pgbouncer
from tests.support.postgres import new_database
from tests.support.system import wait_for

POLL_SECONDS = 0.5
WAKE_UPS = 8
POLLED = "Worker, polling behind PgBouncer"


def _stamp(task, event):
    """The monotonic clock is the machine's, so one process's times compare with another's."""
    with Path(os.environ["STAMPS"]).open("a") as file:
        file.write(f"{task} {event} {time.monotonic()}\n")


class _StampingModel(InstantModel):
    """A task is the seconds that each reply takes, a colon, and an id."""

    async def _agenerate(self, messages, stop=None, run_manager=None, **settings):
        task = next(message.text for message in messages if message.type == "human")
        if messages[-1].type == "human":
            _stamp(task, "asked")
        if seconds := float(task.partition(":")[0]):
            await asyncio.sleep(seconds)
        result = self._generate(messages, **settings)
        if not result.generations[0].message.tool_calls:
            _stamp(task, "answered")
        return result


@tool(approval=True)
def pay(context: ToolContext) -> str:
    """Pay the bill."""
    _stamp(context.thread_id, "paid")
    return "paid"


def reader(db=None, name="reader"):
    return react(_StampingModel(script=Script(3)), [tool(effect="read")(fetch)], name=name, db=db)


def payer(db=None):
    return react(_StampingModel(script=Script(1, then_pay=True)), [pay], name="payer", db=db)


class _Stamps:
    """When each task reached each event, in whichever process."""

    def __init__(self, file):
        self._file, self._times, self._unread = file, defaultdict(dict), ""

    def __getitem__(self, event):
        self._unread += self._file.read()
        *lines, self._unread = self._unread.split("\n")  # a worker may be halfway through the last
        for task, seen, at in map(str.split, lines):
            self._times[seen][task] = float(at)
        return self._times[event]

    def wait(self, event, *tasks):
        wait_for(lambda: self[event].keys() >= set(tasks))
        return [self[event][task] for task in tasks]


@contextmanager
def _stamping():
    with tempfile.NamedTemporaryFile("r") as file:
        os.environ["STAMPS"] = file.name
        yield _Stamps(file)


@contextmanager
def _worker(agent, db, places=8):
    process = start(
        "worker", f"benchmarks.workers:{agent.__name__}", "--concurrency", str(places), "--db", db
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _task(seconds=0):
    return f"{seconds}:{uuid.uuid4().hex}"


def _submit(agent, seconds=0):
    task = _task(seconds)
    return agent.submit(task, thread_id=task)


def _wait_until_idle(db):
    owed = "SELECT 1 FROM planloom_leases UNION ALL SELECT 1 FROM planloom_submissions"
    with psycopg.connect(db, autocommit=True, prepare_threshold=None) as connection:
        wait_for(lambda: not connection.execute(owed).fetchone())


def _wake_up(db, stamps, *, is_direct=False, phase=None):
    """Milliseconds to the first model call, and from the approval to the tool's call."""

    def begin():
        _wait_until_idle(db)
        time.sleep(0.03 if phase is None else (phase - time.monotonic()) % POLL_SECONDS)
        return time.monotonic()

    agent, inbox, task = payer(db), Inbox(db), _task()
    submitted = begin()
    if is_direct:
        asyncio.run(agent.arun(task, thread_id=task))  # async, as in a worker
    else:
        agent.submit(task, thread_id=task)
    [asked] = stamps.wait("asked", task)
    [request] = wait_for(inbox.pending)
    decided = begin()
    inbox.approve(request.id, by="bench")
    if is_direct:
        asyncio.run(agent.aresume(task))
    [paid] = stamps.wait("paid", task)
    return (asked - submitted) * 1000, (paid - decided) * 1000


def waking(server, rounds):
    table = Table("ms to wake")
    # Spread evenly over the poll's period, as arrivals are.
    phases = [POLL_SECONDS * n / WAKE_UPS for n in range(WAKE_UPS)]
    with ExitStack() as stack:
        stamps = stack.enter_context(_stamping())
        notified, pooled, direct = (stack.enter_context(new_database(server)) for _ in range(3))
        pooled = stack.enter_context(pgbouncer(pooled))
        ways = {
            POLLED: (pooled, [{"phase": phase} for phase in phases]),
            "Worker, notified": (notified, [{}] * WAKE_UPS),
            "Floor: run in the caller's process": (direct, [{"is_direct": True}] * WAKE_UPS),
        }
        for db in (notified, pooled):
            stack.enter_context(_worker(payer, db))
        for db, _ in ways.values():
            Inbox(db).pending()  # makes the tables
        for db in (direct,) * 4 + (notified,) * 4 + (pooled,):
            _wake_up(db, stamps, is_direct=db == direct)
        for _ in range(rounds):
            for name, (db, trials) in ways.items():
                submits, decisions = zip(*(_wake_up(db, stamps, **trial) for trial in trials), strict=True)
                table.add(name, "submit to the first model call", statistics.median(submits))
                table.add(name, "decision to the tool call", statistics.median(decisions))
    return [table, table.over(POLLED, "Over the poll's")]


def _resident_kb(process):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)]))


def _hold(agent, stamps, live, count):
    """Keep `count` runs live, and return the median seconds of the first to start and end at that load."""
    began, before, measured = time.monotonic(), len(live), []
    ramp = 3.0  # as long as a run, so that they do not move in step
    while len(measured) < count / 3:
        for task in live.keys() & stamps["answered"].keys():
            if (submitted := live.pop(task)) > began + ramp:
                measured.append(stamps["answered"][task] - submitted)
        while len(live) < min(count, before + (count - before) * (time.monotonic() - began) / ramp):
            now = time.monotonic()
            live[_submit(agent, seconds=1)] = now
        assert time.monotonic() < began + 180, "the worker has stopped"
        time.sleep(0.01)
    return statistics.median(measured)


def capacity(server, rounds):
    times, summary = Table("Seconds for 3 steps of 1 s, with this many runs live", 2), Table("One worker", 0)
    for _ in range(rounds):
        with _stamping() as stamps, new_database(server) as db, _worker(reader, db, 5000) as worker:
            agent, live = reader(db), {}
            stamps.wait("answered", *(_submit(agent) for _ in range(10)))
            idle_kb, submitted = _resident_kb(worker), time.monotonic()
            alone = stamps.wait("answered", _submit(agent, seconds=1))[0] - submitted
            curve = [(1, alone)]
            while curve[-1][1] < 2 * alone:
                count = max(100, 2 * curve[-1][0])
                curve.append((count, _hold(agent, stamps, live, count)))
            kb_each = (_resident_kb(worker) - idle_kb) / count
        for count, seconds in curve:
            times.add("One worker", count, seconds)
        (fewer, faster), (more, slower) = curve[-2:]
        doubling = fewer + (more - fewer) * (2 * alone - faster) / (slower - faster)
        summary.add("Planloom", "live runs when latency doubles", doubling)
        summary.add("Planloom", "MB when idle", idle_kb / 1024)
        summary.add("Planloom", "KB for each live run", kb_each)
    return [times, summary]


def _drain(db, stamps, count, seconds):
    """Runs a second, of a backlog that comes due all at once, so that submitting takes no CPU meanwhile."""
    parked = reader(db, name="parked")
    tasks = [_submit(parked, seconds) for _ in range(count)]
    with psycopg.connect(db) as connection:
        connection.execute("UPDATE planloom_submissions SET agent = 'reader'")
        # Or each worker would start at its own next poll.
        connection.execute("SELECT pg_notify('planloom_' || 'planloom_runs'::regclass::oid, 'reader')")
    elapsed = max(stamps.wait("answered", *tasks)) - min(stamps.wait("asked", *tasks))
    _wait_until_idle(db)
    return count / elapsed


def two_workers(server, rounds):
    table, places = Table("Runs a second"), 25
    for _ in range(rounds):
        with _stamping() as stamps, new_database(server) as db, ExitStack() as workers:
            for name in ("One worker", "Two workers"):
                workers.enter_context(_worker(reader, db, places))
                _wait_for_workers(db, 1 if name == "One worker" else 2)
                _drain(db, stamps, places + 10, 0)
                table.add(name, f"1 s model, {places} places each", _drain(db, stamps, 4 * places, 1))
                table.add(name, "instant model: bound by CPU", _drain(db, stamps, 6 * places, 0))
    return [table, table.over("One worker", "Over one worker's")]


def _wait_for_workers(db, count):
    listening = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"
    with psycopg.connect(db, autocommit=True) as connection:
        wait_for(lambda: connection.execute(listening).rowcount == count)


@contextmanager
def _counting(db):
    """A loopback proxy that counts the statements of every process, by the protocol's Query and Execute."""
    url, statements = urlsplit(db), Counter()

    class Relay(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            with closing(socket.create_connection((url.hostname, url.port))) as server, suppress(OSError):
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.pass_replies, args=[server], daemon=True).start()
                for size in itertools.chain([4], itertools.repeat(5)):  # the first message has no type
                    if not (head := self.rfile.read(size)):
                        server.shutdown(socket.SHUT_RDWR)
                        break
                    statements[self] += head[:-4] in (b"Q", b"E")
                    server.sendall(head + self.rfile.read(int.from_bytes(head[-4:]) - 4))

        def pass_replies(self, server):
            with suppress(OSError):
                while data := server.recv(1 << 16):
                    self.request.sendall(data)

    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
    proxy.daemon_threads = True
    threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
    place = f"{url.netloc.rpartition('@')[0]}@127.0.0.1:{proxy.server_address[1]}"
    try:
        plain = url._replace(netloc=place, query="sslmode=disable&gssencmode=disable")
        yield plain.geturl(), lambda: sum(list(statements.values()))
    finally:
        proxy.shutdown()
        proxy.server_close()


def _wal_bytes(db):
    with psycopg.connect(db) as connection:
        return int(connection.execute("SELECT pg_current_wal_insert_lsn() - '0/0'").fetchone()[0])


def database_cost(server, rounds):
    table, runs = Table("What a 3-step run costs Postgres"), 60

    def directly(agent, stamps, count):
        assert all(agent.run(_task()).status == "completed" for _ in range(count))

    def one_at_a_time(agent, stamps, count):
        for _ in range(count):
            stamps.wait("answered", _submit(agent))

    def in_a_burst(agent, stamps, count):
        stamps.wait("answered", *[_submit(agent) for _ in range(count)])

    ways = {
        "Run directly": directly,
        "Through a worker, one at a time": one_at_a_time,
        "Through a worker, in a burst": in_a_burst,
    }
    for _ in range(rounds):
        with ExitStack() as stack:
            stamps, db = stack.enter_context(_stamping()), stack.enter_context(new_database(server))
            counted, statements = stack.enter_context(_counting(db))
            agent = reader(counted)
            for name, work in ways.items():
                if work is one_at_a_time:
                    stack.enter_context(_worker(reader, counted))
                readings = []
                for count in (5, runs):
                    work(agent, stamps, count)
                    _wait_until_idle(db)
                    readings.append((statements(), stored_bytes(db) / 1024, _wal_bytes(db) / 1024))
                columns = ("statements", "KB of rows and indexes", "KB of WAL")
                for column, before, after in zip(columns, *readings, strict=True):
                    table.add(name, column, (after - before) / runs)
    return [table]
