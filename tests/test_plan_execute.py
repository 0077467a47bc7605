import threading

import pytest

from planloom import Inbox, ToolError, plan_execute, react, tool
from planloom.errors import DecisionError
from planloom.testing import ScriptedModel, call
from tests.support.agents import decide, echo, payments


def say(step_id, value, **more):
    return {"id": step_id, "tool": "echo", "args": {"value": value}, **more}


def pays(step_id, to, **more):
    return {"id": step_id, "tool": "pay", "args": {"to": to}, **more}


def plan(*steps):
    return {"steps": list(steps)}


def values(run):
    return {step_id: result["value"] for step_id, result in run.state["results"].items()}


@tool(effect="read")
def broken():
    raise ToolError("It is broken.")


def test_a_plan_of_tool_steps_costs_two_model_calls():
    steps = plan(
        say("a", {"items": [{"n": 7}]}),
        say("whole", "${a.items[0].n}"),
        say("text", "n=${whole}, a=${a.items}, $${literal}"),
    )
    model = ScriptedModel([steps, "Seven."])
    run = plan_execute(model, [echo]).run("Find n.")

    assert (run.status, run.answer, run.usage.steps) == ("completed", "Seven.", 2)
    assert values(run)["whole"] == 7
    assert values(run)["text"] == 'n=7, a=[{"n": 7}], ${literal}'
    assert "n=7" in model.calls[1].text


@pytest.mark.parametrize(
    ("draft", "fault"),
    [
        (plan(say("a", 1), say("a", 2)), "duplicate id 'a'"),
        (plan({"id": "a", "tool": "eco"}), "unknown tool 'eco'. Did you mean 'echo'?"),
        (plan(say("a", "${b}")), "undefined reference to 'b'"),
        (plan(say("a", 1, after=["b"])), "undefined reference to 'b'"),
        (plan(say("a", "${b}"), say("b", "${a}")), "cycle"),
        (plan(say("a", 1), say("b", "${a[x]}")), "malformed reference"),
        (plan(*(say(f"s{n}", n) for n in range(201))), "the limit is 200"),
        (plan({"id": "a"}), "either a `goal`, or a `tool`"),
        ("First I will look it up.", "malformed plan"),
    ],
)
def test_a_faulty_plan_goes_back_with_its_fault(draft, fault):
    model = ScriptedModel([draft, plan(say("ok", 1)), "Done."])
    run = plan_execute(model, [echo]).run("Go.")

    assert fault in model.calls[1].messages[-1].text
    assert values(run) == {"ok": 1}


def test_a_planner_that_never_mends_its_plan_ends_incomplete():
    run = plan_execute(ScriptedModel(), [echo], planner=lambda task: plan(say("a", "${b}"))).run("Go.")

    assert (run.status, run.answer) == ("incomplete", None)
    assert "undefined reference" in run.reason


def test_a_step_starts_when_its_own_inputs_are_ready(db):
    third_ran = threading.Event()

    @tool(effect="read")
    def slow() -> bool:
        return third_ran.wait(30)

    @tool(effect="read")
    def last():
        third_ran.set()

    steps = plan(
        {"id": "slow", "tool": "slow"},
        say("a", 1),
        say("b", "${a}"),
        {"id": "c", "tool": "last", "after": ["b"]},
    )
    run = plan_execute(ScriptedModel([steps, "ok"]), [slow, last, echo], db=db).run("Go.")

    assert values(run)["slow"] is True


def test_a_goal_goes_to_the_executor_with_a_brief():
    executor = ScriptedModel([call("echo", value="x"), "a poem"])
    steps = plan(say("topic", "tides"), {"id": "poem", "goal": "Write about ${topic}."})
    run = plan_execute(ScriptedModel([steps, "Here."]), [echo], executor=executor).run("Make a card.")

    brief = executor.calls[0].messages[-1].text
    assert brief.startswith("Write about tides.")
    assert "Make a card." in brief
    assert (values(run)["poem"], run.usage.steps) == ("a poem", 4)


def test_a_replan_keeps_finished_work(db):
    pay, paid = payments(approval=False)
    first = plan(pays("p", "ann"), say("kept", 1), {"id": "b", "tool": "broken"}, say("after", "${b}"))
    second = plan(pays("p", "ann"), pays("renamed", "ann"), say("c", "${p} ${kept}"))
    model = ScriptedModel([first, second, "Done."])
    run = plan_execute(model, [pay, echo, broken], db=db).run("Go.")

    assert (run.status, paid, values(run)["c"]) == ("completed", ["ann"], "paid ann 1")
    assert "It is broken." in model.calls[1].text


def test_a_plan_that_keeps_failing_ends_incomplete():
    steps = plan({"id": "b", "tool": "broken"}, say("a", 1), say("c", 2))
    run = plan_execute(ScriptedModel([steps, steps, "Half done."]), [broken, echo], replans=1).run("Go.")

    assert (run.status, run.answer, run.reason) == (
        "incomplete",
        "Half done.",
        "step b failed: It is broken.",
    )
    assert (values(run)["a"], values(run)["c"]) == (1, 2)


def test_an_executor_that_does_not_complete_fails_its_step():
    executor = react(ScriptedModel(lambda sent: "no"), verify=lambda task, answer: False)
    steps = plan({"id": "g", "goal": "Try."})
    run = plan_execute(ScriptedModel([steps, "It failed."]), executor=executor, replans=0).run("Go.")

    assert run.status == "incomplete"


