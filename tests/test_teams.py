import asyncio
import json
import threading

import pytest
from langchain_core.exceptions import ModelInvalidRequestError
from pydantic import BaseModel

from planloom import Budget, Verdict, react, teams, tool
from planloom.errors import ConfigError
from planloom.testing import ScriptedModel, call
from tests.support.agents import PATTERNS, build, decide, one_call_model, payments, results


def says(name, *script, **options):
    model = ScriptedModel(*script) if callable(script[0]) else ScriptedModel(script)
    return react(model, name=name, **options)


def heard(agent):
    return [sent.messages[-1].text for sent in agent.agent_config.model.chat.calls]


TEAMS = {
    "route": lambda a, **o: teams.route(
        ScriptedModel(lambda sent: {"agent": a.name}), [a, says("other", "no")], **o
    ),
    "pipeline": lambda a, **o: teams.pipeline([says("first", lambda sent: "draft"), a], **o),
    "supervisor": lambda a, **o: teams.supervisor(one_call_model(a.name, goal="Work."), [a], **o),
    "handoffs": lambda a, **o: teams.handoffs(
        [react(one_call_model(f"transfer_to_{a.name}"), name="desk"), a], **o
    ),
    "map_reduce": lambda a, **o: teams.map_reduce(a, lambda task, rows: rows[0]["answer"], **o),
    "best_of": lambda a, **o: teams.best_of(a, 1, **o),
    "debate": lambda a, **o: teams.debate(ScriptedModel(lambda sent: "done"), [a], rounds=1, **o),
}


@pytest.mark.parametrize("team", TEAMS)
def test_each_team_nests_and_an_approval_reaches_through_it(team, db):
    look, looked = payments(effect="read")
    inner = TEAMS[team](react(one_call_model("pay", to="ann"), [look], name="worker"))
    agent = react(one_call_model(team, goal="Work."), [tool(inner)], db=db)

    [request] = agent.run("Go.", thread_id="t").pending

    assert json.loads(results(decide(agent, request))[0])["answer"] == "done"
    assert (request.agent, looked) == ("worker", ["ann"])


@pytest.mark.parametrize("team", TEAMS)
def test_each_team_stops_at_its_budget_and_goes_on_with_a_larger_one(team, sqlite):
    look, _ = payments(effect="read", approval=False)
    worker = react(one_call_model("pay", to="ann"), [look], name="worker")
    agent = TEAMS[team](worker, db=sqlite, budget=Budget(steps=1))
    run = agent.run("Go.", thread_id="t")
    assert (run.status, run.reason, run.usage.steps <= 1) == ("budget", "steps", True)

    run = agent.resume("t", budget=Budget(steps=20))

    assert (run.status, run.answer) == ("completed", "done")


def test_route_tells_the_model_what_each_pattern_costs_and_runs_only_its_choice():
    router = ScriptedModel([{"agent": "nobody"}, {"agent": "react"}])
    choices = [build(pattern, ScriptedModel(["Hello."] * (pattern == "react"))) for pattern in PATTERNS]
    run = teams.route(router, choices).run("Hi.")

    assert (run.answer, run.state["choice"]) == ("Hello.", "react")
    assert all(words in router.calls[0].text for words in ("cheapest", "2 calls", "20 calls or more"))


def test_a_pipeline_retries_a_stage_that_fails_its_check():
    writer, editor = says("writer", "too long a draft", "short"), says("editor", "Short.")
    run = teams.pipeline([writer, lambda task, answer: Verdict(len(answer) < 6, "Cut it."), editor]).run(
        "Write."
    )

    assert run.answer == "Short."
    assert "Cut it." in heard(writer)[1]
    assert "from writer:\nshort" in heard(editor)[0]


def test_a_pipeline_stops_at_a_check_that_never_passes():
    editor = says("editor", "never")
    run = teams.pipeline([says("writer", "a", "b"), lambda task, answer: False, editor]).run("Write.")

    assert (run.status, run.answer, heard(editor)) == ("incomplete", "b", [])


def test_a_supervisor_delegates_in_parallel_and_keeps_the_results_of_those_that_work():
    both = threading.Barrier(2, timeout=30)
    members = [says(name, lambda sent, name=name: f"{name}{both.wait() * 0}") for name in "ab"]
    members.append(says("c", ModelInvalidRequestError("broken")))
    run = teams.supervisor(ScriptedModel([[call(name, goal="Work.") for name in "abc"], "ok"]), members).run(
        "Go."
    )

    first, second, third = results(run.state)
    assert [json.loads(first)["answer"], json.loads(second)["answer"], third["type"]] == [
        "a0",
        "b0",
        "agent_failed",
    ]


def test_the_owner_is_kept_across_turns(db):
    desk = says("desk", call("transfer_to_billing", note="They want a refund."))
    billing = says("billing", "Which order?", "Refunded.", description="Handles refunds.")
    agent = teams.handoffs([desk, billing], db=db)

    first, second = (agent.run(text, thread_id="t") for text in ("Refund me.", "1042"))

    assert (first.answer, first.usage.steps, second.answer, second.usage.steps) == (
        "Which order?",
        2,
        "Refunded.",
        1,
    )
    assert "They want a refund." in heard(billing)[0]
    assert "Which order?" in billing.agent_config.model.chat.calls[1].text


