import asyncio
import signal
import threading
from itertools import count

import pytest
from langchain_core.messages import AIMessage

from planloom import Budget, Model, plan_execute, react, reflexion, tool
from planloom.errors import ConfigError
from planloom.storage import daily
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from tests.support.agents import PATTERNS, build, decide, echo, one_call_model, payments, results
from tests.support.bank import Bank
from tests.support.processes import Child, lapse_leases

PRICE = {"input": 1000, "output": 1000}


def restless(usage=None):
    """Plays any pattern, and never finishes while it has tools."""
    numbers = count()

    def reply(sent):
        system, n = sent.messages[0].text, next(numbers)
        if "You plan;" in system:
            return {"steps": [{"id": name, "goal": "Work."} for name in "abc"]}
        if "strict judge" in system or "You judge" in system:
            return {"passed": False, "score": 5}
        if sent.tools:
            return AIMessage(f"So far {n}.", tool_calls=[call("echo", value=n)], usage_metadata=usage)
        return {"thoughts": [f"Idea {n}."]} if "alternatives" in system else "Partly done."

    return ScriptedModel(reply)


@pytest.mark.parametrize("steps", [1, 2, 7])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_no_pattern_passes_its_step_limit(pattern, steps):
    model = restless()
    run = build(pattern, model, [echo], budget=Budget(steps=steps)).run("Go.")

    assert (run.status, run.reason) == ("budget", "steps")
    assert run.usage.steps == len(model.calls) <= steps
    assert run.answer or steps < 7


def test_the_model_is_told_to_wrap_up_and_the_last_step_has_no_tools():
    model = restless()
    run = react(model, [echo], budget=Budget(steps=10)).run("Go.")

    assert ["Wrap up" in sent.messages[-1].text for sent in model.calls] == [False] * 8 + [True, False]
    assert [bool(sent.tools) for sent in model.calls] == [True] * 9 + [False]
    assert (run.status, run.answer) == ("budget", "Partly done.")


def test_a_call_made_on_the_last_step_does_not_run():
    pay, paid = payments(approval=False)
    run = react(ScriptedModel([call("pay", to="ann")]), [pay], budget=Budget(steps=1)).run("Go.")

    assert (run.status, run.answer, paid) == ("budget", None, [])


@pytest.mark.parametrize(("budget", "reason"), [(Budget(tokens=450), "tokens"), (Budget(usd=0.45), "usd")])
def test_tokens_and_dollars_end_a_run_with_a_partial_answer(budget, reason):
    model = restless({"input_tokens": 60, "output_tokens": 40, "total_tokens": 100})
    run = react(Model(model, price=PRICE), [echo], budget=budget).run("Go.")

    assert (run.status, run.reason, run.answer, run.usage.steps) == ("budget", reason, "Partly done.", 5)
    assert run.usage.usd == pytest.approx(run.usage.tokens / 1000)


def test_under_fan_out_tokens_overshoot_only_by_the_calls_in_flight():
    model = restless({"input_tokens": 100, "output_tokens": 0, "total_tokens": 100})
    boss = ScriptedModel(
        [
            AIMessage(
                "",
                tool_calls=[call("react", goal=str(n)) for n in range(40)],
                usage_metadata={"input_tokens": 1, "output_tokens": 0, "total_tokens": 1},
            )
        ]
    )
    run = react(boss, [tool(react(model, [echo]))], budget=Budget(tokens=500), concurrency=2).run("Go.")

    assert (run.reason, len(model.calls) <= 5 + 2) == ("tokens", True)


def test_children_share_the_limit_and_leave_the_parent_its_last_step(db):
    model = restless()
    child = react(model, [echo], name="child", budget=Budget(steps=1000))
    boss = ScriptedModel([[call("child", goal=str(n)) for n in range(20)], "What I have."])
    run = react(boss, [tool(child)], budget=Budget(steps=9), db=db).run("Go.")

    assert (run.status, run.answer, run.usage.steps, len(model.calls)) == ("budget", "What I have.", 9, 7)


def test_a_childs_own_limit_narrows_and_survives_pauses(db):
    pay, _ = payments()
    model = ScriptedModel([call("pay", to="a"), call("pay", to="b"), "Two paid."])
    child = react(model, [pay], name="child", budget=Budget(steps=3))
    agent = react(one_call_model("child", goal="Pay."), [tool(child)], db=db)
    for _ in range(2):
        run = agent.resume("t") if model.calls else agent.run("Go.", thread_id="t")
        state = decide(agent, run.pending[0])

    assert results(state)[0].items() >= {"status": "budget", "answer": "Two paid."}.items()
    assert (state["outcome"]["status"], state["outcome"]["usage"]["steps"]) == ("completed", 5)


