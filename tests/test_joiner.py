"""A plan notices when a step came to nothing."""

import json
import threading
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel, Field

from planloom import Budget, Inbox, Verdict, create_agent, plan_execute, react, tool
from planloom.testing import ScriptedModel, call
from tests.chat.writers import shown
from tests.support.agents import echo, payments
from tests.test_plan_execute import broken, pays, plan, say

FAILURES = [
    {"error": "down"},
    '{"error": "down"}',
    {"success": False},
    "Error: no such user",
    {"errors": ["down"]},
]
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


@pytest.mark.parametrize(
    "result",
    [
        {"status": "error", "message": "down"},
        {"isError": True},
        "Error 404: no such user",
        "Error executing tool: down",
        {"trace": "x " * 40_000, "error": "down"},
        {"results": [], "message": "No results"},
        {"data": {"users": []}},
        {"user": None},
        {"found": False},
        {"data": {"user": None}, "errors": [{"message": "down"}]},
        '{"errors": {"name": ["is unknown"]}, "status": 422}',
        {"errors": ["down " * 10_000]},
        "No results found.",
        " ",
    ],
    ids=lambda result: str(result)[:30],
)
def test_however_the_tool_puts_it(result):
    def find():
        """Find."""
        return result

    pay, paid = payments(approval=False)
    model = ScriptedModel([plan({"id": "a", "tool": "find"}, pays("p", "x ${a}")), "Not paid."])

    assert (plan_execute(model, [find, pay]).run("Pay Ann.").status, paid) == ("incomplete", [])


def test_a_reads_list_of_errors_can_be_the_answer_or_what_a_write_is_about():
    linted = say("a", {"errors": ["line 3"]})

    assert run_of([plan(linted), "See line 3."])[0].status == "completed"
    assert run_of([plan(linted, pays("p", "${a.errors[0]}")), "Paid."])[1] == ["line 3"]


def test_a_writes_list_of_errors_is_its_failure():
    save, seen = tool(lambda: {"errors": ["locked"]}, name="save"), []
    model = ScriptedModel([plan({"id": "a", "tool": "save"}), "Not saved."])

    run = plan_execute(model, [save], verify=lambda task, answer, calls: not seen.extend(calls)).run("Save.")

    assert (run.status, [each.ok for each in seen]) == ("incomplete", [False])


ANN = {"name": "Ann", "iban": None, "note": "", "cards": [], "owes": 0}


def transfers(args, **more):
    sent = []

    def transfer(to: object, memo: object = None) -> str:
        """Transfer."""
        sent.append((to, memo))
        return "sent"

    model = ScriptedModel(
        [plan(say("a", ANN), {"id": "t", "tool": "transfer", "args": args, **more}), "Over."]
    )
    return plan_execute(model, [echo, transfer]).run("Pay Ann.").status, sent


@pytest.mark.parametrize(
    "args",
    [
        {"to": "${a.iban}"},
        {"to": "IBAN ${a.iban}"},
        {"to": "${a.iban}", "memo": "${a.name}"},
        {"to": ["${a.name}", "${a.iban}"]},
        {"to": "${a.name}", "memo": "for ${a.iban}"},
        {"to": "ann", "memo": "${a.iban}"},
        {"to": "${a.note}"},
        {"to": "${a.cards}"},
    ],
    ids=str,
)
def test_no_write_runs_on_a_field_that_is_empty(args):
    assert transfers(args) == ("incomplete", [])


@pytest.mark.parametrize(
    ("args", "sent"),
    [
        ({"to": "${a.name}", "memo": "${a.iban}"}, ("Ann", None)),
        ({"to": "${a.name}${a.note}", "memo": "${a.cards}"}, ("Ann", [])),
        ({"to": "${a.owes}"}, (0, None)),
    ],
    ids=str,
)
def test_a_record_that_was_found_may_have_empty_fields(args, sent):
    assert transfers(args) == ("completed", [sent])


