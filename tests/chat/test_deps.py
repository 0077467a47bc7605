"""Live objects for tools: made for each stretch of a run, always closed, and never saved."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager

import anyio
import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.load import dumps
from langchain_core.tools import tool as langchain_tool

from planloom import (
    Inbox,
    Threads,
    ToolContext,
    react,
    reflexion,
    teams,
    tool,
)
from planloom.errors import HookError, ModelCallError
from planloom.testing import ScriptedModel, call, replay
from planloom.workers.advance import Crew
from tests.chat.test_per_run import every_kind, every_loop, obliging
from tests.support.stored import everything_stored


class Client:
    def __init__(self, tenant, log):
        self.tenant, self.log, self.is_open, self.secret = tenant, log, True, "sk-live-marker"

    def use(self, what):
        assert self.is_open
        self.log.append(f"{what} {self.tenant}")
        return "ok"


class Clients(list):
    """The log of what was opened, used and closed."""

    @contextmanager
    def blocking(self, run):
        client = Client(run.tenant, self)
        client.use("open")
        yield client
        client.use("close")
        client.is_open = False

    @asynccontextmanager
    async def in_a_task_group(self, run):
        async with anyio.create_task_group():  # which only the task that entered it may leave
            with self.blocking(run) as client:
                yield client


@pytest.fixture
def log():
    return Clients()


@pytest.fixture(params=["blocking", "in_a_task_group"])
def factory(request, log):
    return getattr(log, request.param)


@tool(effect="read")
def look_up(order: str, ctx: ToolContext) -> str:
    return ctx.deps.use("read")


@tool(undo=lambda args, result, run: run.deps.use("undo"))
def pay(cents: int, ctx: ToolContext) -> str:
    return ctx.deps.use("pay")


def paying():
    return ScriptedModel(lambda sent: "Done." if sent.messages[-1].type == "tool" else call("pay", cents=5))


@every_kind
def test_they_are_made_once_for_a_run_and_reach_every_tool_below(build, log):
    build(ScriptedModel(obliging), [look_up], deps_factory=log.in_a_task_group).run("Help", tenant="acme")

    assert (log[0], set(log[1:-1]), log[-1]) == ("open acme", {"read acme"}, "close acme")


def test_a_plain_or_async_function_or_a_fixed_object_will_do(log):
    async def make(run):
        return Client("b", log)

    for options in (
        {"deps_factory": lambda run: Client("a", log)},
        {"deps_factory": make},
        {"deps": Client("c", log)},
    ):
        react(ScriptedModel(obliging), [look_up], **options).run("Help")

    assert log == ["read a", "read b", "read c"]


def test_a_members_own_are_made_once_of_its_parents_and_closed_first(log):
    @contextmanager
    def narrower(run):
        yield Client(f"{run.deps.tenant}'s member", log)
        run.deps.use("close the member of")

    model = ScriptedModel(obliging)
    mapper = react(lambda run: run.deps.use("choose for") and model, [look_up], deps_factory=narrower)
    teams.map_reduce(mapper, deps_factory=log.blocking).run("a\nb\nc", tenant="acme")

    assert set(log[1:-2]) == {"choose for acme's member", "read acme's member"}
    assert log[-2:] == ["close the member of acme", "close acme"]


@every_loop
def test_a_worker_makes_them_for_each_stretch_and_saves_nothing_of_them(build, db, log):
    def advance():
        agent = build(paying(), [tool(pay, approval=True)], deps_factory=log.in_a_task_group, db=db, name="a")
        asyncio.run(Crew([agent]).advance("t", "a"))

    build(paying(), [pay], deps_factory=log.blocking, db=db, name="a").submit(
        "Pay", thread_id="t", tenant="acme"
    )
    advance()
    assert log == ["open acme", "close acme"]
    Inbox(db).approve(Inbox(db).pending()[0].id, by="boss")
    advance()

    assert log[2:] == ["open acme", "pay acme", "close acme"]
    assert "sk-live-marker" not in everything_stored(db)


def test_they_are_closed_after_a_failure(factory, log):
    with pytest.raises(ModelCallError):
        react(ScriptedModel([ValueError("down")]), deps_factory=factory).run("Help", tenant="acme")

    assert log == ["open acme", "close acme"]


@every_loop
def test_they_are_closed_when_a_stream_is_abandoned(build, factory, log):
    agent = build(ScriptedModel(obliging), [look_up], deps_factory=factory)
    stream = agent.stream({"messages": "Help"}, {"configurable": {"tenant": "acme"}}, stream_mode="updates")
    next(stream)
    stream.close()

    assert (log[0], log[-1]) == ("open acme", "close acme")


def test_they_are_closed_when_the_loop_ends_with_a_stream_still_open(factory, log, caplog):
    agent, kept = react(ScriptedModel(obliging), [look_up], deps_factory=factory), []

    async def leave():
        kept.append(
            agent.astream({"messages": "Help"}, {"configurable": {"tenant": "acme"}}, stream_mode="updates")
        )
        await anext(kept[0])

    asyncio.run(leave())

    assert (log[0], log[-1]) == ("open acme", "close acme")
    assert "InvalidStateError" not in caplog.text


@every_loop
def test_a_langchain_tool_gets_the_very_object_and_its_callbacks_are_not_shown_it(build):
    client, got, traced = {"lock": threading.Lock(), "key": "sk-live-marker"}, [], []

    class Tracer(BaseCallbackHandler):
        def on_tool_start(self, serialized, input_str, **more):
            traced.append(f"{input_str} {dumps(more.get('inputs'))}")

    @langchain_tool
    def look_up(order: str, ctx: ToolContext) -> str:
        """Find an order."""
        got.append(ctx.deps)
        return "ok"

    build(ScriptedModel(obliging), [look_up], deps=client).invoke(
        {"messages": "Help"}, {"callbacks": [Tracer()]}
    )

    assert got[0] is client
    assert "order" in traced[0]
    assert "sk-live-marker" not in traced[0]


def test_a_write_under_way_keeps_them_when_its_caller_is_cancelled(factory, log, sqlite):
    async def cancel_in_the_write():
        began, may_end = asyncio.Event(), asyncio.Event()

        async def pay(cents: int, ctx: ToolContext):
            began.set()
            await may_end.wait()
            return ctx.deps.use("pay")

        running = asyncio.create_task(
            react(paying(), [pay], deps_factory=factory, db=sqlite).arun("Pay", tenant="acme")
        )
        await began.wait()
        running.cancel()
        await asyncio.wait([running], timeout=0.05)
        may_end.set()
        await asyncio.gather(running, return_exceptions=True)

    asyncio.run(cancel_in_the_write())

    assert log == ["open acme", "pay acme", "close acme"]


def test_what_a_slow_factory_makes_after_its_run_was_cancelled_is_closed(sqlite):
    began, may_end, closed = threading.Event(), threading.Event(), threading.Event()

    @contextmanager
    def slow(run):
        began.set()
        may_end.wait(30)
        yield
        closed.set()

    agent, runs = react(ScriptedModel(), deps_factory=slow, db=sqlite), []
    running = threading.Thread(target=lambda: runs.append(agent.run("Help", thread_id="t")))
    running.start()
    assert began.wait(30)
    agent.cancel("t")
    running.join()
    may_end.set()

    assert (runs[0].status, closed.wait(30)) == ("cancelled", True)


@every_loop
def test_to_cancel_a_waiting_run_or_read_a_finished_one_calls_no_hook(build, log, sqlite):
    agent = build(lambda run: paying(), [tool(pay, approval=True)], deps_factory=log.blocking, db=sqlite)
    agent.run("Pay", thread_id="t", tenant="acme")
    agent.cancel("t")

    assert (agent.resume("t").status, log) == ("cancelled", ["open acme", "close acme"])


def test_a_failure_to_close_is_logged_and_costs_no_answer(caplog):
    @contextmanager
    def leaky(run):
        yield
        raise OSError("stuck")

    assert react(ScriptedModel(["Done."]), deps_factory=leaky).run("Help").answer == "Done."
    assert "stuck" in caplog.text


@every_loop
def test_a_rollback_makes_them_for_the_runs_own_tenant(build, db, log):
    agent = build(paying(), [pay], deps_factory=log.in_a_task_group, db=db)
    agent.run("Pay", thread_id="t", tenant="acme")

    assert len(agent.rollback("t").undone) == 1
    assert log[3:] == ["open acme", "undo acme", "close acme"]


def test_a_rollback_makes_a_members_and_can_be_tried_again_if_that_fails(log, sqlite):
    def team(factory):
        return teams.pipeline([react(paying(), [pay], deps_factory=factory)], db=sqlite)

    team(log.blocking).run("Pay", thread_id="t", tenant="acme")
    with pytest.raises(HookError):
        team(lambda run: 1 / 0).rollback("t")

    assert len(team(log.blocking).rollback("t").undone) == 1
    assert log[3:] == ["open acme", "undo acme", "close acme"]


def test_reflexion_undoes_with_the_same_ones(log):
    model = ScriptedModel([call("pay", cents=5), "Wrong.", "Do not pay.", "Right."])
    agent = reflexion(model, [pay], verify=lambda task, answer: answer == "Right.", deps_factory=log.blocking)
    agent.run("Help", tenant="acme")

    assert log == ["open acme", "pay acme", "undo acme", "close acme"]


def test_a_fork_makes_them_and_a_replay_only_if_a_hook_reads_them(factory, log, sqlite, tmp_path):
    async def on_the_loop(run):
        return run.deps.tenant

    def build(prompt):
        return react(ScriptedModel(obliging), [look_up], prompt=prompt, deps_factory=factory, db=sqlite)

    build("acme").run("Help", thread_id="t", tenant="acme")
    build("acme").fork("t", step=1)
    assert log == ["open acme", "read acme", "close acme"] * 2
    Threads(sqlite).export("t", file := tmp_path / "t.json")
    log.clear()

    replay(file, build("acme"))
    assert log == []
    replay(file, build(lambda run: run.deps.tenant))
    replay(file, build(on_the_loop))
    assert log == ["open acme", "close acme"] * 2


def test_one_tenants_broken_client_opens_no_circuit_for_another(monkeypatch):
    monkeypatch.setattr("planloom.runtime.actions.execute.ATTEMPTS", 1)

    @tool(effect="read")
    def look_up(order: str, ctx: ToolContext) -> str:
        if ctx.deps == "down":
            raise ConnectionError
        return "found"

    model = ScriptedModel(obliging)
    agent = react(model, [look_up], deps_factory=lambda run: run.tenant)
    for tenant in ["down"] * 4 + ["up"]:
        agent.run("Help", tenant=tenant)

    assert "circuit_open" in model.calls[-3].text
    assert model.calls[-1].messages[-1].text == "found"
