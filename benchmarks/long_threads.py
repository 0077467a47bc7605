"""What it costs to come back to a long thread, beside the cost of merely reading its messages."""

import copy
import time
import zlib
from contextlib import ExitStack, contextmanager
from functools import partial
from urllib.parse import urlsplit

import ormsgpack
import psycopg
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

import planloom
from benchmarks.contenders import GRAPHS, TOOLS, start
from benchmarks.measuring import Table, clocked
from benchmarks.work import InstantModel, Script
from tests.support.postgres import new_database

DECISIONS = {"Planloom": {"type": "approve"}, "Deep Agents": {"decisions": [{"type": "approve"}]}}
SERIALIZER = JsonPlusSerializer()
SAMPLES = 3  # a round: each is short, and building the thread is not


def on_both_clocks(work):
    cpu = []
    elapsed = clocked(lambda: cpu.extend([time.process_time(), work(), time.process_time()]))
    return {"elapsed": elapsed, "CPU": (cpu[2] - cpu[0]) * 1000}


def unpacked(blob):
    return ormsgpack.unpackb(blob, ext_hook=lambda code, data: unpacked(data))


def built(blob):
    return SERIALIZER.loads_typed(("msgpack", blob))


READINGS = {"Floor: read the messages": unpacked, "Floor: and build them, as LangGraph does": built}


def read_messages(connection, thread_id, load):
    """No checkpoint is read, and nothing runs."""
    select = "SELECT type, blob FROM checkpoint_writes WHERE thread_id = %s AND channel = 'messages'"
    rows = connection.execute(select, [thread_id], binary=True).fetchall()
    return [load(zlib.decompress(blob) if "zlib" in kind else blob) for kind, blob in rows]


@contextmanager
def copy_of(server, db):
    name = urlsplit(db).path[1:]
    with psycopg.connect(server, autocommit=True) as admin:
        # Postgres copies no database that has a connection, and a pool outlives its agent.
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
        copied = f"{name}_{time.monotonic_ns()}"
        admin.execute(f"CREATE DATABASE {copied} TEMPLATE {name}")
        try:
            yield urlsplit(db)._replace(path=f"/{copied}").geturl()
        finally:
            admin.execute(f"DROP DATABASE {copied} WITH (FORCE)")


def finish(graph, thread_id, given=None):
    messages = start(graph, thread_id, given)["messages"]
    assert messages[-1].text == "Done."
    return messages


def resuming(server, rounds):
    table, paused = Table("ms to approve and finish a 1,000-step thread"), {}

    def add(row, work):
        for clock, milliseconds in on_both_clocks(work).items():
            table.add(row, clock, milliseconds)

    with ExitStack() as databases:
        for name in DECISIONS:
            paused[name] = databases.enter_context(new_database(server))
            with GRAPHS[name](Script(1000, then_pay=True), paused[name]) as graph:
                assert "__interrupt__" in start(graph, "long")
        for _ in range(SAMPLES * rounds):
            for name, decision in DECISIONS.items():
                with copy_of(server, paused[name]) as db, GRAPHS[name](Script(1, then_pay=True), db) as graph:
                    approve = partial(finish, graph, given=Command(resume=decision))
                    for short in ("opens the connections", "short"):
                        start(graph, short)
                    approve("opens the connections")
                    add(name, partial(approve, "long"))
                    if name == "Planloom":
                        add("Planloom, a 1-step thread", partial(approve, "short"))
                        with psycopg.connect(db) as connection:
                            for floor, load in READINGS.items():
                                read_messages(connection, "short", load)
                                add(floor, partial(read_messages, connection, "long", load))
    return [table, table.over("Deep Agents", "Approving and finishing, over Deep Agents")]


def continuing(server, rounds):
    """A floor here is a message on a short thread, plus the least that the long one's messages add to it.

    A run returns every message, and its caller may edit them, so even a cache would have to copy each.
    """
    tables = {clock: Table(f"{clock} ms for a new message, 128k window") for clock in ("elapsed", "CPU")}

    def agent(steps):
        model = InstantModel(script=Script(steps), profile={"max_input_tokens": 128_000})
        return planloom.react(model, TOOLS, db=db, budget=planloom.Budget(steps=None, tokens=None))

    with new_database(server) as db, psycopg.connect(db, autocommit=True) as connection:
        threads = {f"{steps:,} steps": steps for steps in (1000, 10_000)}
        for thread_id, steps in threads.items():
            finish(agent(steps), thread_id)
        chat = agent(1)
        finish(chat, "short")
        for _ in range(SAMPLES * rounds):
            short = on_both_clocks(partial(finish, chat, "short"))
            for thread_id in threads:
                copying = partial(list, map(copy.copy, finish(chat, thread_id)))
                added = {"Floor: copy them from a cache": on_both_clocks(copying)} | {
                    floor: on_both_clocks(partial(read_messages, connection, thread_id, load))
                    for floor, load in READINGS.items()
                }
                whole = on_both_clocks(partial(finish, chat, thread_id))
                for clock, table in tables.items():
                    table.add(thread_id, "Planloom", whole[clock])
                    for floor, times in added.items():
                        table.add(thread_id, floor, short[clock] + times[clock])
    ratios = (table.over("1,000 steps", f"{clock}, over 1,000 steps") for clock, table in tables.items())
    return [*tables.values(), *ratios]
