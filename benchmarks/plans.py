"""How close a plan's running time comes to its critical path."""

import random
import time
from graphlib import TopologicalSorter

from benchmarks.measuring import Table
from planloom import plan_execute, tool
from planloom.testing import ScriptedModel
from tests.support.postgres import new_database

PLANS, STEPS = 10, 16


def random_plan(dice):
    return [
        {
            "id": str(n),
            "tool": "work",
            "args": {"seconds": dice.uniform(0.1, 1.2)},
            "after": [str(earlier) for earlier in dice.sample(range(n), min(n, dice.randint(0, 2)))],
        }
        for n in range(STEPS)
    ]


def critical_path(steps):
    ends = {}
    for step in steps:
        ends[step["id"]] = step["args"]["seconds"] + max((ends[i] for i in step["after"]), default=0)
    return max(ends.values())


def in_waves(steps):
    """What a scheduler that waits for each whole wave would take, with no overhead at all."""
    order, total = TopologicalSorter({step["id"]: step["after"] for step in steps}), 0
    order.prepare()
    while wave := order.get_ready():
        total += max(steps[int(i)]["args"]["seconds"] for i in wave)
        order.done(*wave)
    return total


def measure(steps, effect, db):
    work = tool(lambda seconds: time.sleep(seconds), name="work", effect=effect)
    agent = plan_execute(ScriptedModel([{"steps": steps}, "Done."]), [work], db=db)
    began = time.perf_counter()
    assert agent.run("Work.").status == "completed"
    return time.perf_counter() - began


def plans(server, rounds):
    table, dice = Table("Time, as a percentage of the critical path"), random.Random(24)
    with new_database(server) as db:
        measure(random_plan(dice)[:1], "write", db)  # makes the tables
        for steps in (random_plan(dice) for _ in range(PLANS)):
            for effect in ("read", "write"):
                table.add(
                    "Planloom", f"16 {effect}s", 100 * measure(steps, effect, db) / critical_path(steps)
                )
                table.add(
                    "Waves, with no overhead", f"16 {effect}s", 100 * in_waves(steps) / critical_path(steps)
                )
    return [table]
