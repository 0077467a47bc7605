"""SIGKILL at each point around a payment."""

import signal

import pytest

from planloom import Inbox, ToolError, tree_of_thoughts
from planloom.errors import ThreadWaitingError
from planloom.testing import ScriptedModel
from tests.support.agents import results
from tests.support.bank import OWN_SHAPES, SHAPES, Bank, paying_agent
from tests.support.processes import WINDOWS, Child, lapse_leases, signal_self_at


def resume_and_die(shape, bank, keyed, db, window):
    signal_self_at(window, signal.SIGKILL)
    paying_agent(shape, bank.tool(keyed), db).resume(window)


def crash(shape, bank, keyed, db, window):
    agent = paying_agent(shape, bank.tool(keyed), db)
    [request] = agent.run("Pay Ann.", thread_id=window).pending
    Inbox(db).approve(request.id, by="ops")
    assert Child(resume_and_die, shape, bank, keyed, db, window).result() == signal.SIGKILL
    lapse_leases(db)
    return agent


@pytest.mark.parametrize("shape", [*SHAPES, *OWN_SHAPES])
def test_a_keyed_payment_happens_once_with_nobody_asked(shape, db, tmp_path):
    for window in WINDOWS:
        bank = Bank(tmp_path / window)
        run = crash(shape, bank, True, db, window).resume(window)

        assert (window, run.status, len(bank.payments)) == (window, "completed", 1)


@pytest.mark.parametrize("shape", [*SHAPES, *OWN_SHAPES])
def test_a_payment_with_no_key_is_never_repeated_without_a_person(shape, db, tmp_path):
    for window in WINDOWS:
        bank = Bank(tmp_path / window)
        agent = crash(shape, bank, False, db, window)
        run = agent.resume(window)

        if window in ("after the claim", "after the effect"):
            [request] = run.pending
            assert (request.type, request.args) == ("unknown_outcome", {"to": "ann"})
            assert len(bank.payments) == (window == "after the effect")
            if bank.payments:
                Inbox(db).respond(request.id, "paid ann", by="ops")
            else:
                Inbox(db).approve(request.id, by="ops")
            run = agent.resume(window)
        assert (window, run.status, len(bank.payments)) == (window, "completed", 1)


def test_a_dropped_action_is_reported_as_unknown_and_a_new_message_cannot_skip_it(db, tmp_path):
    bank, window = Bank(tmp_path / "bank"), "after the effect"
    agent = crash("react", bank, False, db, window)
    with pytest.raises(ThreadWaitingError):
        agent.run("Pay Ann.", thread_id=window)

    Inbox(db).reject(agent.resume(window).pending[0].id, by="ops")

    assert results(agent.resume(window).state)[0]["type"] == "unknown_outcome"
    assert len(bank.payments) == 1


def test_a_deploy_that_adds_a_key_does_not_make_an_unkeyed_attempt_safe(db, tmp_path):
    bank, window = Bank(tmp_path / "bank"), "after the effect"
    crash("react", bank, False, db, window)

    assert paying_agent("react", bank.tool(keyed=True), db).resume(window).reason == "unknown_outcome"


def search(db, calls, die_at):
    def score(sent):
        if len(calls.payments) == die_at:
            signal.raise_signal(signal.SIGKILL)
        calls.pay(sent.text)
        return {"score": 5}

    def propose(task, path):
        return [f"{path}{letter}" for letter in "abc"]

    agent = tree_of_thoughts(ScriptedModel(score), propose=propose, depth=3, db=db, concurrency=1)
    return agent.run("Go.", thread_id="t") if die_at else agent.resume("t")


def test_a_killed_search_does_not_pay_again_for_finished_calls(db, tmp_path):
    calls = Bank(tmp_path / "calls")
    assert Child(search, db, calls, 9).result() == signal.SIGKILL
    lapse_leases(db)

    run = search(db, calls, None)

    assert (run.status, len(calls.payments), run.usage.steps) == ("completed", 15, 16)


def test_an_error_on_a_keyed_retry_does_not_vouch_for_the_attempt_before(db, tmp_path):
    window = "after the effect"
    crash("react", Bank(tmp_path / "bank"), True, db, window)

    def pay(to: str, idempotency_key: str):
        raise ToolError("The service is down.")

    assert paying_agent("react", pay, db).resume(window).reason == "unknown_outcome"
