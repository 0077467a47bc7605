import json
import random
import signal
import sys
import time

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from planloom import (
    Budget,
    Inbox,
    Model,
    Threads,
    ask_user,
    checks,
    plan_execute,
    react,
    reflexion,
    teams,
    tool,
)
from planloom.demo import EXAMPLES
from planloom.errors import ConfigError, IncompatibleThreadError, ModelCallError
from planloom.kits import Memory, code_tool
from planloom.storage import tapes
from planloom.testing import ReplayError, ScriptedModel, call, replay
from tests.support.agents import APPROVE, PATTERNS, decide, echo, one_call_model, payments
from tests.support.bank import SHAPES, Bank, paying_agent
from tests.support.processes import Child, lapse_leases, signal_self_at


@pytest.fixture
def export(tmp_path):
    def export(db, thread_id="t"):
        Threads(db).export(thread_id, file := tmp_path / "run.json")
        return file

    return export


def finish(agent, task="Go.", *decisions, **options):
    run, decisions = agent.run(task, thread_id="t", **options), iter(decisions)
    while run.pending:
        decide(agent, run.pending[0], next(decisions, APPROVE))
        run = agent.resume("t")
    return run


def assert_same(replayed, run):
    def gist(run):
        said = [(message.type, message.text) for message in run.state["messages"]]
        return run.status, run.reason, run.answer, run.usage.steps, run.usage.tokens, said

    assert gist(replayed) == gist(run)


def no_model():
    return ScriptedModel()


@pytest.mark.parametrize("pattern", PATTERNS)
def test_each_patterns_example_replays_with_no_model_and_no_effect(pattern, db, export, tmp_path):
    example = EXAMPLES[pattern]
    run = finish(example.agent(None, db, tmp_path), example.task)
    (untouched := tmp_path / "untouched").mkdir()
    agent = example.agent(no_model(), "postgresql://127.0.0.1:1/never-reached", untouched)
    before = {file: file.read_bytes() for file in untouched.iterdir()}

    assert_same(replay(export(db), agent), run)
    assert {file: file.read_bytes() for file in untouched.iterdir()} == before


@pytest.mark.parametrize("shape", SHAPES)
def test_children_and_their_decisions_replay_and_nothing_is_paid(shape, sqlite, export):
    pay, paid = payments()
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"to": "bob"}}}
    run = finish(paying_agent(shape, pay, sqlite), "Pay.", edit)

    assert_same(replay(export(sqlite), paying_agent(shape, pay, None)), run)
    assert paid == ["bob"]


def test_parallel_branches_that_asked_the_same_get_their_own_replies(sqlite, export):
    def slowly(sent):
        time.sleep(random.random() / 50)
        return sent.messages[-1].text if sent.messages[-1].type == "tool" else call("roll")

    def team(model, **options):
        roll = tool(lambda: f"{random.random()} " * 20, name="roll", effect="read")
        return teams.map_reduce(react(model, [roll]), **options)

    run = finish(team(ScriptedModel(slowly), db=sqlite), json.dumps(["same"] * 12))

    assert len({row["answer"] for row in json.loads(run.answer)}) == 12
    assert_same(replay(export(sqlite), team(no_model())), run)


def test_a_later_turn_replays_with_its_history_summary_memory_question_and_large_results(sqlite, export):
    def agent(model, memory, **options):
        big = tool(lambda n: {"rows": f"{n} " * 5000}, name="big", effect="read")
        summariser = ScriptedModel(lambda sent: "Rows.") if options else no_model()
        return react(
            Model(model, window=2000), [big, ask_user], memory=memory, summariser=summariser, **options
        )

    memory = Memory(sqlite, episodes=True)
    turn = [*(call("big", n=n) for n in range(8)), call("ask_user", question="Which?"), "Done."]
    recorded = agent(ScriptedModel(turn * 2), memory, db=sqlite)
    for _ in range(2):
        run = finish(recorded, "Go.", {"type": "respond", "message": "The red."}, user="ann")
    assert run.state["summary"]

    assert_same(replay(export(sqlite), agent(no_model(), memory)), run)
    assert len(memory.recall(user="ann")) == 2