def test_done_when_is_checked_before_dependents_and_a_replan_does_not_write_again():
    pay, paid = payments(approval=False)
    steps = plan(pays("first", "ann", done_when="it names a receipt"), pays("second", "bob", after=["first"]))

    def replan(sent):
        assert paid == ["ann"]
        assert "No receipt." in sent.text
        return steps

    script = [steps, {"passed": False, "feedback": "No receipt."}, replan, {"passed": True}, "Done."]
    run = plan_execute(ScriptedModel(script), [pay]).run("Go.")

    assert (run.status, paid) == ("completed", ["ann", "bob"])


def test_a_waiting_step_blocks_only_its_dependents_and_holds_no_slot(db):
    pay, paid = payments()
    seen = []

    @tool(effect="read")
    def note(text: str) -> str:
        seen.append(text)
        return text

    def notes(step_id, text):
        return {"id": step_id, "tool": "note", "args": {"text": text}}

    steps = plan(
        pays("a", "ann"),
        pays("b", "bob"),
        notes("x", "free"),
        notes("y", "${x}!"),
        notes("z", "${a} ${y}"),
        notes("w", "${b}"),
    )
    agent = plan_execute(ScriptedModel([steps, "Done."]), [pay, note], db=db, concurrency=1)
    pending = {request.args["to"]: request for request in agent.run("Go.", thread_id="t").pending}
    assert seen == ["free", "free!"]

    decide(agent, pending["ann"])
    assert (paid, seen[2:]) == (["ann"], ["paid ann free!"])

    assert decide(agent, pending["bob"])["outcome"]["status"] == "completed"
    assert (paid, seen[3:]) == (["ann", "bob"], ["paid bob"])


class TestReview:
    @pytest.fixture
    def waiting(self, db):
        def start(*script):
            pay, self.paid = payments(approval=False)
            self.model = ScriptedModel([plan(pays("p", "ann")), *script])
            self.agent = plan_execute(self.model, [pay, broken], review=True, db=db)
            [request] = self.agent.run("Go.", thread_id="t").pending
            assert (request.type, request.args, self.paid) == ("plan_review", plan(pays("p", "ann")), [])
            return request

        return start

    def test_approve(self, waiting):
        request = waiting("Done.")

        assert decide(self.agent, request)["outcome"]["status"] == "completed"
        assert self.paid == ["ann"]

    def test_an_edit_is_validated_and_then_runs(self, waiting, db):
        request = waiting("Done.")
        with pytest.raises(DecisionError, match="unknown tool 'wire'"):
            Inbox(db).edit(request.id, plan({"id": "p", "tool": "wire"}), by="ops")
        Inbox(db).edit(request.id, plan(pays("p", "bob")), by="ops")

        assert (self.agent.resume("t").status, self.paid) == ("completed", ["bob"])

    def test_reject_runs_nothing(self, waiting):
        request = waiting()
        outcome = decide(self.agent, request, {"type": "reject", "message": "Too soon."})["outcome"]

        assert (outcome["status"], outcome["reason"], self.paid) == (
            "cancelled",
            "the plan was rejected. Too soon.",
            [],
        )

    def test_a_response_goes_to_the_planner(self, waiting):
        request = waiting(plan(pays("p", "bob")))
        [pause] = decide(self.agent, request, {"type": "respond", "message": "Pay Bob."})["__interrupt__"]

        assert "Pay Bob." in self.model.calls[1].text
        assert pause.value["args"] == plan(pays("p", "bob"))

    def test_a_replan_shows_what_changed(self, waiting, db):
        request = waiting(plan(pays("p", "ann"), pays("q", "cy")))
        Inbox(db).edit(request.id, plan(pays("p", "ann"), {"id": "b", "tool": "broken"}), by="ops")
        [again] = self.agent.resume("t").pending

        assert again.warnings == ["Finished and kept: p.", "Added: q.", "Removed: b."]


def test_work_is_kept_when_a_replan_reuses_its_id():
    pay, paid = payments(approval=False)
    bad = {"id": "s1", "tool": "broken"}
    model = ScriptedModel(
        [plan(pays("s1", "ann"), bad | {"id": "s2"}), plan(bad), plan(pays("s1", "ann")), "Done."]
    )

    assert (plan_execute(model, [pay, broken]).run("Go.").status, paid) == ("completed", ["ann"])
    assert "paid ann" in model.calls[2].text


def test_a_read_that_a_replan_puts_after_a_write_is_made_again():
    pay, paid = payments(approval=False)
    count = tool(lambda: len(paid), name="count", effect="read")
    read = {"id": "n", "tool": "count"}
    script = [
        plan(read, {"id": "b", "tool": "broken"}),
        plan(pays("p", "ann"), read | {"after": ["p"]}),
        "Done.",
    ]

    assert values(plan_execute(ScriptedModel(script), [pay, count, broken]).run("Go."))["n"] == 1


def test_an_empty_replan_leaves_the_failure_standing():
    model = ScriptedModel([plan(say("a", 1), {"id": "b", "tool": "broken"}), plan(), "It failed."])

    assert plan_execute(model, [echo, broken]).run("Go.").status == "incomplete"
    assert "It is broken." in model.calls[2].text


def test_one_of_three_executors_fails_and_the_other_results_are_kept():
    executor = ScriptedModel(
        lambda sent: ValueError("no") if sent.messages[-1].text.startswith("b") else "fine"
    )
    steps = plan(*({"id": name, "goal": name} for name in "abc"))
    run = plan_execute(ScriptedModel([steps, "Two of three."]), executor=executor, replans=0).run("Go.")

    assert (run.status, values(run)["a"], values(run)["c"]) == ("incomplete", "fine", "fine")
