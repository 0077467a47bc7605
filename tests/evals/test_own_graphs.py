"""Evals of users' own agents and graphs."""

import json
import os
import subprocess
import sys

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from examples.tutorials import mailer
from planloom import create_agent, from_graph
from planloom.errors import ConfigError, DecisionError
from planloom.evals import Case, contains, evaluate
from planloom.evals.report import read_results
from planloom.evals.versions import version_of
from planloom.testing import ScriptedModel
from tests.evals.agents import good
from tests.operate import own_graphs
from tests.support.system import ROOT
from tests.tutorials.graphs import example, scripted, task


def trial_of(agent, given, **options):
    [trial] = evaluate([{"task": given}], agent, scorers=[lambda case, trial: True], **options).trials
    return trial


def test_a_task_may_be_an_object_in_json_or_in_a_cell(tmp_path):
    (tmp_path / "c.jsonl").write_text(
        "\n".join(json.dumps({"task": task("evaluator"), "expected": each}) for each in ("sooner", "later"))
    )
    (tmp_path / "c.csv").write_text('task,expected\n"{""product"": ""a kettle""}",sooner\n')

    for file, success in (("c.csv", 1), ("c.jsonl", 0.5)):
        report = evaluate(tmp_path / file, example("evaluator"), scorers=[contains()], out=tmp_path)

        assert (report.summary["evaluator"].success, report.summary["evaluator"].usd) == (success, None)
        assert read_results(tmp_path / "results.json").cases == report.cases
    assert "a kettle" in (tmp_path / "results.csv").read_text()


def test_a_task_that_does_not_fit_its_agent_is_found_before_any_trial():
    with pytest.raises(ConfigError, match=r"Case 1: .* a JSON object, with its keys: product"):
        trial_of(example("evaluator"), "A kettle.")
    with pytest.raises(ConfigError, match="Case 1: There is no task"):
        trial_of(good, {"product": "a kettle"})


def test_a_rule_answers_interrupts():
    def rule(request):
        is_polite = "Sorry" in request.args["value"]["notice"]
        return {"type": "answer", "value": {"accepted": is_polite, "change": "Say sorry."}}

    trial = trial_of(example("sign_off"), task("sign_off"), approve=rule)

    assert (trial.status, trial.answer["notice"]) == ("completed", "Sorry, we are closed on Monday.")


def test_a_case_may_give_a_graph_an_object_as_its_context(tmp_path):
    def ask(state, runtime):
        return {"said": interrupt("How many?") * runtime.context.litres}

    builder = (
        StateGraph(own_graphs.State, context_schema=own_graphs.Size).add_node(ask).add_edge(START, "ask")
    )
    cases = [Case(task={}, context=own_graphs.Size(litres=2), expected={"said": 6})]

    report = evaluate(
        cases, from_graph(builder), approve=lambda r: {"type": "answer", "value": 3}, out=tmp_path
    )

    assert report.trials[0].passed


def test_a_rule_answers_questions():
    def rule(request):
        return {"type": "answer", "value": "1042" if "order" in request.description else {"litres": 2}}

    assert trial_of(own_graphs.asks_a_person(), {}, approve=rule).answer["said"] == ["1042", 2]


@pytest.mark.parametrize("approve", [None, ["*"], lambda request: True])
def test_an_interrupt_that_gets_no_answer_cancels_its_trial(approve):
    assert trial_of(example("sign_off"), task("sign_off"), approve=approve).status == "cancelled"


def test_a_faulty_rule_stops_the_eval():
    with pytest.raises(DecisionError, match="answer was refused"):
        trial_of(example("sign_off"), task("sign_off"), approve=lambda r: {"type": "answer", "value": 1})
    with pytest.raises(KeyError):
        trial_of(example("sign_off"), task("sign_off"), approve=lambda r: r.args["nothing"])


def test_a_graph_that_asks_for_ever_fails(monkeypatch):
    monkeypatch.setattr("planloom.evals.trials._MOST_PAUSES", 3)

    def insist(state):
        while interrupt("Sure?") != "yes":
            pass

    trial = trial_of(own_graphs.one_node(insist), {}, approve=lambda r: {"type": "answer", "value": "no"})

    assert (trial.status, trial.reason) == ("failed", "It still asked after 3 decisions.")


def test_a_trial_goes_past_a_breakpoint():
    assert trial_of(own_graphs.breaks(), {}).answer == {"said": "past it"}


@pytest.mark.parametrize(
    ("approve", "sent"), [(None, 0), (["send_*"], 2), (lambda request: "ann" in request.args["to"], 1)]
)
def test_each_call_of_a_batch_is_ruled_on_and_counts_as_tried(approve, sent):
    trial = trial_of(example("mailer"), task("mailer"), approve=approve, allow_writes=True)

    assert trial.answer == f"{sent} of 2 sent."
    assert (trial.tools, trial.tried) == (["send_mail"] * sent, ["send_mail"] * 2)


def test_refusing_a_call_that_takes_no_rejection_cancels_the_trial():
    review = HumanInTheLoopMiddleware({"send_mail": {"allowed_decisions": ["approve"]}})
    agent = create_agent(scripted("mailer"), [mailer.send_mail], middleware=[review])

    trial = trial_of(agent, task("mailer"), allow_writes=True)

    assert (trial.status, trial.tools, trial.tried) == ("cancelled", [], ["send_mail"] * 2)


def test_a_node_that_raises_fails_its_trial_but_an_outage_stops_the_eval():
    trial = trial_of(example("evaluator"), {"prodcut": "a kettle", "advice": ""})
    assert (trial.status, trial.passed, trial.reason) == ("failed", False, "KeyError: 'product'")

    with pytest.raises(TimeoutError):
        trial_of(example("evaluator", ScriptedModel(lambda sent: TimeoutError())), task("evaluator"))


VERSIONS = """
from dataclasses import dataclass
from langchain.agents import middleware as m
from planloom import create_agent
from planloom.evals.versions import version_of
from tests.tutorials.graphs import MODULES, example, scripted

@dataclass(slots=True)
class Limits:
    most: int = 1

class Odd(m.AgentMiddleware):
    def __init__(self):
        self.limits, self.by_object, self.names = Limits(), {object(): 1}, {*"abcdefg"}
        self.loop = [self.by_object]
        self.by_object["loop"] = self.loop

model = scripted("mailer")
shipped = [m.SummarizationMiddleware(model), m.TodoListMiddleware(), m.ToolRetryMiddleware()]
shipped += [m.PIIMiddleware("email"), m.ModelFallbackMiddleware(model), m.ContextEditingMiddleware()]
print(*(version_of(a) for a in [*map(example, MODULES), create_agent(model, middleware=[*shipped, Odd()])]))
"""


def test_a_version_is_the_same_in_another_process():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", VERSIONS], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed}
        ).split()
        for seed in "12"
    )

    assert first == second
    assert len(set(first)) == 7


def test_a_version_follows_a_graphs_edges_and_the_models_that_it_calls_but_not_its_runs():
    class Larger(ScriptedModel):
        @property
        def _identifying_params(self):
            return {"model": "larger"}

    agent = example("tool_loop")
    before = version_of(agent)
    agent.run(task("tool_loop"))

    assert version_of(agent) == before != version_of(example("tool_loop", Larger()))
    rewired = example("tool_loop")
    rewired.builder.edges.discard(("tools", "think"))
    assert version_of(rewired) != before
