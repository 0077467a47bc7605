"""The least that the same work can cost on LangGraph, with no budget, lease, ledger or tape."""

from collections import defaultdict
from contextlib import asynccontextmanager

from langchain_core.messages import ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send
from psycopg_pool import AsyncConnectionPool

from benchmarks.work import fetch, pay


def bare_loop(model, checkpointer=None):
    """Async only, as Planloom's graphs are."""
    model = model.bind_tools([fetch, pay])

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def act(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(fetch(**call["args"]), tool_call_id=call["id"]) for call in calls]}

    async def onward(state):
        return "act" if state["messages"][-1].tool_calls else END

    graph = StateGraph(MessagesState).add_node(think).add_node(act)
    graph.add_edge(START, "think").add_conditional_edges("think", onward).add_edge("act", "think")
    return graph.compile(checkpointer)


def bare_map(model, width):
    """A subgraph for each item, and nothing saved."""
    mapper = bare_loop(model)

    async def work(item):
        await mapper.ainvoke({"messages": [("user", str(item))]})

    graph = StateGraph(MessagesState).add_node(work)
    return graph.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(width)]).compile()


class OneInsertSaver(BaseCheckpointSaver):
    """Inserts what a superstep wrote before the next starts. It keeps no checkpoint, and reads nothing."""

    def __init__(self, pool):
        super().__init__()
        self.pool, self.written = pool, defaultdict(list)

    async def aget_tuple(self, config):
        return None

    async def aput_writes(self, config, writes, task_id, task_path=""):
        self.written[config["configurable"]["thread_id"]] += (value for _, value in writes)

    async def aput(self, config, checkpoint, metadata, new_versions):
        if metadata["source"] != "input":
            _, blob = self.serde.dumps_typed(self.written.pop(config["configurable"]["thread_id"], None))
            async with self.pool.connection() as connection:
                await connection.execute("INSERT INTO supersteps VALUES (%s)", [blob])
        return config


@asynccontextmanager
async def one_insert_saver(db):
    async with AsyncConnectionPool(db, max_size=10, kwargs={"autocommit": True}, open=False) as pool:
        async with pool.connection() as connection:
            await connection.execute("CREATE TABLE supersteps (writes BYTEA)")
        yield OneInsertSaver(pool)