def die_in_the_model(db, calls, first):
    def reply(sent):
        calls.pay("a call")
        signal.raise_signal(signal.SIGKILL)

    agent = react(ScriptedModel(reply), db=db, budget=Budget(steps=2))
    return (agent.run("Go.", thread_id="t") if first else agent.resume("t")).status


def test_a_crash_loop_cannot_pass_the_step_limit(db, tmp_path):
    calls, endings = Bank(tmp_path / "calls"), []
    for attempt in range(3):
        endings.append(Child(die_in_the_model, db, calls, attempt == 0).result())
        lapse_leases(db)

    assert (endings, len(calls.payments)) == ([signal.SIGKILL, signal.SIGKILL, "budget"], 2)


def test_waiting_for_a_person_is_not_counted(db):
    agent = react(one_call_model("pay", to="a"), [payments()[0]], db=db, budget=Budget(seconds=600))
    [request] = agent.run("Go.", thread_id="t").pending
    connect(db).query("UPDATE planloom_runs SET created_at = created_at - 86400, saved_at = saved_at - 86400")

    assert decide(agent, request)["outcome"]["status"] == "completed"


@pytest.mark.parametrize("hung", ["model", "sync tool", "async tool"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_nothing_that_hangs_holds_a_run_past_its_deadline(pattern, hung):
    over = threading.Event()

    async def sleep():
        await asyncio.Event().wait()

    hang = tool(
        sleep if hung == "async tool" else lambda: over.wait(), name="hang", effect="read", timeout=None
    )
    model = ScriptedModel(lambda sent: over.wait()) if hung == "model" else one_call_model("hang")
    run = build(pattern, model, [hang], budget=Budget(seconds=0.2)).run("Go.")
    over.set()

    assert (run.status, run.reason) == ("budget", "seconds")


@pytest.mark.parametrize("pattern", ["react", "reasoning", "plan_execute", "reflexion"])
def test_a_run_goes_on_with_a_larger_budget_and_repeats_nothing(pattern, db):
    pay, paid = payments(approval=False)

    def work(sent):
        done = sum(message.type == "tool" for message in sent.messages)
        return call("pay", to=str(done)) if sent.tools and done < 5 else f"Paid {done}."

    options = {
        "plan_execute": {"planner": lambda task: {"steps": [{"id": "g", "goal": "Pay."}]}},
        "reflexion": {"verify": lambda task, answer: answer == "Paid 5."},
    }
    model = ScriptedModel(work)
    agent = build(pattern, model, [pay], db=db, budget=Budget(steps=4), **options.get(pattern, {}))
    assert agent.run("Go.", thread_id="t").status == agent.resume("t").status == "budget"

    run = agent.resume("t", budget=Budget(steps=20))

    assert (run.status, paid, run.usage.steps) == ("completed", list("01234"), len(model.calls))


def test_a_dollar_limit_needs_a_price_for_every_model():
    priced, unpriced = Model(ScriptedModel(), price=PRICE), ScriptedModel()
    for misuse in (
        lambda: react(unpriced, budget=Budget(usd=1)),
        lambda: react(unpriced).run("Go.", budget=Budget(usd=1)),
        lambda: react(Model(priced, fallbacks=[unpriced]), budget=Budget(usd=1)),
        lambda: plan_execute(priced, planner=unpriced, budget=Budget(usd=1)),
        lambda: reflexion(priced, actor=react(unpriced), budget=Budget(usd=1)),
    ):
        with pytest.raises(ConfigError, match=r"Model\(model, price="):
            misuse()


def test_the_daily_ceiling_is_per_tenant_and_shared_by_agents(db, monkeypatch):
    def agent():
        return react(ScriptedModel(lambda sent: "ok"), db=db, daily=Budget(steps=2))

    statuses = [agent().run("Go.", tenant=t, thread_id=str(n)).status for n, t in enumerate("aaab")]
    assert statuses == ["completed", "completed", "budget", "completed"]
    assert "daily ceiling" in agent().resume("2").state["messages"][-1].text

    monkeypatch.setattr(daily, "_today", lambda: "2100-01-01")
    assert agent().resume("2").status == "completed"
