"""Wide fan-out, a long inbox and a long life."""

import asyncio
import gc
import json
import sys
import time
from itertools import product

import psycopg

from benchmarks.contenders import LONG_ENOUGH, TOOLS, planloom_react, start
from benchmarks.floors import bare_map
from benchmarks.measuring import Table, clocked, stored_bytes
from benchmarks.work import InstantModel, Script
from planloom import Inbox, react, teams, tree_of_thoughts
from tests.support.postgres import new_database

CALL = "a tool call"


def _wide(width, db):
    silent = InstantModel(script=Script(1))
    hooks = {"propose": lambda task, path: list(map(str, range(width))), "evaluate": lambda task, path: 1}
    return {
        CALL: react(InstantModel(script=Script(2, width)), TOOLS, db=db),
        "a tree node": tree_of_thoughts(silent, breadth=width, depth=1, db=db, **hooks),
        "a map item": teams.map_reduce(react(silent), db=db),
        "a map item that has tools": teams.map_reduce(react(silent, TOOLS), db=db),
        "Floor: a bare subgraph, nothing saved": bare_map(silent, width),
    }


def fan_out(server, rounds):
    cpu, sizes = Table("CPU ms a branch"), Table("KB a branch")
    for _, width in product(range(rounds), (100, 1000)):
        task, repeats = json.dumps(list(range(width))), max(1, 300 // width)
        with new_database(server) as db:
            Inbox(db).pending()
            for kind, graph in _wide(width, db).items():

                def work(graph=graph, task=task, repeats=repeats):
                    for _ in range(repeats):
                        state = asyncio.run(graph.ainvoke({"messages": [("user", task)]}))
                        assert not graph.checkpointer or state["outcome"]["status"] == "completed"

                before = stored_bytes(db)
                cpu.add(kind, width, clocked(work, time.process_time) / width / repeats)
                if graph.checkpointer:
                    sizes.add(kind, width, (stored_bytes(db) - before) / width / repeats / 1024)
    return [
        cpu.over(CALL, "CPU of a branch, over a tool call's"),
        sizes.over(CALL, "Bytes of a branch, over a tool call's"),
        cpu,
        sizes,
    ]


def inbox(server, rounds):
    table = Table("ms for `inbox.pending()`")
    copies = """INSERT INTO planloom_requests (id, thread_id, run_id, agent, status, ticket)
        SELECT n, n, run_id, agent, status, ticket FROM planloom_requests, generate_series(2, %s) n"""
    for count in (1000, 100_000):
        with new_database(server) as db, planloom_react(Script(1, then_pay=True), db) as agent:
            start(agent)
            with psycopg.connect(db, autocommit=True) as connection:
                connection.execute(copies, [count])
            for _ in range(5 * rounds):
                table.add("Planloom", f"{count:,} pending", clocked(Inbox(db).pending))
    return [table]


def memory(server, rounds):
    table = Table("Thousands of allocated blocks, after this many runs")
    with new_database(server) as db:
        agent = react(InstantModel(script=Script(2)), TOOLS, db=db, budget=LONG_ENOUGH)
        for done in range(1, 10_001):
            agent.run("Read it all.")
            if done in (1000, 2500, 5000, 10_000):
                gc.collect()
                table.add("Planloom, Postgres", f"{done:,}", sys.getallocatedblocks() / 1000)
    return [table]
