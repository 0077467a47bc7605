import asyncio
import datetime
import inspect
import re

import httpx
import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from pydantic import BaseModel, Field

from planloom import Model, ToolContext, ToolError, plan_execute, react, tool
from planloom.runtime.actions import execute
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from planloom.tools import toolbox
from tests.support.agents import PATTERNS, ask, build, decide, echo, one_call_model, payments, results


@pytest.fixture
def waits(monkeypatch):
    """The pauses that retries asked for, without sitting through them."""
    asked, real = [], execute.wait_before_retry
    monkeypatch.setattr(execute, "wait_before_retry", lambda *args: asked.append(real(*args)) or 0)
    return asked


def flaky(*errors, **options):
    left, calls = list(errors), []

    def fetch(n: int = 0):
        calls.append(n)
        if left:
            raise left.pop(0)
        return "fetched"

    return tool(fetch, effect="read", **options), calls


def http_error(status, **headers):
    request = httpx.Request("GET", "http://127.0.0.1")
    return httpx.HTTPStatusError("no", request=request, response=httpx.Response(status, headers=headers))


class Address(BaseModel):
    city: str


def test_a_tool_stays_callable_and_its_hidden_parameters_are_not_shown():
    def ship(
        to: Address, on: datetime.date, idempotency_key: str, who: ToolContext, schema: int = Field(3, gt=0)
    ):
        """Ship it."""
        return [to.city, on.year, len(idempotency_key), who.user, schema]

    declared = tool(ship)
    model = one_call_model("ship", to={"city": "Porto"}, on="2030-01-02")

    assert inspect.signature(declared) == inspect.signature(ship)
    assert declared(Address(city="x"), datetime.date.min, "", ToolContext(), 1) == ["x", 1, 0, None, 1]
    assert list(declared.parameters.schema["properties"]) == ["to", "on", "schema"]
    assert results(react(model, [declared]).run("Go.", user="u").state) == ['["Porto", 2030, 32, "u", 3]']


def test_a_langchain_tool_is_a_write_unless_declared_and_can_take_a_key(sqlite):
    async def send(to: str, idempotency_key: str) -> str:
        """Send mail."""
        return f"{to} {len(idempotency_key)}"

    theirs = StructuredTool.from_function(coroutine=send)
    run = react(one_call_model("send", to="ann"), [theirs], db=sqlite).run("Go.")

    assert (results(run.state), len(connect(sqlite).query("SELECT * FROM planloom_ledger"))) == (
        ["ann 32"],
        1,
    )
    assert list(tool(theirs, effect="read").parameters.schema["properties"]) == ["to"]


@pytest.mark.parametrize(
    ("reply", "kind", "lists"),
    [
        (call("pai", to="a"), "unknown_tool", "Valid: pay"),
        (call("pay", amount="lots"), "invalid_arguments", '"required": ["to"]'),
        (call("pay", to="a", idempotency_key="mine"), "invalid_arguments", '"to"'),
        (
            AIMessage("", invalid_tool_calls=[{"name": "pay", "args": "{to: a", "id": "1", "error": None}]),
            "invalid_arguments",
            '"to"',
        ),
    ],
)
def test_a_bad_call_is_refused_before_approval_with_what_is_valid(reply, kind, lists, sqlite):
    run = react(ScriptedModel([reply, "Sorry."]), [payments()[0]], db=sqlite).run("Go.")

    [result] = results(run.state)
    assert (run.status, result["type"]) == ("completed", kind)
    assert lists in result["hint"]


def test_transient_failures_retry_with_growing_jittered_waits(waits):
    fetch, calls = flaky(ConnectionError(), http_error(503))

    assert results(react(one_call_model("fetch"), [fetch]).run("Go.").state) == ["fetched"]
    assert (len(calls), 0.125 <= waits[0] <= 0.25 <= waits[1] <= 0.5) == (3, True)


@pytest.mark.parametrize(
    "error", [http_error(429, **{"Retry-After": "7"}), ToolError("Busy.", retryable=True, retry_after=7)]
)
def test_retry_after_is_honoured(error, waits):
    react(one_call_model("fetch"), [flaky(error)[0]]).run("Go.")

    assert waits == [7]


@pytest.mark.parametrize(
    "error",
    [http_error(404), ValueError("bad"), ToolError("No."), http_error(429, **{"Retry-After": "3600"})],
)
def test_a_permanent_failure_goes_straight_to_the_model(error):
    fetch, calls = flaky(error)
    react(one_call_model("fetch"), [fetch]).run("Go.")

    assert len(calls) == 1


def test_a_tool_times_out(waits):
    @tool(effect="read", timeout=0.01)
    async def hang():
        await asyncio.Event().wait()

    assert (
        "timed out after 0.01" in results(react(one_call_model("hang"), [hang]).run("Go.").state)[0]["error"]
    )


def test_the_breaker_opens_and_closes_again(waits, monkeypatch):
    fetch, calls = flaky(*[ConnectionError()] * 9)
    agent = react(one_call_model("fetch"), [fetch])

    kinds = [results(agent.run("Go.").state)[0]["type"] for _ in range(4)]
    assert (kinds, len(calls)) == (["ConnectionError"] * 3 + ["circuit_open"], 9)

    monkeypatch.setattr(toolbox, "monotonic", lambda: float("inf"))
    assert results(agent.run("Go.").state) == ["fetched"]


