import pytest

from planloom import Budget, Verdict, react, reflexion, tool
from planloom.errors import ConfigError
from planloom.testing import ScriptedModel, call
from tests.support.agents import echo, payments


def is_42(task, answer):
    return Verdict(answer == "42", "Not it.", score=-abs(int(answer) - 42))


def test_the_next_attempt_has_the_lessons_and_nothing_else():
    model = ScriptedModel([call("echo", value="scratch work"), "41", "Add one.", "42"])
    run = reflexion(model, [echo], verify=is_42).run("6 x 7?")

    reflection, retry = model.calls[2].text, model.calls[3].text
    assert "scratch work" in reflection
    assert "Not it." in reflection
    assert "Add one." in retry
    assert "scratch work" not in retry
    assert (run.status, run.answer, run.state["lessons"]) == ("completed", "42", ["Add one."])


def test_stops_at_attempts_with_the_best_one():
    run = reflexion(ScriptedModel(["1", "a", "40", "b", "2"]), verify=is_42).run("6 x 7?")

    assert (run.status, run.answer, len(run.state["attempts"])) == ("incomplete", "40", 3)


@pytest.mark.parametrize(("patience", "attempts"), [(None, 6), (1, 3), (2, 4)])
def test_patience_stops_attempts_that_do_not_improve(patience, attempts):
    actor = ScriptedModel(["1", "30", "30", "29", "28", "27"])
    agent = reflexion(
        ScriptedModel(lambda sent: "Lesson."), actor=actor, verify=is_42, attempts=6, patience=patience
    )

    assert len(agent.run("6 x 7?").state["attempts"]) == attempts


@pytest.mark.parametrize(("budget", "stop"), [(Budget(steps=2), "budget: steps"), (Budget(), "stalled")])
def test_an_actor_that_stops_early_is_one_failed_attempt(budget, stop):
    def act(sent):
        return "42" if "Lessons" in sent.text else call("echo", value=1)

    actor = react(ScriptedModel(act), [echo], budget=budget)
    run = reflexion(ScriptedModel(["Stop looping."]), actor=actor, verify=is_42).run("6 x 7?")

    assert (run.status, run.answer) == ("completed", "42")
    assert stop in run.state["attempts"][0]["feedback"]


def test_with_no_checker_the_outcome_says_that_the_model_judged_itself():
    script = ["41", {"passed": False, "feedback": "Off by one."}, "Add one.", "42", {"passed": True}]
    run = reflexion(ScriptedModel(script)).run("6 x 7?")

    assert (run.status, run.answer) == ("completed", "42")
    assert "the model judged its own answer" in run.reason


def test_an_irreversible_tool_is_refused_even_in_the_actor():
    pay, _ = payments(effect="irreversible")

    with pytest.raises(ConfigError, match="no irreversible tool: pay"):
        reflexion(ScriptedModel(), actor=react(ScriptedModel(), [pay]))


@pytest.mark.parametrize("saved", [True, False])
def test_writes_are_undone_between_attempts_and_the_actor_hears_of_the_rest(saved, sqlite):
    held = []
    pay, _ = payments(approval=False)

    @tool(undo=lambda args, result: held.remove(args["seat"]))
    def hold(seat: str):
        held.append(seat)

    model = ScriptedModel(
        [[call("hold", seat="1A"), call("pay", to="ann")], "1", "Lesson.", call("hold", seat="2B"), "42"]
    )
    reflexion(model, [hold, pay], verify=is_42, db=sqlite if saved else None).run("Book.")

    assert held == ["2B"]
    assert 'pay({"to": "ann"})' in model.calls[3].text
    assert "1A" not in model.calls[3].text


def test_lessons_persist_across_threads_for_the_same_user_only(db):
    def act(sent):
        return "Add\0 one." if "It failed" in sent.text else "42" if "Add\0 one." in sent.text else "41"

    def attempts(user):
        agent = reflexion(ScriptedModel(act), verify=is_42, remember=True, db=db)
        return len(agent.run("6 x 7?", user=user).state["attempts"])

    assert [attempts("ann"), attempts("ann"), attempts("bob")] == [2, 1, 2]