@pytest.mark.parametrize(
    ("found", "used"), [([], "${a}"), ({"errors": ["down"]}, "${a}"), (ANN, "${a.iban}")], ids=str
)
@pytest.mark.parametrize("how", ["executor", "ready-made", "create_agent", "its child", "agent as a tool"])
def test_nor_does_an_agent_write_on_such_an_input(found, used, how):
    pay, paid = payments(approval=False)
    script, step = ScriptedModel([call("pay", to="ann"), "Paid."]), {"id": "g", "goal": f"Pay {used}."}
    clerk = (create_agent if how == "create_agent" else react)(script, [pay], name="clerk")
    lead = react(ScriptedModel([call("clerk", goal="Pay."), "Paid."]), [clerk])
    if how == "agent as a tool":
        step = {"id": "g", "tool": "clerk", "args": {"goal": step["goal"]}}
    model = ScriptedModel([plan(say("a", found), step), "Not paid."])
    executor = {"executor": script, "its child": lead}.get(how, clerk)

    run = plan_execute(model, [echo, pay, clerk], executor=executor).run("Pay Ann.")

    assert (paid, run.status) == ([], "incomplete")
    assert all("step a, which gave nothing" in text for text in (run.reason, script.calls[1].text))


def test_such_a_goal_may_still_read_and_a_step_beside_it_may_write():
    steps = plan(say("a", []), {"id": "g", "goal": "Sum up ${a}."}, pays("p", "bob"))
    run, paid, _ = run_of([steps, call("echo", value=1), "There are none.", "None."])

    assert (run.status, paid, run.state["results"]["g"]["calls"][0]["ok"]) == ("completed", ["bob"], True)


def test_its_writes_stay_held_across_a_pause(sqlite):
    (pay, paid), ask = payments(approval=False), tool(lambda: "yes", name="ask", effect="read", approval=True)
    steps = plan(say("a", []), {"id": "g", "goal": "Pay ${a}."})
    for thread, calls in enumerate(
        [[call("pay", to="ann"), call("ask")], [call("ask"), call("pay", to="ann")]]
    ):
        agent = plan_execute(
            ScriptedModel([steps, *calls, "Paid.", "Not paid."]), [echo, pay, ask], db=sqlite
        )

        Inbox(sqlite).approve(agent.run("Pay Ann.", thread_id=str(thread)).pending[0].id, by="ops")

        assert (agent.resume(str(thread)).status, paid) == ("incomplete", [])


def test_a_new_plan_that_finds_the_input_lets_the_goal_write():
    first, second = (plan(say("a", found), {"id": "g", "goal": "Pay ${a}."}) for found in ([], "ann"))
    pays_ann = [call("pay", to="ann"), "Paid."]
    run, paid, _ = run_of([first, *pays_ann, "REPLAN: look again", second, *pays_ann, "Paid."])

    assert (run.status, paid) == ("completed", ["ann"])


@pytest.mark.parametrize("missed", [[], {"error": "down"}, {"id": None}], ids=str)
@pytest.mark.parametrize("used", ["${a}", "${a.id}"])
@pytest.mark.parametrize("by_hook", [False, True])
def test_a_planner_of_its_own_is_asked_at_once_when_a_step_cannot_be_filled(missed, used, by_hook):
    drafts = [plan(say("a", missed), pays("p", used)), plan(say("b", "ann"), pays("p", "${b}"))]
    run, paid, _ = run_of(
        ["Paid."], planner=(lambda task: drafts.pop(0)) if by_hook else ScriptedModel(drafts)
    )

    assert (run.status, run.answer, paid) == ("completed", "Paid.", ["ann"])


@pytest.mark.parametrize("passed", [False, True])
def test_done_when_judges_a_reported_failure_too_but_cannot_pass_it(passed):
    first = plan(say("a", {"error": "down"}, done_when="It names her."), pays("p", "x ${a}"))
    rest = ["Not paid."] if passed else [plan(pays("p", "ann")), "Paid."]
    run, paid, _ = run_of([first, {"passed": passed}, *rest])

    assert (run.status, paid) == (("incomplete", []) if passed else ("completed", ["ann"]))


@pytest.mark.parametrize(
    "result",
    [
        {"slope": 2, "error": 0.03},
        {"job": 7, "status": "failed"},
        {"name": "Ann", "fax": None},
        "Error handling: a guide",
        "No issues found.",
        {"ok": True, "errors": []},
        {"imported": 98, "errors": ["row 7 is blank"]},
        {"errors": 2},
    ],
    ids=str,
)
def test_a_finding_that_only_looks_like_a_failure_is_used(result):
    assert run_of([plan(say("a", result), pays("p", "x ${a}")), "Paid."])[0].status == "completed"


@pytest.mark.parametrize("said", ["I could not find any errors.", "Failed: 0, passed: 12", "I checked. Ann."])
def test_and_so_is_an_executors(said):
    assert run_of([plan({"id": "a", "goal": "Check."}, pays("p", "${a}")), said, "Paid."])[1] == [said]


