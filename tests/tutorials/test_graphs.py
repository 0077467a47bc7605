"""The tutorials' graphs do what they did under `compile()`, and get the budget, replay, forks and evals."""

import pytest
from langchain_core.messages import HumanMessage
from langgraph.prebuilt import ToolNode

from examples.tutorials import MODULES, mailer
from planloom import Budget, Inbox, Threads
from planloom.evals import evaluate
from planloom.testing import ReplayError, ScriptedModel, replay
from tests.support.agents import thread
from tests.tutorials.graphs import STEPS, TUTORIALS, example, is_right, scripted, task

each_graph = pytest.mark.parametrize("name", TUTORIALS)


def without_ids(state):
    said = [
        (m.type, m.text, m.name, [(call["name"], call["args"]) for call in getattr(m, "tool_calls", ())])
        for m in state.get("messages", ())
    ]
    return {key: value for key, value in state.items() if key != "outcome"} | {"messages": said}


@each_graph
@pytest.mark.parametrize("saved", [False, True])
def test_the_output_and_the_prompts_are_those_of_plain_langgraph(name, saved, sqlite, monkeypatch):
    given = {"messages": [HumanMessage(task(name))]} if isinstance(task(name), str) else task(name)
    ours, theirs = scripted(name), scripted(name)
    output = example(name, ours, db=sqlite if saved else None).invoke(given, thread())
    monkeypatch.setattr(MODULES[name], "tool_node", ToolNode, raising=False)

    assert without_ids(output) == without_ids(MODULES[name].build(theirs).compile().invoke(given))
    assert sorted((s.text, s.tools) for s in ours.calls) == sorted((s.text, s.tools) for s in theirs.calls)
    assert (output["outcome"]["status"], output["outcome"]["usage"]["steps"]) == ("completed", STEPS[name])


@pytest.mark.parametrize(("name", "limit"), [(name, n) for name in STEPS for n in range(1, STEPS[name])])
def test_a_budget_stops_it_at_any_step_and_a_larger_one_lets_it_finish(name, limit, sqlite):
    model = scripted(name)
    stopped = example(name, model, db=sqlite).run(task(name), thread_id="t", budget=Budget(steps=limit))
    assert (stopped.status, stopped.usage.steps, len(model.calls)) == ("budget", limit, limit)

    done = example(name, model, db=sqlite).resume("t", budget=Budget(steps=20))

    assert (done.status, done.usage.steps, len(model.calls)) == ("completed", STEPS[name], STEPS[name])
    assert without_ids(done.state) == without_ids(example(name).run(task(name)).state)


def replayed(name, db, folder, thread_id="t"):
    Threads(db).export(thread_id, file := folder / "run.json")
    return replay(file, example(name, ScriptedModel()))


@each_graph
def test_each_turn_on_a_thread_replays_with_no_script(name, db, tmp_path):
    for _ in range(2):
        run = example(name, db=db).run(task(name), thread_id="t")
        again = replayed(name, db, tmp_path)

        assert (again.status, again.answer, again.usage.steps) == ("completed", run.answer, STEPS[name])
        assert without_ids(again.state) == without_ids(run.state)


@each_graph
def test_a_run_whose_budget_was_raised_replays(name, sqlite, tmp_path):
    example(name, db=sqlite).run(task(name), thread_id="t", budget=Budget(steps=2))
    assert replayed(name, sqlite, tmp_path).status == "budget"

    example(name, db=sqlite).resume("t", budget=Budget(steps=20))

    assert is_right(name, replayed(name, sqlite, tmp_path).answer)


def test_a_replay_notices_another_graph(sqlite, tmp_path):
    example("tool_loop", db=sqlite).run(task("tool_loop"), thread_id="t")
    Threads(sqlite).export("t", file := tmp_path / "run.json")

    with pytest.raises(ReplayError):
        replay(file, example("retrieval", ScriptedModel()))


def test_answers_to_interrupts_replay(sqlite, tmp_path):
    agent = example("sign_off", db=sqlite)
    run = agent.run(task("sign_off"), thread_id="t")
    for answer in ({"accepted": False, "change": "Say sorry."}, {"accepted": True}):
        Inbox(sqlite).answer(run.pending[0].id, answer, by="kim")
        run = agent.resume("t")

    assert replayed("sign_off", sqlite, tmp_path).answer["notice"] == "Sorry, we are closed on Monday."


def test_a_batch_of_decisions_replays_and_sends_nothing_again(sqlite, tmp_path, monkeypatch):
    monkeypatch.setattr(mailer, "OUTBOX", [])
    agent = example("mailer", db=sqlite)
    ann, bob = agent.run(task("mailer"), thread_id="t").pending
    Inbox(sqlite).approve(ann.id, by="kim")
    Inbox(sqlite).reject(bob.id, by="kim")

    assert agent.resume("t").answer == replayed("mailer", sqlite, tmp_path).answer == "1 of 2 sent."
    assert mailer.OUTBOX == ["ann@example.com"]


@each_graph
def test_a_fork_calls_the_model_only_from_its_step_on(name, sqlite, tmp_path):
    run = example(name, db=sqlite).run(task(name), thread_id="t")
    for step in range(1, STEPS[name] + 2):
        fork = (agent := example(name, model := scripted(name), db=sqlite)).fork("t", step=step)
        while fork.pending:  # an undeclared tool counts as a write, which a fork asks before it repeats
            Inbox(sqlite).approve(fork.pending[0].id, by="kim")
            fork = agent.resume(fork.thread_id)

        assert (fork.status, fork.answer) == ("completed", run.answer)
        assert len(model.calls) == STEPS[name] + 1 - step
        assert replayed(name, sqlite, tmp_path, fork.thread_id).answer == run.answer


def test_a_fork_of_a_graph_without_messages_takes_its_new_task_as_json(sqlite):
    example("evaluator", db=sqlite).run(task("evaluator"), thread_id="t")

    fork = example("evaluator", db=sqlite).fork("t", step=1, message='{"product": "a teapot"}')

    assert (fork.status, fork.answer["product"]) == ("completed", "a teapot")


@each_graph
def test_it_runs_in_an_eval_whose_failures_replay(name, tmp_path):
    cases = [{"id": "right", "task": task(name)}, {"id": "wrong", "task": task(name)}]
    scorers = [lambda case, trial: is_right(name, trial.answer) and case.id == "right"]

    report = evaluate(cases, example(name), scorers=scorers, trials=2, allow_writes=True, out=tmp_path)

    assert (report.summary[name].success, report.summary[name].steps) == (0.5, STEPS[name])
    assert is_right(
        name, replay(next((tmp_path / "failures").iterdir()), example(name, ScriptedModel())).answer
    )
