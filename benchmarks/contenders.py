"""Each framework, set up as its own docs advise. A contender takes a script and a database URL, or None."""

import json
import uuid
from contextlib import contextmanager
from functools import partial

import agents as openai_agents
import pydantic_ai
from deepagents import create_deep_agent
from langchain.agents import create_agent, middleware
from langgraph.checkpoint.postgres import PostgresSaver
from openai.types import responses
from pydantic_ai.models.function import FunctionModel

import planloom
from benchmarks.work import InstantModel, fetch, pay

openai_agents.set_tracing_disabled(True)
LONG_ENOUGH = planloom.Budget(steps=2000)
TOOLS = [planloom.tool(fetch, effect="read"), planloom.tool(pay, approval=True)]


def start(graph, thread_id=None, given=None):
    config = {"configurable": {"thread_id": thread_id or uuid.uuid4().hex}, "recursion_limit": 100_000}
    durability = {"durability": "sync"} if graph.checkpointer else {}
    return graph.invoke(given or {"messages": [("user", "Read it all.")]}, config, **durability)


@contextmanager
def stock_saver(db):
    if db is None:
        yield None
        return
    with PostgresSaver.from_conn_string(db) as saver:
        saver.setup()
        yield saver


@contextmanager
def planloom_react(script, db, profile=None):
    if db:
        planloom.Inbox(db).pending()  # makes the tables
    yield planloom.react(InstantModel(script=script, profile=profile), TOOLS, db=db, budget=LONG_ENOUGH)


@contextmanager
def planloom_create_agent(script, db):
    if db:
        planloom.Inbox(db).pending()
    yield planloom.create_agent(InstantModel(script=script), TOOLS, db=db, budget=LONG_ENOUGH)


@contextmanager
def plain(script, db):
    with stock_saver(db) as saver:
        yield create_agent(InstantModel(script=script), [fetch, pay], checkpointer=saver)


def usual_middleware(model):
    return [
        middleware.ModelCallLimitMiddleware(run_limit=2000),
        middleware.HumanInTheLoopMiddleware({"pay": True}),
        middleware.ToolRetryMiddleware(),
        middleware.SummarizationMiddleware(model, trigger=("tokens", 1_000_000)),
    ]


@contextmanager
def with_middleware(script, db):
    model = InstantModel(script=script)
    with stock_saver(db) as saver:
        yield create_agent(model, [fetch, pay], middleware=usual_middleware(model), checkpointer=saver)


@contextmanager
def deep(script, db):
    with stock_saver(db) as saver:
        yield create_deep_agent(
            InstantModel(script=script), [fetch, pay], interrupt_on={"pay": True}, checkpointer=saver
        )


GRAPHS = {
    "Planloom": planloom_react,
    "Planloom, 128k window": partial(planloom_react, profile={"max_input_tokens": 128_000}),
    "planloom.create_agent": planloom_create_agent,
    "create_agent": plain,
    "create_agent + middleware": with_middleware,
    "Deep Agents": deep,
}


def pydantic_ai_run(script):
    async def reply(messages, info):
        calls = script.calls_after(messages[-1].parts[-1].content)
        parts = [pydantic_ai.ToolCallPart(name, args) for name, args in calls] or [
            pydantic_ai.TextPart("Done.")
        ]
        return pydantic_ai.ModelResponse(
            parts, usage=pydantic_ai.RequestUsage(input_tokens=100, output_tokens=10)
        )

    agent = pydantic_ai.Agent(FunctionModel(reply), tools=[fetch, pay])
    return lambda: (
        agent.run_sync("Read it all.", usage_limits=pydantic_ai.UsageLimits(request_limit=2000)).output
    )


def openai_agents_run(script):
    class Instant(openai_agents.Model):
        async def get_response(self, system_instructions, input, *args, **kwargs):
            output = [
                responses.ResponseFunctionToolCall(
                    type="function_call", name=name, arguments=json.dumps(given), call_id=uuid.uuid4().hex
                )
                for name, given in script.calls_after(input[-1].get("output", ""))
            ]
            text = responses.ResponseOutputText(type="output_text", text="Done.", annotations=[])
            done = responses.ResponseOutputMessage(
                id="1", type="message", role="assistant", status="completed", content=[text]
            )
            return openai_agents.ModelResponse(output or [done], openai_agents.Usage(), None)

        def stream_response(self, *args, **kwargs):
            raise NotImplementedError

    agent = openai_agents.Agent(
        "reader", model=Instant(), tools=[*map(openai_agents.function_tool, (fetch, pay))]
    )
    return lambda: openai_agents.Runner.run_sync(agent, "Read it all.", max_turns=2000).final_output


UNSAVED_ONLY = {"Pydantic AI": pydantic_ai_run, "OpenAI Agents": openai_agents_run}
