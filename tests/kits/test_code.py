import json
import os
import signal

import pytest

from planloom import Budget, Inbox, plan_execute, react, tool
from planloom.errors import ConfigError
from planloom.guards import Guard
from planloom.kits import code_tool
from planloom.testing import ScriptedModel, call
from tests.support.agents import PATTERNS, build, decide, echo, one_call_model, payments, results
from tests.support.bank import Bank
from tests.support.processes import Child, lapse_leases


def run(code, *tools, **limits):
    agent = react(one_call_model("run_python", code=code), [code_tool(**limits), *tools])
    return results(agent.run("Go.").state)[0]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_pattern_can_run_a_program(pattern):
    model = one_call_model("run_python", code="echo(6) * echo(value=7) * 101")

    build(pattern, model, [code_tool(), echo]).run("Go.")

    assert any("4242" in sent.text for sent in model.calls)


def test_a_loop_over_300_items_is_one_step():
    price = tool(lambda item: {"cents": item}, name="shop.price", effect="read")
    code = "print('adding')\nsum(shop_price(n)['cents'] for n in range(300))"

    ran = react(one_call_model("run_python", code=code), [code_tool(), price]).run("Add them.")

    assert json.loads(results(ran.state)[0]) == {"printed": "adding\n", "value": 44850}
    assert ran.usage.steps == 2


def test_a_long_input_is_a_variable_that_the_model_never_reads():
    log = "ok\n" * 500_000 + "ERROR disk full"
    variables = {"log": log, "who": lambda context: context.user}
    model = one_call_model("run_python", code="[who, log[log.index('ERROR'):], len(big())]")
    big = tool(lambda: "x" * 50_000, name="big", effect="read")

    ran = react(model, [code_tool(variables), big]).run("What failed?", user="ann")

    assert json.loads(results(ran.state)[0]) == ["ann", "ERROR disk full", 50_000]
    assert ran.usage.input_tokens < 2000


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("while True: pass", "TimeoutError"),
        ("x = 'a' * 10**9", "MemoryError"),
        ("while True: print('a' * 100)", "print 100 KB"),
        ("x = [1]\nfor _ in range(60): x = [x, x]\nx", "too large to leave"),
        ("def f(): f()\nf()", "RecursionError"),
        ("while True:\n  try: echo(1)\n  except BaseException: pass", "may make 5 calls"),
        ("open('{file}').read()", "no files, network or environment"),
        ("from pathlib import Path\nPath('{file}').write_text('gone')", "no files"),
        ("import os\nos.getenv('PATH')", "no files, network or environment"),
        ("import socket", "socket"),
        ("import subprocess", "subprocess"),
        ("run_python('1')", "NameError"),
        ("echo(1, 2)", "too many arguments"),
        ("def (", "SyntaxError"),
    ],
)
def test_a_program_ends_at_the_edge_of_the_sandbox(code, error, tmp_path):
    (file := tmp_path / "private").write_text("kept")

    result = run(code.format(file=file), echo, seconds=0.3, memory_mb=32, calls=5)

    assert error in result["error"]
    assert file.read_text() == "kept"


def test_a_failure_can_be_caught_and_a_failed_program_reports_its_writes():
    pay, paid = payments(approval=False)
    code = "try:\n  pay(amount='lots')\nexcept RuntimeError as e:\n  print(e)\nsend = pay\nsend('ann')\n1 / 0"

    result = run(code, pay)

    assert "ZeroDivisionError" in result["error"] and "Invalid arguments for pay" in result["error"]
    assert paid == ["ann"] and 'do not repeat them: pay({"to": "ann"})' in result["hint"]


PROGRAM = """
import random, datetime
stamp = f"{random.random()} {datetime.datetime.now()} {list({'x', 'y', 'z'})}"
for name in ["ann", "bob"]:
    log(look(name) + stamp)
    pay(name + stamp)
"""


def payer(folder, db, thread_id=None, dies_at=None):
    def look(name):
        if name == dies_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return Bank(folder / "reads").pay(name)

    tools = [
        tool(look, effect="read"),
        tool(lambda text: Bank(folder / "logs").pay(text), name="log"),
        Bank(folder / "payments").tool(),
        code_tool(),
    ]
    agent = react(one_call_model("run_python", code=PROGRAM), tools, db=db)
    return (agent.resume(thread_id) if thread_id else agent.run("Pay.", thread_id="t")).status


def test_a_program_goes_on_in_other_processes_after_decisions_and_a_crash_and_repeats_no_call(db, tmp_path):
    inbox = Inbox(db)
    assert payer(tmp_path, db) == "waiting"
    inbox.approve(inbox.pending()[0].id, by="ops")
    assert Child(payer, tmp_path, db, "t", "bob").result() == signal.SIGKILL
    lapse_leases(db)
    assert Child(payer, tmp_path, db, "t").result() == "waiting"
    inbox.approve(inbox.pending()[0].id, by="ops")
    assert Child(payer, tmp_path, db, "t").result() == "completed"

    reads, logs, paid = (
        [p["to"] for p in Bank(tmp_path / n).payments] for n in ("reads", "logs", "payments")
    )
    stamp = paid[0].removeprefix("ann")
    assert (reads, paid) == (["ann", "bob"], [f"ann{stamp}", f"bob{stamp}"])
    assert logs == [f"paid ann{stamp}", f"paid bob{stamp}"]