def test_a_read_is_cached_by_arguments_and_user_until_it_expires():
    fetch, calls = flaky(cache=600)
    agent = react(
        ScriptedModel([call("fetch", n=1), call("fetch", n="1"), call("fetch", n=2), "ok"] * 2), [fetch]
    )
    agent.run("Go.", user="a")
    agent.run("Go.", user="b")
    assert calls == [1, 2, 1, 2]

    fetch, calls = flaky(cache=1e-9)
    react(ScriptedModel([call("fetch"), call("fetch"), "ok"]), [fetch]).run("Go.")
    assert len(calls) == 2


def test_fan_out_is_capped():
    running, most = set(), []

    @tool(effect="read")
    async def work(n: int):
        running.add(n)
        most.append(len(running))
        await asyncio.sleep(0.01)
        running.remove(n)

    react(ScriptedModel([[call("work", n=n) for n in range(30)], "ok"]), [work], concurrency=4).run("Go.")

    assert (len(most), max(most)) == (30, 4)


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (
            AIMessage("", tool_calls=[call("pay", to="a")], response_metadata={"finish_reason": "length"}),
            "cut off",
        ),
        (
            AIMessage("", tool_calls=[call("pay", to="a")], response_metadata={"stop_reason": "max_tokens"}),
            "cut off",
        ),
        ([call("pay", to="a")] * 1001, "the limit is 1000"),
    ],
)
def test_no_call_of_an_unusable_reply_runs_and_the_model_is_told(reply, told):
    pay, paid = payments(approval=False)
    model = ScriptedModel([reply, "ok"])

    assert (react(model, [pay]).run("Go.").answer, paid) == ("ok", [])
    assert told in model.calls[1].messages[-1].text


def test_empty_and_repeated_ids_become_unique_and_stay_so_across_a_pause(db):
    def reply(*ids):
        return AIMessage(
            "",
            id="same",
            tool_calls=[{"name": "pay", "args": {"to": str(n)}, "id": i} for n, i in enumerate(ids)],
        )

    model = ScriptedModel([reply("", "x", "x"), reply("x"), "ok"])
    agent = react(model, [payments()[0]], db=db)
    run, shown = agent.run("Go.", thread_id="t"), []
    while run.pending:
        shown.append(run.pending[0].tool_call_id)
        decide(agent, run.pending[0])
        run = agent.resume("t")

    sent = model.calls[-1].messages
    asked = [c["id"] for message in sent if message.type == "ai" for c in message.tool_calls]
    assert asked == [message.tool_call_id for message in sent if message.type == "tool"]
    assert (len(set(filter(None, asked))), sorted(shown)) == (4, sorted(asked))


def test_a_call_written_as_text_is_parsed_only_on_request_and_then_gated(sqlite):
    written = '<tool_call>[{"name": "pay", "arguments": {"to": "ann"}}]</tool_call>'
    pay, _ = payments()

    assert react(ScriptedModel([written]), [pay], db=sqlite).run("Go.").answer == written
    assert react(Model(ScriptedModel([written]), text_calls=True), [pay], db=sqlite).run("Go.").pending[
        0
    ].args == {"to": "ann"}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_nul_or_a_lone_surrogate_is_saved_and_the_run_goes_on(pattern, db):
    odd = "a\0b\ud800c"
    mangle = tool(lambda text, big: {odd: odd, "big": 2**80}, name="mangle", effect="read", approval=True)
    agent = build(pattern, one_call_model("mangle", text=odd, big=2**80), [mangle], db=db)
    [request] = agent.run(odd, thread_id="t", user=odd, context={odd: odd}).pending

    assert request.task == request.args["text"] == "a\0b\ufffdc"
    assert decide(agent, request, {"type": "approve", "by": odd})["outcome"]["status"] == "completed"


def test_a_50_mb_result_reaches_neither_the_model_nor_the_checkpoints(db):
    text = "".join(f"line {n:08}\n" for n in range(3_600_000))

    def pager(**args):
        return lambda sent: call(
            "read_result", result_id=re.search(r"result_id='(\w+)'", sent.text)[1], **args
        )

    model = ScriptedModel([call("dump"), pager(search="line 03000000"), pager(offset=14_000), "ok"])
    agent = react(model, [tool(lambda: text, name="dump")], db=db)
    head, found, page = results(agent.invoke(ask()))

    assert (head[:13], found[:12], page[:13]) == ("line 00000000", "At 42000000:", "line 00001000")
    assert len(model.calls[-1].text) < 30_000
    assert sum(len(str(saved)) for saved in agent.checkpointer.list(None)) < 100_000


def test_a_plan_step_can_refer_into_a_result_that_was_stored_aside():
    rows = tool(lambda: [{"n": n} for n in range(10_000)], name="rows", effect="read")
    steps = [{"id": "a", "tool": "rows"}, {"id": "b", "tool": "echo", "args": {"value": "${a[9999].n}"}}]
    run = plan_execute(ScriptedModel([{"steps": steps}, "ok"]), [rows, echo]).run("Go.")

    assert run.state["results"]["b"]["value"] == 9999
