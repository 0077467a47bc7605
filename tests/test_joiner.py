"""A plan notices when a step came to nothing."""

import threading

import pytest
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from planloom import Budget, Verdict, plan_execute
from planloom.testing import ScriptedModel, call
from tests.chat.writers import shown
from tests.support.agents import echo, payments
from tests.test_plan_execute import broken, pays, plan, say

FAILURES = [{"error": "down"}, '{"error": "down"}', {"success": False}, "Error: no such user"]
NOTHINGS = [[], "[]", {}, {"query": "ann", "results": [], "total": 0}]


def run_of(script, **options):
    pay, paid = payments(approval=False)
    model = ScriptedModel(script)
    return plan_execute(model, [echo, pay, broken], **options).run("Pay Ann.", thread_id="t"), paid, model


@pytest.mark.parametrize("result", FAILURES + NOTHINGS, ids=str)
@pytest.mark.parametrize(
    "rest",
    [[pays("p", "x ${a}")], [pays("p", "ann", after=["a"])], [say("b", "got ${a}"), pays("p", "${b}")]],
    ids=["refers", "after", "through a read"],
)
def test_no_write_runs_on_an_input_that_failed_or_found_nothing(result, rest):
    run, paid, model = run_of([plan(say("a", result), *rest), "I could not pay."])

    assert (paid, run.status, run.answer) == ([], "incomplete", "I could not pay.")
    assert "FAILED" in model.calls[1].messages[-1].text


@pytest.mark.parametrize("said", ["I could not find her.", "FAILED: no address", "Sorry, I was unable to."])
def test_an_executor_can_say_that_it_failed(said):
    run, paid, model = run_of([plan({"id": "a", "goal": "Find Ann."}, pays("p", "${a}")), said, "Not paid."])

    assert (paid, run.status, said in run.reason) == ([], "incomplete", True)
    assert '"FAILED:"' in model.calls[1].messages[0].text


@pytest.mark.parametrize(
    "result", [None, 0, False, {"error": None, "id": 1}, {"name": "Ann", "debts": []}, "Errors are rare."]
)
def test_a_plan_that_goes_well_still_takes_two_calls(result):
    run, paid, _ = run_of([plan(say("a", result), pays("p", "ann", after=["a"])), "Paid."])

    assert (paid, run.status) == (["ann"], "completed")


def test_finding_nothing_can_be_the_answer_or_the_condition():
    assert run_of([plan(say("a", [])), "There are none."])[0].status == "completed"
    steps = plan(say("a", [], done_when="No clashes."), pays("p", "ann", after=["a"]))
    assert run_of([steps, {"passed": True}, "Paid."])[1] == ["ann"]


@pytest.mark.parametrize("asks", ["REPLAN: try her full name", "**Replan**: try her full name"])
def test_the_joiner_asks_for_another_plan_in_the_call_that_would_answer(asks, db):
    first, second = plan(say("a", []), pays("p", "${a}")), plan(say("b", "ann"), pays("p", "${b}"))
    pay, paid = payments(approval=False)
    agent = plan_execute(model := ScriptedModel([first, asks, second, "Paid."]), [echo, pay], db=db)

    run = agent.run("Pay Ann.", thread_id="t")

    assert (paid, run.status, shown(agent.join_stream("t"))) == (["ann"], "completed", ["Paid."])
    assert "try her full name" in model.calls[2].text
    assert [message.text for message in run.state["messages"]] == ["Pay Ann.", "Paid."]


@pytest.mark.parametrize("first", [plan(), plan(say("a", {"error": "down"}))])
def test_or_writes_that_plan_itself(first):
    run, paid, _ = run_of([first, plan(pays("p", "ann")), "Paid."])

    assert (paid, run.status) == (["ann"], "completed")


