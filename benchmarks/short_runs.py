"""Runs of a few steps on Postgres, as most are: their CPU, their first token and their throughput."""

import asyncio
import gc
import time
import uuid
from contextlib import asynccontextmanager
from itertools import product

from langchain.agents import create_agent
from langchain_core.tracers import BaseTracer
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

import planloom
from benchmarks.contenders import LONG_ENOUGH, TOOLS, stock_saver, usual_middleware
from benchmarks.floors import bare_loop, one_insert_saver
from benchmarks.latency import delayed
from benchmarks.measuring import Table
from benchmarks.work import Script, StreamingModel, fetch, pay
from tests.support.postgres import new_database

PEER, FLOOR = "create_agent", "Floor: one insert a superstep"
UNWAITING = "create_agent, not waiting for its saves"  # its default, with which a crash can lose a step
ASYNC_WAYS, SYNC_WAYS = ("astream", "ainvoke", "ainvoke, traced"), ("stream", "invoke")
LATENCY = 0.005
THREADS = 200


class Tracer(BaseTracer):
    """Builds the tree of runs that LangSmith's tracer would send."""

    run_inline = True  # as that one is

    def _persist_run(self, run):
        pass


def begin(graph, way, thread_id=None):
    """Call the method that `way` names. A stream is of tokens."""
    method, _, traced = way.partition(", ")
    config = {"configurable": {"thread_id": thread_id or uuid.uuid4().hex}, "recursion_limit": 100_000}
    options = {"durability": "sync"} if graph.checkpointer and graph.name != UNWAITING else {}
    options |= {"stream_mode": "messages"} if "stream" in method else {}
    given = {"messages": [("user", "Read it all.")]}
    return getattr(graph, method)(given, config | ({"callbacks": [Tracer()]} if traced else {}), **options)


async def run(graph, way, times=1):
    def blocking():
        for _ in range(times):
            result = begin(graph, way)
            assert len([*result]) > 30 if way == "stream" else result["messages"][-1].text == "Done."

    if way in SYNC_WAYS:
        return await asyncio.to_thread(blocking)
    for _ in range(times):
        if way == "astream":
            assert len([chunk async for chunk in begin(graph, way)]) > 30
        else:
            assert (await begin(graph, way))["messages"][-1].text == "Done."
    return None


async def cpu_of_a_run(graph, way, times):
    gc.collect()
    began = time.process_time()
    await run(graph, way, times)
    return (time.process_time() - began) * 1000 / times


@asynccontextmanager
async def stock_savers(server):
    """For sync and for async callers, each on one connection, which is their cheapest form."""
    with new_database(server) as db, stock_saver(db) as blocking:
        async with AsyncPostgresSaver.from_conn_string(db) as saver:
            yield lambda way: blocking if way in SYNC_WAYS else saver


async def _cpu(server, rounds):
    table, model = Table("CPU ms a 3-step run"), StreamingModel(script=Script(3))
    with new_database(server) as db:
        async with stock_savers(server) as saver_for, one_insert_saver(db) as least:
            for way in (*ASYNC_WAYS, *SYNC_WAYS):
                graphs = {
                    PEER: create_agent(model, [fetch, pay], checkpointer=saver_for(way)),
                    "Planloom": planloom.react(model, TOOLS, db=db),
                }
                if way in ASYNC_WAYS:
                    graphs |= {
                        "Planloom, nothing saved": planloom.react(model, TOOLS),
                        FLOOR: bare_loop(model, least),
                        "Floor: nothing saved": bare_loop(model),
                    }
                for graph in graphs.values():
                    await run(graph, way, 5)
                for _, (name, graph) in product(range(3 * rounds), graphs.items()):
                    table.add(name, way, await cpu_of_a_run(graph, way, 10))
    return [table.over(PEER, "CPU of a 3-step run, over create_agent's"), table]


def short_runs(server, rounds):
    return asyncio.run(_cpu(server, rounds))


async def _with_middleware(server, rounds):
    table = Table("CPU ms a run")
    with new_database(server) as db:
        async with stock_savers(server) as saver_for:
            for way, steps in product(("ainvoke", "invoke"), (10, 100)):
                model = StreamingModel(script=Script(steps))
                both = {"model": model, "middleware": usual_middleware(model)}
                ours = both | {"db": db, "budget": LONG_ENOUGH}
                graphs = {
                    PEER: create_agent(tools=[fetch, pay], checkpointer=saver_for(way), **both),
                    "planloom.create_agent": planloom.create_agent(tools=[TOOLS[0], pay], **ours),
                    "the same, every call a write": planloom.create_agent(tools=[fetch, pay], **ours),
                    "Floor: LangChain's, nothing saved": create_agent(tools=[fetch, pay], **both),
                }
                for graph in graphs.values() if steps == 10 else ():
                    await run(graph, way)
                for _, (name, graph) in product(range(rounds), graphs.items()):
                    table.add(
                        name, f"{way}, {steps} steps", await cpu_of_a_run(graph, way, max(1, 30 // steps))
                    )
    return [table.over(PEER, "CPU with the same middleware, over LangChain's")]


def middleware(server, rounds):
    return asyncio.run(_with_middleware(server, rounds))


@asynccontextmanager
async def far_from_postgres(server, model):
    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    with new_database(server) as db, delayed(db, LATENCY) as far:
        ours = planloom.react(model, TOOLS, db=far)
        await asyncio.to_thread(ours.checkpointer.setup)
        async with (
            AsyncConnectionPool(far, max_size=10, kwargs=settings, open=False) as pool,
            one_insert_saver(far) as least,
        ):
            peers = {
                name: create_agent(model, [fetch, pay], checkpointer=AsyncPostgresSaver(pool), name=name)
                for name in (PEER, UNWAITING)
            }
            yield peers | {"Planloom": ours, FLOOR: bare_loop(model, least)}


async def _to_the_first_token(graph, thread_id):
    began = time.perf_counter()
    arrivals = [time.perf_counter() async for _ in begin(graph, "astream", thread_id)]
    return (arrivals[0] - began) * 1000


async def _first_token(server, rounds):
    table = Table("ms to the first token")
    async with far_from_postgres(server, StreamingModel(script=Script(1))) as graphs:
        for attempt, (name, graph) in product(range(-5, 10 * rounds), graphs.items()):
            thread_id = uuid.uuid4().hex
            for message in ("a new thread", "its second message")[: 1 if name == FLOOR else 2]:
                milliseconds = await _to_the_first_token(graph, thread_id)
                if attempt >= 0:
                    table.add(name, message, milliseconds)
    return [table.over(PEER, "Time to the first token, over create_agent's"), table]


def first_token(server, rounds):
    return asyncio.run(_first_token(server, rounds))


async def _throughput(server, rounds):
    table = Table("Runs a second")
    async with far_from_postgres(server, StreamingModel(script=Script(3))) as graphs:
        for graph in graphs.values():
            await asyncio.gather(*(run(graph, "ainvoke") for _ in range(10)))
        for _, (name, graph) in product(range(rounds), graphs.items()):
            began = time.perf_counter()
            await asyncio.gather(*(run(graph, "ainvoke") for _ in range(THREADS)))
            table.add(name, f"{THREADS} threads of 3 steps", THREADS / (time.perf_counter() - began))
    return [table.over(PEER, "Runs a second, over create_agent's"), table]


def throughput(server, rounds):
    return asyncio.run(_throughput(server, rounds))