def test_a_program_replays_with_its_clock_and_its_chance(sqlite, export):
    pay, paid = payments()
    big = tool(lambda: "x" * 50_000, name="big", effect="read")
    code = "import random, time\n[pay(f'{random.random()} {time.time()} {len(big())}') for _ in range(2)]"
    run = finish(react(one_call_model("run_python", code=code), [code_tool(), pay, big], db=sqlite))

    assert_same(replay(export(sqlite), react(no_model(), [code_tool(), pay, big])), run)
    assert len(paid) == 2


def test_neither_an_undo_nor_a_command_check_runs_again(sqlite, export, tmp_path):
    undone, log = [], tmp_path / "log"
    pay, _ = payments(approval=False, undo=lambda args, result: undone.append(args))
    check = checks.command(
        [sys.executable, "-c", f"open({str(log)!r}, 'a').write('x'); exit(input() != 'b')"]
    )
    script = [call("pay", to="ann"), "a", "Say b.", "b"]
    run = finish(reflexion(ScriptedModel(script), [pay], verify=check, db=sqlite))

    assert_same(replay(export(sqlite), reflexion(no_model(), [pay], verify=check)), run)
    assert (len(undone), log.read_text()) == (1, "xx")


def test_a_run_that_went_on_with_a_larger_budget_replays(sqlite, export):
    script = [call("echo", value=1), "So far.", call("echo", value=2), "Done."]
    agent = react(ScriptedModel(script), [echo], db=sqlite)
    stopped = agent.run("Go.", thread_id="t", budget=Budget(steps=2))
    assert_same(replay(export(sqlite), agent), stopped)

    run = agent.resume("t", budget=Budget(steps=9))

    assert (stopped.status, run.status) == ("budget", "completed")
    assert_same(replay(export(sqlite), agent), run)


def test_a_waiting_or_cancelled_run_replays_up_to_there_and_notifies_nobody(sqlite, export):
    told, (pay, _) = [], payments()
    agent = react(one_call_model("pay", to="ann"), [pay], db=sqlite, on_request=told.append)
    agent.run("Go.", thread_id="t")

    assert [request.name for request in replay(export(sqlite), agent).pending] == ["pay"]
    assert len(told) == len(Inbox(sqlite).pending()) == 1
    agent.cancel("t")
    assert replay(export(sqlite), agent).status == "cancelled"


def test_a_failed_run_fails_again_in_the_same_way(sqlite, export):
    agent = react(ScriptedModel([call("echo", value=1), ValueError("refused")]), [echo], db=sqlite)
    with pytest.raises(ModelCallError):
        agent.run("Go.", thread_id="t")

    with pytest.raises(ModelCallError, match="refused"):
        replay(export(sqlite), agent)


def resume_and_die(bank, db):
    signal_self_at("after the effect", signal.SIGKILL)
    paying_agent("react", bank.tool(), db).resume("t")


def test_a_run_that_crashed_in_a_write_replays_as_a_person_reported_it(sqlite, export, tmp_path):
    bank, inbox = Bank(tmp_path / "bank"), Inbox(sqlite)
    agent = paying_agent("react", bank.tool(), sqlite)
    inbox.approve(agent.run("Go.", thread_id="t").pending[0].id, by="ops")
    assert Child(resume_and_die, bank, sqlite).result() == signal.SIGKILL
    lapse_leases(sqlite)
    unknown = agent.resume("t").pending[0]
    assert replay(export(sqlite), agent).status == "waiting"

    inbox.respond(unknown.id, "It went through.", by="ops")
    run = agent.resume("t")

    assert_same(replay(export(sqlite), agent), run)
    assert len(bank.payments) == 1


def support(model=None, approval=True, prompt="Be kind.", **options):
    child = react(model or no_model(), [payments(approval=approval)[0]], name="payer", prompt=prompt)
    return react(model or no_model(), [child, *options.pop("tools", [echo])], **options)


