"""Real child processes, forked from a server that has done the slow imports once."""

import multiprocessing
import os
import signal

from planloom.runtime.recording import tape
from planloom.storage import ledger
from planloom.storage.connect import connect

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.support.bank", "pytest", "psycopg"])

WINDOWS = [
    "before the claim",
    "after the claim",
    "after the effect",
    "after the record",
    "after the checkpoint",
]


class Child:
    """Runs `function(*args)` in another process."""

    def __init__(self, function, *args):
        self._inbox, outbox = CONTEXT.Pipe(duplex=False)
        self.process = CONTEXT.Process(target=_report, args=(outbox, function, args), daemon=True)
        self.process.start()
        outbox.close()

    def result(self):
        """What it returned or raised; or, if it was killed, the signal."""
        try:
            return self._inbox.recv()
        except EOFError:
            self.process.join()
            return signal.Signals(-self.process.exitcode)
        finally:
            self.process.join()

    def signal(self, number):
        os.kill(self.process.pid, number)


def _report(outbox, function, args):
    try:
        outbox.send(function(*args))
    except Exception as error:
        outbox.send(error)


def signal_self_at(window, number):
    """Arrange for this process to get a signal at one point around its next write."""

    def around(name, when):
        original = getattr(ledger, name)

        def wrapped(*args):
            if when == "before":
                signal.raise_signal(number)
            result = original(*args)
            if when == "after":
                signal.raise_signal(number)
            return result

        setattr(ledger, name, wrapped)

    if window == "after the checkpoint":
        # The next model call begins only once the result's checkpoint is saved.
        tape.model_call = lambda *args: signal.raise_signal(number)
    else:
        places = [("claim", "before"), ("claim", "after"), ("record", "before"), ("record", "after")]
        around(*places[WINDOWS.index(window)])


def lapse_leases(db):
    """Skip the wait for a dead process's lease. One test in test_leases.py sits the wait out."""
    connect(db).query("UPDATE planloom_leases SET expires_at = 0")
