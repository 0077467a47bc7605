"""What holds for each recipe: public names, a real client, a kill, and a budget."""

import ast
import json
import runpy
import signal
from collections import Counter

import pytest

from examples import auction, blackboard, exhaustive_search, long_job, research, semantic_cache
from planloom import Budget
from planloom.testing import ScriptedModel
from tests.recipes.real_client import MODELS, run_on
from tests.support.processes import Child, lapse_leases
from tests.support.system import ROOT

GRAPHS = {
    module.__name__.removeprefix("examples."): module
    for module in (auction, blackboard, exhaustive_search, long_job, research)
}
RECIPES = GRAPHS | {"semantic_cache": semantic_cache}
PRINTS = {
    "auction": "A1 in stock? -> clerk: 3 on the shelf\nIs item B2 in stock? -> buyer: 12 in the warehouse",
    "blackboard": "completed: Release 41 cut the pool",
    "exhaustive_search": "completed: Boiler B-3, Pump P-2, Coffee machine C-4, Kiosk K-5\n",
    "long_job": "- [x] 3. Go through day3.log\n\ncompleted: Seen: wren robin heron swift",
    "research": "completed, in 5 model calls:\nThe night bus carried 410 riders a week. [bus-survey: ",
    "semantic_cache": "30 days. (cache)\nacme: Can I return a kettle after 40 days? No",
}
# Words that are first sent in the middle of the run, by a call that has no other beside it.
KILLED_AT = {
    "auction": "unknown",
    "blackboard": "from these notes",
    "exhaustive_search": "Kiosk",
    "long_job": "Created day2.new",
    "research": "lacks",
}


def names_from_planloom(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "planloom":
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names if each.name.startswith("planloom"))
        elif isinstance(node, ast.Attribute) and (node.attr.startswith("_") or node.attr == "agent_config"):
            yield node.attr


def test_recipes_use_only_public_names():
    surface = (ROOT / "tests/fixtures/surface.txt").read_text().splitlines()
    public = {*surface, *(".".join(line.split(".")[:2]) for line in surface)}
    files = {*(ROOT / "examples").glob("*.py")} - {ROOT / "examples/studio.py"}

    used = {name for file in files for name in names_from_planloom(file)}

    assert "planloom.from_graph" in used
    assert used - public == set()


@pytest.mark.parametrize("name", RECIPES)
def test_it_runs_with_no_key(name, capsys):
    runpy.run_path(RECIPES[name].__file__, run_name="__main__")

    assert PRINTS[name] in capsys.readouterr().out


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", RECIPES)
def test_one_variable_gives_it_a_real_client(name, model, monkeypatch, capsys):
    run_on(model, RECIPES[name], monkeypatch)

    assert PRINTS[name] in capsys.readouterr().out


def build(name, model, db, folder):
    if name != "long_job":
        return GRAPHS[name].build(model, db)
    if not (folder / "work").exists():
        long_job.write_logs(folder)
    return long_job.build(model, folder, db)


def task_of(name):
    """An auction's tasks run side by side, and a call in flight at a kill is rightly made again."""
    return {"tasks": ["Is item B2 in stock?"]} if name == "auction" else GRAPHS[name].TASK


def undisturbed(name, folder):
    model = ScriptedModel(GRAPHS[name].stand_in)
    (folder := folder / "undisturbed").mkdir()
    return build(name, model, None, folder).run(task_of(name)), [sent.text for sent in model.calls]


def run_until_killed(name, db, folder):
    def reply(sent):
        if KILLED_AT[name] in sent.text:
            signal.raise_signal(signal.SIGKILL)
        with (folder / "answered").open("a") as log:
            log.write(json.dumps(sent.text) + "\n")
        return GRAPHS[name].stand_in(sent)

    build(name, ScriptedModel(reply), db, folder).run(task_of(name), thread_id="t")


@pytest.mark.parametrize("name", GRAPHS)
def test_after_a_kill_no_finished_call_is_made_again(name, db, tmp_path):
    expected, prompts = undisturbed(name, tmp_path)
    assert Child(run_until_killed, name, db, tmp_path).result() == signal.SIGKILL
    lapse_leases(db)
    before = [json.loads(line) for line in (tmp_path / "answered").read_text().splitlines()]
    model = ScriptedModel(GRAPHS[name].stand_in)

    agent = build(name, model, db, tmp_path)
    run = agent.resume("t")

    assert (run.status, run.answer) == ("completed", expected.answer)
    assert len(before) >= 3
    assert Counter(before + [sent.text for sent in model.calls]) == Counter(prompts)
    events = [event for event in agent.join_stream("t", after=0) if event["event"] == "tool_started"]
    assert len(events) == len({event["tool_call_id"] for event in events})


@pytest.mark.parametrize("steps", [1, 2, 3, 4])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_budget_stops_it_and_a_larger_one_lets_it_finish(name, steps, sqlite, tmp_path):
    expected, _ = undisturbed(name, tmp_path)
    model = ScriptedModel(GRAPHS[name].stand_in)
    agent = build(name, model, sqlite, tmp_path)

    stopped = agent.run(task_of(name), thread_id="t", budget=Budget(steps=steps))
    assert (stopped.status, len(model.calls) <= steps) == ("budget", True)

    run = agent.resume("t", budget=Budget(steps=60))
    assert (run.status, run.answer) == ("completed", expected.answer)
    assert len(model.calls) <= expected.usage.steps + 1  # a child pattern spends its last step on an answer