def test_children_are_functions_and_each_pauses_in_its_own_place(sqlite):
    pay, paid = payments()

    def clerk(sent):
        last = sent.messages[-1]
        return (
            last.text
            if last.type == "tool"
            else {"type": "tool_call", "name": "pay", "args": {"to": last.text}, "id": ""}
        )

    child = react(ScriptedModel(clerk), [pay], name="clerk")
    code = "[clerk(goal=name)['answer'] for name in ['ann', 'bob', 'cy']]"
    agent = react(one_call_model("run_python", code=code), [code_tool(), child], db=sqlite)

    ran = agent.run("Pay them.")
    while ran.pending:
        Inbox(sqlite).approve(ran.pending[0].id, by="ops")
        ran = agent.resume(ran.thread_id)

    assert json.loads(results(ran.state)[0]) == ["paid ann", "paid bob", "paid cy"]
    assert (paid, ran.usage.steps) == (["ann", "bob", "cy"], 8)


def test_a_program_that_the_budget_cut_short_goes_on_without_repeating_its_childrens_writes(sqlite):
    pay, paid = payments(approval=False)
    child = react(ScriptedModel(lambda sent: "ok"), name="clerk")
    step = {"id": "s", "tool": "run_python", "args": {"code": "for n in 'abcd':\n  pay(n)\n  clerk(goal=n)"}}
    model, planner = ScriptedModel(lambda sent: "Done."), lambda task: {"steps": [step]}
    agent = plan_execute(model, [code_tool(), pay, child], planner=planner, db=sqlite)

    ran = agent.run("Go.", budget=Budget(steps=3))
    assert (ran.status, paid) == ("budget", ["a", "b", "c"])

    assert agent.resume(ran.thread_id, budget=Budget(steps=20)).status == "completed"
    assert paid == ["a", "b", "c", "d"]


def test_the_model_hears_of_an_edit_and_of_a_rejection(sqlite):
    pay, paid = payments()
    agent = react(one_call_model("run_python", code="pay('ann')\npay('bob')"), [code_tool(), pay], db=sqlite)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"to": "amy"}}}

    decide(agent, agent.run("Pay.").pending[0], edit)
    told = decide(agent, Inbox(sqlite).pending()[0], {"type": "reject"})["messages"][-2].text

    assert paid == ["amy"]
    assert "A person edited this call" in told and "pay was rejected" in told


def test_a_program_whose_variable_changed_during_a_pause_is_stopped(sqlite):
    pay, paid = payments()
    names = iter(["ann", "eve"])
    tools = [code_tool({"name": lambda context: next(names)}), pay]
    agent = react(one_call_model("run_python", code="pay(name)"), tools, db=sqlite)

    state = decide(agent, agent.run("Pay.").pending[0])

    assert (paid, "variable name changed" in results(state)[0]["error"]) == ([], True)


@pytest.mark.parametrize("options", [{"seconds": 0}, {"calls": 1.5}, {"variables": {"input": 1}}])
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(ConfigError):
        code_tool(**options)


def test_a_programs_writes_wait_their_turn(sqlite):
    pay, paid = payments(approval=lambda args: args["to"] == "ann")
    turn = [call("pay", to="ann"), call("run_python", code="pay('bob')"), call("pay", to="cy")]
    agent = react(ScriptedModel([turn, "Done."]), [code_tool(), pay], db=sqlite)

    ran = agent.run("Pay.")
    assert paid == []
    decide(agent, ran.pending[0])

    assert paid == ["ann", "bob", "cy"]


def test_a_withheld_result_still_tells_of_the_programs_writes():
    pay, _ = payments(approval=False)
    guard = Guard(result=lambda name, text: "BAD" not in text)

    ran = react(
        one_call_model("run_python", code="pay('ann')\n'BAD'"), [code_tool(), pay], guards=[guard]
    ).run("Go.")

    assert "do not repeat them: pay" in results(ran.state)[0]["hint"]


def test_the_runs_deadline_stops_a_program_that_only_computes():
    agent = react(one_call_model("run_python", code="while True: pass"), [code_tool(seconds=1000)])

    ran = agent.run("Go.", budget=Budget(seconds=1))

    assert (ran.status, ran.reason) == ("budget", "seconds")


def test_no_tool_is_shadowed_by_another_or_by_python():
    names = ["get-user", "get_user", "filter"]
    tools = [tool(lambda name=name: name, name=name, effect="read") for name in names]

    assert json.loads(run("[get_user_(), get_user(), filter_()]", *tools)) == names