def test_an_agent_that_is_called_as_a_tool_can_say_that_it_failed():
    pay, paid = payments(approval=False)
    finder = react(ScriptedModel(["I could not find her."]), name="finder")
    steps = plan({"id": "a", "tool": "finder", "args": {"goal": "Find Ann."}}, pays("p", "${a.answer}"))

    run = plan_execute(ScriptedModel([steps, "Not paid."]), [finder, pay]).run("Pay Ann.")

    assert (paid, run.status) == ([], "incomplete")


@pytest.mark.parametrize(
    "said",
    [
        "I could not find her.",
        "FAILED: no address",
        "Sorry, I was unable to.",
        "FAILED - no address",
        "I apologize, but I couldn't find her.",
        "I searched the list but could not find her.",
        "I looked everywhere. I could not find her.",
        "<think>Hm.</think> FAILED: no address",
    ],
)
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


@pytest.mark.parametrize(
    "asks",
    ["REPLAN - again", "REPLAN.", "It was empty. REPLAN: again", "Thought: empty\nAction: Replan(again)"],
)
def test_no_spelling_of_that_reaches_the_user(asks):
    assert run_of([plan(say("a", [])), asks, plan(say("b", 1)), "One."])[0].answer == "One."


@pytest.mark.parametrize("said", ["You can:\n- Keep: as it is\n- Replan: go in May", "Replan your week."])
def test_an_answer_may_use_the_word(said):
    assert run_of([plan(say("a", 1)), said])[0].answer == said


def test_a_plan_that_its_reviewer_sent_back_can_be_dropped(sqlite):
    pay, paid = payments(approval=False)
    model = ScriptedModel([plan(pays("p", "ann")), plan(), "Nobody was paid."])
    agent = plan_execute(model, [pay], review=True, db=sqlite)

    Inbox(sqlite).respond(agent.run("Go.", thread_id="t").pending[0].id, "Pay nobody.", by="ops")

    assert (agent.resume("t").answer, paid) == ("Nobody was paid.", [])


def test_so_can_later_ones_and_what_ran_is_not_reviewed_again(sqlite):
    pay, paid = payments(approval=False)
    drafts = [
        plan({"id": "a", "tool": "echo", "args": {"value": 1}}),
        plan(pays("p", "ann")),
        plan(pays("p", "bob")),
    ]
    model = ScriptedModel([*drafts, plan(), "It is broken."])
    agent, inbox = plan_execute(model, [echo, broken, pay], review=True, db=sqlite), Inbox(sqlite)

    inbox.edit(agent.run("Go.", thread_id="t").pending[0].id, plan({"id": "a", "tool": "broken"}), by="ops")
    for _ in range(2):
        inbox.respond(agent.resume("t").pending[0].id, "Pay nobody.", by="ops")
    run = agent.resume("t")

    assert (run.status, run.answer, paid) == ("incomplete", "It is broken.", [])
    assert "FAILED" in model.calls[-1].text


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
    assert 'returns: [{"title": string, "total_cents": integer}]' in listed
    assert (listed.count("returns:"), 'additionalProperties: {"type": "integer"}' in listed) == (2, True)


def test_the_planner_sees_arguments_as_it_must_write_them_with_all_their_rules():
    class Folder(BaseModel):
        name: Annotated[str, Field(description="Short.", max_length=9)]
        inside: list["Folder"] = []

    def make(folder: Folder, mode: Literal["a", 1] | None = None) -> dict[str, Folder]: ...

    plan_execute(model := ScriptedModel([plan(), "Hi."]), [make]).run("Hi.")

    args, returns = model.calls[0].messages[0].text.splitlines()[-2:]
    assert args == (
        '  args: {"folder": Folder = {"name": string (Short.; maxLength: 9), '
        '"inside": [Folder] (optional; default: [])}, "mode": "a" | 1 | null (optional; default: null)}'
    )
    assert json.loads(returns.removeprefix("  returns: "))["$defs"].keys() == {"Folder"}


class Line(TypedDict):
    sku: str
    parts: NotRequired[list["Line"]]


def test_that_includes_a_typed_dict_and_an_agents_answer():
    def lines() -> list[Line] | None: ...

    counter = react(ScriptedModel(), name="counter", output=int)
    plan_execute(model := ScriptedModel([plan(), "Hi."]), [lines, counter]).run("Hi.")

    listed = model.calls[0].messages[0].text
    assert all(part in listed for part in ('{"sku": string,', '"answer": integer'))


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
