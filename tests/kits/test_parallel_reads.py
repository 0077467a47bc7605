import asyncio
import json
import signal

import pytest

from planloom import Inbox, Threads, create_agent, react, tool
from planloom.errors import ConfigError
from planloom.kits import code_tool
from planloom.storage import results as stored_results
from planloom.testing import ScriptedModel, call, replay
from tests.support.agents import PATTERNS, build, echo, one_call_model, payments, results
from tests.support.bank import Bank
from tests.support.processes import Child, lapse_leases


def agent_for(code, *tools, calls=1000, **options):
    model = one_call_model("run_python", code=code)
    return react(model, [code_tool(parallel=True, calls=calls), *tools], **options)


def last_first():
    """A read that ends only after the next one has, so three of them must run together."""
    ended = [asyncio.Event() for _ in range(3)]

    async def look(n: int):
        if n < 2:
            await ended[n + 1].wait()
        ended[n].set()
        return n * 10

    return tool(look, effect="read", timeout=30)


def test_reads_run_together_and_the_writes_that_follow_keep_their_order(sqlite, tmp_path):
    pay, paid = payments(approval=False)
    code = "[pay(str(seen)) for seen in parallel([('look', {'n': n}) for n in range(3)])]"
    agent = agent_for(code, last_first(), pay, db=sqlite)

    ran = agent.run("Go.", thread_id="t")
    Threads(sqlite).export("t", tmp_path / "run.json")

    assert results(replay(tmp_path / "run.json", agent).state) == results(ran.state)
    assert paid == ["0", "10", "20"]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_pattern_can_read_in_parallel(pattern):
    model = one_call_model("run_python", code="sum(parallel([('echo', {'value': 2121})] * 2))")

    build(pattern, model, [code_tool(parallel=True), echo]).run("Go.")

    assert any("4242" in sent.text for sent in model.calls)


@pytest.mark.parametrize(
    ("calls", "error"),
    [
        ("[('look', {}), ('pay', {'to': 'ann'})]", "Call pay() by itself"),
        ("[('look', {}), ('clerk', {'goal': 'Pay.'})]", "Call clerk() by itself"),
        ("[('look', {}), ('lok', {})]", "knows no tool 'lok'"),
        ("[('look', {})] * 6", "may make 5 calls"),
        ("['look']", "one list of names and arguments"),
        ("", "one list of names and arguments"),
    ],
)
def test_a_list_that_cannot_run_is_refused_whole(calls, error):
    pay, ran = payments(approval=False)
    look = tool(lambda: ran.append("look"), name="look", effect="read")
    agent = agent_for(f"parallel({calls})", look, pay, react(ScriptedModel(), name="clerk"), calls=5)

    assert error in results(agent.run("Go.").state)[0]["error"]
    assert ran == []


def test_the_first_failure_in_the_list_is_raised_and_can_be_caught():
    invert = tool(lambda n: 1 / n, name="invert", effect="read")
    code = "try:\n  parallel([('invert', {'n': n}) for n in (1, 0, 'x')])\nexcept RuntimeError as e: print(e)"

    told = results(agent_for(code, invert).run("Go.").state)[0]

    assert "ZeroDivisionError" in told and "TypeError" not in told


def test_reads_that_need_approval_are_all_asked_for_and_none_is_repeated(sqlite):
    seen, inbox = [], Inbox(sqlite)
    look = tool(
        lambda n: seen.append(n) or n, name="look", effect="read", approval=lambda args: args["n"] != 1
    )
    agent = agent_for("parallel([('look', {'n': n}) for n in range(3)])", look, db=sqlite)

    first, last = sorted(agent.run("Go.", thread_id="t").pending, key=lambda request: request.args["n"])
    inbox.approve(last.id, by="ops")
    assert [request.id for request in agent.resume("t").pending] == [first.id]
    inbox.approve(first.id, by="ops")

    assert json.loads(results(agent.resume("t").state)[0]) == [0, 1, 2]
    assert sorted(seen) == [0, 1, 2]


def test_under_create_agent_a_write_from_before_a_pause_is_not_taken_for_another(sqlite):
    pay, paid = payments(approval=False)
    look = tool(lambda: "bob", name="look", effect="read", approval=True)
    model = one_call_model("run_python", code="pay('ann')\npay(parallel([('look', {})])[0])")
    agent = create_agent(model, [code_tool(parallel=True), pay, look], db=sqlite)

    Inbox(sqlite).approve(agent.run("Go.", thread_id="t").pending[0].id, by="ops")

    assert (agent.resume("t").status, paid) == ("completed", ["ann", "bob"])


def reader(folder, db, is_killed):
    """The first read is still running when the process dies, with the other two in the journal."""
    put, journalled = stored_results.put, []

    def put_and_die(*args):
        put(*args)
        journalled.extend(text for text in args[3:4] if '"asked"' in text)
        if len(journalled) == 3:
            signal.raise_signal(signal.SIGKILL)

    async def look(n: int, idempotency_key: str):
        Bank(folder / "reads").pay(f"{n} {idempotency_key}")
        if is_killed and n == 0:
            await asyncio.Event().wait()
        return n

    code = "pay('before')\npay(str(parallel([('look', {'n': n}) for n in range(3)])))"
    pay = tool(lambda to: Bank(folder / "payments").pay(to), name="pay")
    agent = agent_for(code, tool(look, effect="read"), pay, db=db)
    if is_killed:
        stored_results.put = put_and_die
    return (agent.run("Go.", thread_id="t") if is_killed else agent.resume("t")).status


def test_after_a_kill_only_the_unfinished_read_is_made_again_under_the_same_id(db, tmp_path):
    assert Child(reader, tmp_path, db, True).result() == signal.SIGKILL
    lapse_leases(db)
    assert reader(tmp_path, db, False) == "completed"

    reads, paid = ([p["to"] for p in Bank(tmp_path / name).payments] for name in ("reads", "payments"))
    assert sorted(read[0] for read in reads) == ["0", "0", "1", "2"] and len(set(reads)) == 3
    assert paid == ["before", "[0, 1, 2]"]


def test_agents_inside_parallel_reads_each_go_on_from_their_own_pause(sqlite):
    look = tool(lambda name: name.upper(), name="look", effect="read", approval=True)
    last = lambda sent: sent.messages[-1]  # noqa: E731
    clerk = react(
        ScriptedModel(lambda s: last(s).text if last(s).type == "tool" else call("look", name=last(s).text)),
        [look],
    )

    async def ask(name: str):
        return (await clerk.ainvoke({"messages": [("user", name)]}))["messages"][-1].text

    agent = agent_for("parallel([('ask', {'name': n}) for n in 'abc'])", tool(ask, effect="read"), db=sqlite)

    ran = agent.run("Go.")
    for _ in "abc":
        Inbox(sqlite).approve(ran.pending[-1].id, by="ops")
        ran = agent.resume(ran.thread_id)

    assert json.loads(results(ran.state)[0]) == ["A", "B", "C"]


def test_the_name_is_taken_only_on_request():
    own = tool(lambda: "mine", name="parallel", effect="read")
    without = react(one_call_model("run_python", code="parallel()"), [code_tool(), own])

    assert (
        results(without.run("Go.").state)
        == results(agent_for("parallel_()", own).run("Go.").state)
        == ["mine"]
    )
    assert "parallel" not in code_tool().description  # which exports of earlier runs hold a digest of
    with pytest.raises(ConfigError, match="Rename that variable"):
        code_tool({"parallel": 1}, parallel=True)
