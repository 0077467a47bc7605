"""Writes that fail, rewinds and rollback."""

import threading

import httpx
import pytest

from planloom import Inbox, ToolError, react, tool
from planloom.errors import AlreadyDecidedError, ThreadWaitingError
from planloom.testing import ScriptedModel, call
from tests.support.agents import ask, decide, one_call_model, payments, results, thread
from tests.support.bank import SHAPES, paying_agent


def failing(error, **options):
    attempts = []

    def pay():
        attempts.append(1)
        raise error

    return tool(pay, **options), attempts


@pytest.mark.parametrize("error", [ValueError("declined"), ToolError("busy", retryable=True)])
def test_a_write_with_no_key_that_raises_is_not_retried(error, db):
    pay, attempts = failing(error, approval=True)
    agent = react(one_call_model("pay"), [pay], db=db)

    result = decide(agent, *agent.run("Go.", thread_id="t").pending)

    assert (len(attempts), results(result)[0]["type"]) == (1, type(error).__name__)


@pytest.mark.parametrize("error", [TimeoutError(), ConnectionResetError(), httpx.ReadError("gone")])
def test_a_write_that_gets_no_answer_asks_a_person_under_a_new_id(error, db):
    pay, attempts = failing(error, approval=True)
    agent = react(one_call_model("pay"), [pay], db=db)
    [approval] = agent.run("Go.", thread_id="t").pending

    [pause] = decide(agent, approval)["__interrupt__"]
    with pytest.raises(AlreadyDecidedError):
        decide(agent, approval)

    assert (pause.value["type"], agent.resume("t").reason, len(attempts)) == ("unknown_outcome",) * 2 + (1,)


def test_a_write_that_outlasts_its_timeout_has_an_unknown_outcome(sqlite):
    never = threading.Event()
    hang = tool(lambda: never.wait(60), name="hang", timeout=0.05)

    assert react(one_call_model("hang"), [hang], db=sqlite).run("Go.").reason == "unknown_outcome"
    never.set()


def test_a_keyed_write_retries_under_one_key_and_then_asks(db):
    keys = []

    def pay(idempotency_key: str):
        keys.append(idempotency_key)
        if len(keys) < 4:
            raise ConnectionError

    agent = react(one_call_model("pay"), [pay], db=db)
    agent.run("Go.", thread_id="t")
    [request] = agent.resume("t").pending
    assert len(keys) == 3

    decide(agent, request)
    agent.run("Pay again.", thread_id="t")

    assert (len(set(keys[:4])), len(set(keys))) == (1, 2)


def test_with_nothing_saved_an_unknown_outcome_is_told_and_its_call_refused():
    pay, attempts = failing(TimeoutError())
    run = react(ScriptedModel([call("pay"), call("pay"), "Please check."]), [pay]).run("Go.")

    assert ([result["type"] for result in results(run.state)], len(attempts)) == (["unknown_outcome"] * 2, 1)


@pytest.mark.parametrize("shape", SHAPES)
def test_no_rewind_or_fork_repeats_a_write_without_approval(shape, db):
    pay, paid = payments(approval=False)
    agent = paying_agent(shape, pay, db)
    agent.run("Pay Ann.", thread_id="t")
    history, asked = list(agent.get_state_history(thread())), 0

    for point in history:
        for pause in agent.invoke(None, point.config).get("__interrupt__", ()):
            assert "rewound or forked" in pause.value["warnings"][0]
            asked += 1
    assert "__interrupt__" in agent.invoke(ask("Pay Ann, please."), history[-2].config)

    assert asked
    assert paid == ["ann"]
    assert decide(agent, *Inbox(db).pending())["outcome"]["status"] == "completed"
    assert paid == ["ann", "ann"]


def test_a_fork_by_update_state_needs_approval_and_an_ordinary_repeat_does_not(db):
    pay, paid = payments(approval=False)
    agent = paying_agent("react", pay, db)
    agent.run("Pay Ann.", thread_id="t")
    assert agent.run("Again.", thread_id="t").status == "completed"
    start = list(agent.get_state_history(thread()))[-2]

    agent.update_state(start.config, ask("Pay Ann now."), as_node="act")

    assert (agent.resume("t").status, paid) == ("waiting", ["ann", "ann"])


def test_rollback_undoes_the_last_run_in_reverse_and_reports_the_rest(db):
    undone, stuck = [], {"2"}

    def release(args, result):
        if args["seat"] in stuck:
            raise ToolError("The desk is closed.")
        undone.append(result)

    @tool(undo=release)
    def hold(seat: str):
        if seat == "taken":
            raise ToolError("Taken.")
        return {"hold": seat}

    child = react(one_call_model("hold", seat="3"), [hold], name="child")
    turn = [call("hold", seat="1"), call("pay", to="ann"), call("hold", seat="taken"), call("hold", seat="2")]
    script = [call("hold", seat="earlier run"), "ok", turn, call("child", goal="Hold 3."), "ok"]
    agent = react(ScriptedModel(script), [hold, payments(approval=False)[0], tool(child)], db=db)
    agent.run("One.", thread_id="t")
    agent.run("Two.", thread_id="t")

    report = agent.rollback("t")

    assert [action.args["seat"] for action in report.undone] == ["3", "1"]
    assert [(action.name, action.reason) for action in report.not_undone] == [
        ("hold", "its undo failed: ToolError: The desk is closed."),
        ("pay", "its tool declares no undo"),
    ]
    stuck.clear()
    assert len(agent.rollback("t").undone) == 3
    assert undone == [{"hold": "3"}, {"hold": "1"}, {"hold": "2"}]


def test_an_undo_whose_outcome_is_unknown_is_not_repeated(db):
    refund, attempts = failing(ConnectionError("gone"))
    agent = paying_agent("react", payments(undo=lambda args, result: refund())[0], db)
    [request] = agent.run("Go.", thread_id="t").pending
    with pytest.raises(ThreadWaitingError):
        agent.rollback("t")
    decide(agent, request)

    assert agent.rollback("t").not_undone == agent.rollback("t").not_undone != []
    assert len(attempts) == 1