def test_a_joiner_that_is_never_content_stops_at_the_limit_and_the_write_stays_held():
    steps = plan(say("a", []), pays("p", "${a}"))
    run, paid, model = run_of([steps, "REPLAN: again"] * 2, replans=1)

    assert (paid, run.status, "REPLAN" in str(run.answer)) == ([], "incomplete", False)
    assert ["REPLAN" in sent.messages[0].text for sent in model.calls[1::2]] == [True, False]


def test_a_replan_that_the_budget_cut_short_goes_on():
    script = [plan(say("a", [])), "REPLAN: look again", "not a plan", plan(say("b", 1)), "One."]
    agent = plan_execute(ScriptedModel(script), [echo], checkpointer=InMemorySaver(), budget=Budget(steps=3))

    assert agent.run("Go.", thread_id="t").status == "budget"
    assert agent.resume("t", budget=Budget(steps=9)).answer == "One."


def test_with_output_it_may_replan_too():
    script = [plan(say("a", [])), "REPLAN: look again", plan(say("b", 7)), "7"]

    assert run_of(script, output=int)[0].answer == 7
    assert run_of([plan(say("a", [])), "0"], output=int)[0].answer == 0


@pytest.mark.parametrize("review", [False, True])
def test_a_task_that_needs_no_tool_is_answered(review, sqlite):
    run, _, model = run_of([plan(), "Hello."], review=review, db=sqlite)

    assert (run.status, run.answer, model.calls[1].messages[-1].text) == ("completed", "Hello.", "Pay Ann.")


@pytest.mark.parametrize("failing", [{"id": "b", "tool": "broken"}, say("b", {"error": "It is broken."})])
def test_a_planner_hook_sees_the_failure_and_the_results(failing):
    seen = []

    def planner(task, failure, results, calls):
        seen.append((failure and "It is broken." in failure, results, [each.ok for each in calls]))
        return plan(pays("p", "${a}")) if failure else plan(say("a", "ann"), failing | {"after": ["a"]})

    assert run_of(["Paid."], planner=planner)[1] == ["ann"]
    assert seen == [(None, {}, []), (True, {"a": "ann"}, [True, False])]


def test_a_hooks_parameter_with_a_default_is_left_alone():
    assert run_of(["Paid."], planner=lambda task, results="ann": plan(pays("p", results)))[1] == ["ann"]


def test_the_planner_sees_what_each_tool_returns():
    class Order(BaseModel):
        title: str
        total_cents: int

    def orders() -> list[Order]: ...

    @langchain_tool
    def stock() -> dict[str, int]:
        """Count."""

    def odd() -> threading.Thread: ...

    plan_execute(model := ScriptedModel([plan(), "Hi."]), [orders, stock, odd, echo]).run("Hi.")

    listed = model.calls[0].messages[0].text
    assert '"title": {"type": "string"}, "total_cents": {"type": "integer"}' in listed
    assert (listed.count("returns:"), '"additionalProperties": {"type": "integer"}' in listed) == (2, True)


def test_a_failed_check_goes_back_to_the_joiner_which_may_replan():
    def verify(task, answer, calls):
        return Verdict(any(each.name == "pay" for each in calls), "Nobody was paid.")

    script = [plan(say("a", "ann")), "Paid.", "REPLAN: pay her", plan(pays("p", "${a}")), "Paid."]
    run, paid, model = run_of(script, verify=verify)

    assert (paid, run.status, "Nobody was paid." in model.calls[2].text) == (["ann"], "completed", True)
    assert (
        run_of([plan(), "A", "B", "C"], verify=verify)[0].reason
        == "3 answers failed the check. Nobody was paid."
    )


def test_an_executors_calls_reach_the_check():
    seen = []
    script = [plan({"id": "a", "goal": "Look."}), call("echo", value=[1]), "One.", "One."]
    run_of(script, verify=lambda task, answer, calls: not seen.extend(calls))

    assert [(each.name, each.args, each.result, each.ok) for each in seen] == [
        ("echo", {"value": [1]}, [1], True)
    ]
