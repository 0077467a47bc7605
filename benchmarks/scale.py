"""Many threads, wide fan-out, a long inbox and a long life."""

import asyncio
import gc
import json
import sys
import time
import uuid

import psycopg
from langchain.agents import create_agent
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.contenders import LONG_ENOUGH, TOOLS, planloom_react, start
from benchmarks.latency import delayed
from benchmarks.measuring import Table, clocked, stored_bytes
from benchmarks.work import InstantModel, Script, fetch, pay
from planloom import Inbox, react, teams, tree_of_thoughts
from tests.support.postgres import new_database

THREADS = 200


async def _runs_a_second(graph):
    async def one():
        config = {"configurable": {"thread_id": uuid.uuid4().hex}}
        state = await graph.ainvoke({"messages": [("user", "Read it all.")]}, config, durability="sync")
        assert state["messages"][-1].text == "Done."

    await one()
    began = time.perf_counter()
    await asyncio.gather(*(one() for _ in range(THREADS)))
    return THREADS / (time.perf_counter() - began)


async def _on_the_stock_saver(model, db):
    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(db, max_size=10, kwargs=settings, open=False) as pool:
        await (saver := AsyncPostgresSaver(pool)).setup()
        return await _runs_a_second(create_agent(model, [fetch, pay], checkpointer=saver))


def throughput(server, rounds):
    table, model = Table("Runs a second"), InstantModel(script=Script(3))
    contenders = {
        "Planloom": lambda db: _runs_a_second(react(model, TOOLS, db=db)),
        "create_agent": lambda db: _on_the_stock_saver(model, db),
    }
    for _ in range(rounds):
        for name, contender in contenders.items():
            with new_database(server) as db, delayed(db, 0.005) as slow:
                table.add(name, "200 threads of 3 steps, 5 ms latency", asyncio.run(contender(slow)))
    return [table]


def _wide(width, db):
    silent = InstantModel(script=Script(1))
    hooks = {"propose": lambda task, path: list(map(str, range(width))), "evaluate": lambda task, path: 1}
    return {
        "tool calls": react(InstantModel(script=Script(2, width)), TOOLS, db=db),
        "tree nodes": tree_of_thoughts(silent, breadth=width, depth=1, db=db, **hooks),
        "map items": teams.map_reduce(react(silent), db=db),
    }


def fan_out(server, rounds):
    times, sizes = Table("ms a branch"), Table("KB a branch")
    for _ in range(rounds):
        for width in (100, 1000):
            with new_database(server) as db:
                for kind, agent in _wide(width, db).items():
                    Inbox(db).pending()
                    before, task, repeats = (
                        stored_bytes(db),
                        json.dumps(list(range(width))),
                        max(1, 300 // width),
                    )

                    def work(agent=agent, task=task, repeats=repeats):
                        assert all(agent.run(task).status == "completed" for _ in range(repeats))

                    times.add(kind, width, clocked(work) / width / repeats)
                    sizes.add(kind, width, (stored_bytes(db) - before) / width / repeats / 1024)
    return [times, sizes]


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
