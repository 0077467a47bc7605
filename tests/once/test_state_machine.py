"""Any order of run, decide, crash and resume pays at most once, and only with approval."""

import signal
import uuid
from contextlib import suppress

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from planloom import Inbox
from planloom.errors import AlreadyDecidedError, ThreadWaitingError
from tests.support.bank import SHAPES, Bank, paying_agent
from tests.support.processes import WINDOWS, Child, lapse_leases, signal_self_at


def resume_and_die(shape, bank, keyed, db, thread_id, window):
    signal_self_at(window, signal.SIGKILL)
    return paying_agent(shape, bank.tool(keyed), db).resume(thread_id).status


def test_every_history_pays_each_approval_exactly_once(db, tmp_path):
    inbox = Inbox(db)

    class Thread(RuleBasedStateMachine):
        @initialize(shape=st.sampled_from(SHAPES), keyed=st.booleans())
        def begin(self, shape, keyed):
            self.id = uuid.uuid4().hex
            self.bank = Bank(tmp_path / self.id)
            self.setting = (shape, self.bank, keyed, db, self.id)
            self.agent = paying_agent(shape, self.bank.tool(keyed), db)
            self.approved, self.decided, self.status = 0, [], "new"
            self.run()

        @precondition(lambda self: self.status != "crashed")
        @rule()
        def run(self):
            with suppress(ThreadWaitingError):
                self.status = self.agent.run("Pay Ann.", thread_id=self.id).status

        @rule(approve=st.sampled_from([True, True, False]))
        def decide(self, approve):
            for request in inbox.pending(thread_id=self.id):
                if request.type == "unknown_outcome" and len(self.bank.payments) == self.approved:
                    inbox.respond(request.id, "paid ann", by="ops")
                elif approve or request.type == "unknown_outcome":
                    inbox.approve(request.id, by="ops")
                    self.approved += request.type == "tool_approval"
                else:
                    inbox.reject(request.id, by="ops")
                self.decided.append(request.id)

        @precondition(lambda self: self.decided)
        @rule()
        def approve_again(self):
            with suppress(AlreadyDecidedError):
                inbox.approve(self.decided[-1], by="late")
                raise AssertionError("a second decision was taken")

        @rule(window=st.sampled_from(WINDOWS))
        def crash(self, window):
            ending = Child(resume_and_die, *self.setting, window).result()
            assert not isinstance(ending, Exception), ending
            self.status = "crashed" if ending == signal.SIGKILL else ending
            lapse_leases(db)

        @rule(window=st.sampled_from(WINDOWS))
        def approve_and_crash(self, window):
            self.decide(approve=True)
            self.crash(window)

        @rule()
        def resume(self):
            self.status = self.agent.resume(self.id).status

        @invariant()
        def nothing_is_paid_twice_or_unapproved(self):
            assert len(self.bank.payments) <= self.approved

        def teardown(self):
            while hasattr(self, "agent") and self.agent.resume(self.id).status == "waiting":
                self.decide(approve=True)
            assert not hasattr(self, "agent") or len(self.bank.payments) == self.approved

    run_state_machine_as_test(
        seed(24)(Thread),
        settings=settings(
            max_examples=12,
            stateful_step_count=8,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