def test_handoffs_are_capped():
    agents = [says("a", lambda sent: call("transfer_to_b")), says("b", lambda sent: call("transfer_to_a"))]
    run = teams.handoffs(agents, limit=3).run("Go.")

    assert (run.status, run.usage.steps) == ("stalled", 4)


def test_map_reduce_takes_1000_items_a_few_at_a_time_and_reports_the_failures(postgres):
    running, most = set(), []

    async def slowly(task, answer):
        running.add(task)
        most.append(len(running))
        await asyncio.sleep(0.05)
        running.remove(task)
        return True

    def square(sent):
        n = int(sent.messages[-1].text)
        return ModelInvalidRequestError("unlucky") if n == 13 else str(n * n)

    agent = teams.map_reduce(says("square", square, verify=slowly), concurrency=8, db=postgres)
    run = agent.run(json.dumps(list(range(1000))))

    assert [row["answer"] for row in json.loads(run.answer)] == [
        None if n == 13 else str(n * n) for n in range(1000)
    ]
    assert (run.status, run.reason[:27]) == ("incomplete", "1 of 1000 items failed: 13 ")
    assert 1 < max(most) <= 8


def test_a_reducer_agent_reads_every_row():
    reducer = says("reducer", "All fine.")
    run = teams.map_reduce(says("upper", lambda sent: sent.messages[-1].text.upper()), reducer).run(
        "a\r\n\nb\n"
    )

    assert run.answer == "All fine."
    assert all(f'"answer": "{letter}"' in heard(reducer)[0] for letter in "AB")


def longer(sent):
    a, b = sent.messages[-1].text.partition("Answer A:\n")[2].split("\n\nAnswer B:\n")
    return {"better": "A" if len(a) > len(b) else "B"}


@pytest.mark.parametrize(
    ("options", "status", "answer"),
    [
        ({}, "completed", "Lyon"),
        ({"verify": lambda task, answer: answer == "Nice"}, "completed", "Nice"),
        ({"verify": lambda task, answer: Verdict(False, score=len(answer))}, "incomplete", "Marseille"),
        ({"judge": ScriptedModel(longer)}, "completed", "Marseille"),
    ],
)
def test_best_of_chooses_by_vote_checker_or_judge(options, status, answer):
    attempts = says("guess", "Nice", "Lyon", "Marseille", "lyon.", ModelInvalidRequestError())
    run = teams.best_of(attempts, 5, concurrency=1, **options).run("Which city?")

    assert (run.status, run.answer) == (status, answer)


def test_debaters_read_each_other_and_the_judge_reads_every_round():
    pro, con, judge = (
        says("pro", "yes", "still yes"),
        says("con", "no", "yes after all"),
        ScriptedModel(["Yes."]),
    )
    run = teams.debate(judge, [pro, con]).run("Is it?")

    assert (run.answer, run.usage.steps) == ("Yes.", 5)
    assert heard(con)[0] == "Is it?"
    assert "Debater 1: yes" in heard(con)[1]
    assert all(said in judge.calls[0].text for said in ("2: no", "still yes", "yes after all"))


def test_teams_that_throw_work_away_take_no_writes():
    payer = react(ScriptedModel(), [payments()[0]])
    for misuse in (lambda: teams.best_of(payer), lambda: teams.debate(ScriptedModel(), [payer])):
        with pytest.raises(ConfigError, match="only read tools"):
            misuse()


def test_a_member_that_spends_its_own_budget_is_not_started_again(sqlite):
    pay, paid = payments(approval=False)
    member = react(one_call_model("pay", to="ann"), [pay], budget=Budget(steps=2))
    agent = teams.pipeline([member], db=sqlite)
    agent.run("Go.", thread_id="t")

    assert (agent.resume("t", budget=Budget(steps=999)).status, paid) == ("incomplete", ["ann"])


class Total(BaseModel):
    dollars: int


@pytest.mark.parametrize("team", ["pipeline", "handoffs", "best_of", "map_reduce", "route"])
def test_a_team_gives_the_output_that_it_was_asked_for(team):
    def reply(sent):
        return (
            {"agent": "worker"}
            if "Choose" in sent.text
            else {"dollars": 5}
            if "dollars" in sent.text
            else "Five."
        )

    worker = says("worker", reply)
    make = {
        "pipeline": lambda **o: teams.pipeline([worker], **o),
        "handoffs": lambda **o: teams.handoffs([worker], **o),
        "route": lambda **o: teams.route(ScriptedModel(reply), [worker], **o),
    }

    assert make.get(team, lambda **o: TEAMS[team](worker, **o))(output=Total).run("Go.").answer == Total(
        dollars=5
    )


def test_an_answer_that_breaks_the_checker_only_fails_itself():
    agent = teams.best_of(says("guess", "four", "4"), 2, verify=lambda task, answer: int(answer) == 4)

    assert agent.run("2 + 2?").answer == "4"


@pytest.mark.parametrize("task", ['["a", "b",]', '// items\n["a", "b"]', "['a', 'b']"])
def test_a_broken_list_of_items_is_refused_rather_than_read_as_lines(task):
    run = teams.map_reduce(says("mapper", "never")).run(task)

    assert (run.status, run.usage.steps) == ("incomplete", 0)
    assert "looks like a JSON list" in run.reason