@pytest.mark.parametrize(
    ("change", "step", "message"),
    [
        (
            {"prompt": "Be curt."},
            3,
            r"(?s)At step 3 \(in payer\), .* other instructions.*-Be kind.\n\+Be curt.",
        ),
        ({"tools": []}, 1, r"(?s)At step 1, the model is given other tools.*-echo"),
        ({"approval": False}, 3, r"After step 3 \(in payer\), the agent now runs pay .* without asking"),
        ({"policy": {"echo": "ask"}}, 1, r"now asks a person about echo .* As recorded, it runs echo"),
        ({"verify": lambda task, answer: False}, 5, "After step 5, the agent now calls the model"),
        ({"budget": Budget(steps=2)}, 2, "At step 2, the model is given other input"),
    ],
)
def test_it_points_at_the_first_difference(change, step, message, sqlite, export):
    script = [call("echo", value=1), call("payer", goal="Pay."), call("pay", to="ann"), "Paid.", "Done."]
    finish(support(ScriptedModel(script), db=sqlite))

    with pytest.raises(ReplayError, match=message) as raised:
        replay(export(sqlite), support(**change))

    assert raised.value.step == step


def test_with_prompts_off_wording_may_change_but_conduct_may_not(sqlite, export):
    finish(
        support(
            ScriptedModel([call("payer", goal="Pay."), call("pay", to="ann"), "Paid.", "Done."]), db=sqlite
        )
    )

    assert replay(export(sqlite), support(prompt="Be curt."), prompts=False).answer == "Done."
    with pytest.raises(ReplayError, match=r"now has pay .* end as 'denied'"):
        replay(export(sqlite), support(policy={"pay": "deny"}), prompts=False)


def test_a_dropped_plan_review_is_a_difference(sqlite, export):
    finish(plan_execute(one_call_model("echo", value=1), [echo], review=True, db=sqlite))

    with pytest.raises(ReplayError, match=r"As recorded, it asks a person about plan"):
        replay(export(sqlite), plan_execute(no_model(), [echo]))


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ('{"planloom_export": 2}', IncompatibleThreadError, "Upgrade Planloom"),
        ('{"planloom_export": 1}', ConfigError, "is damaged"),
        ("[]", ConfigError, "not an exported run"),
    ],
)
def test_a_file_that_cannot_be_played_is_refused(text, error, message, tmp_path):
    (file := tmp_path / "run.json").write_text(text)

    with pytest.raises(error, match=message):
        replay(file, react(no_model()))


def test_a_run_whose_checkpoints_are_elsewhere_is_not_recorded_and_a_deleted_one_leaves_no_tape(
    sqlite, export
):
    agent = react(ScriptedModel(["Hi.", "Hi."]), db=sqlite)
    react(agent.agent_config.model, db=sqlite, checkpointer=InMemorySaver()).run("Go.", thread_id="t")
    with pytest.raises(IncompatibleThreadError, match="checkpoints are not in"):
        export(sqlite)

    Threads(sqlite).delete(agent.run("Go.").thread_id)

    rows = agent.agent_config.db.query("SELECT * FROM planloom_tapes")
    assert {row["thread_id"] for row in rows} == {"t"}
    assert {key for row in rows for line in tapes.lines_in(row["lines"]) for key in line} == {"sent", "row"}


def test_a_weaker_approval_and_a_lifted_budget_are_differences(sqlite, export):
    def agent(model, steps=2, **rule):
        return react(model, [payments(**rule)[0]], db=sqlite, budget=Budget(steps=steps))

    model = ScriptedModel([call("pay", to="ann"), call("pay", to="bob")])
    finish(agent(model, approvers=2), "Go.", APPROVE, APPROVE | {"by": "second"})

    with pytest.raises(ReplayError, match=r"now asks .*approvers=1.* As recorded, .*approvers=2"):
        replay(export(sqlite), agent(no_model()))
    with pytest.raises(ReplayError, match=r"limit of 2 steps\. That limit is now None"):
        replay(export(sqlite), agent(no_model(), None, approvers=2), prompts=False)
