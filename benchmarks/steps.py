"""CPU and storage for each ReAct step."""

import time

from benchmarks.contenders import GRAPHS, UNSAVED_ONLY, start
from benchmarks.measuring import Table, clocked, stored_bytes
from benchmarks.work import Script
from tests.support.postgres import new_database

LENGTHS = (10, 100, 500, 1000)


def contests(rounds):
    """Every contender at every length, once a round, so that drift falls on all alike."""
    for _ in range(rounds):
        for steps in LENGTHS:
            yield from (
                (steps, name)
                for name in (*GRAPHS, *UNSAVED_ONLY)
                if steps < 1000 or name.startswith("Planloom")
            )


def cpu_per_step(run, steps, at_least=100):
    repeats = max(1, at_least // steps)

    def work():
        for _ in range(repeats):
            assert run() == "Done."

    return clocked(work, time.process_time) / (steps * repeats), steps * repeats


def answering(graph):
    return lambda: start(graph)["messages"][-1].text


def unsaved(server, rounds):
    table = Table("CPU ms a step, nothing saved")
    for steps, name in contests(rounds):
        if name in GRAPHS:
            with GRAPHS[name](Script(steps), None) as graph:
                table.add(name, steps, cpu_per_step(answering(graph), steps)[0])
        else:
            table.add(name, steps, cpu_per_step(UNSAVED_ONLY[name](Script(steps)), steps)[0])
    return [table]


def saved(server, rounds):
    cpu, size = Table("CPU ms a step, Postgres"), Table("KB stored a step")
    for steps, name in contests(rounds):
        if name in GRAPHS:
            with new_database(server) as db, GRAPHS[name](Script(steps), db) as graph:
                before = stored_bytes(db)
                # Enough steps that the first pages of each new table do not weigh on the size.
                milliseconds, taken = cpu_per_step(answering(graph), steps, at_least=500)
                cpu.add(name, steps, milliseconds)
                size.add(name, steps, (stored_bytes(db) - before) / taken / 1024)
    return [cpu, size]
