"""How close a plan's running time comes to its critical path: `make bench-plans`."""

import random
import statistics
import time
from graphlib import TopologicalSorter

from planloom import plan_execute, tool
from planloom.testing import ScriptedModel
from tests.support.postgres import own_server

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


def main():
    dice = random.Random(24)
    plans = [random_plan(dice) for _ in range(PLANS)]
    with own_server(durable=True) as server:
        measure(plans[0][:1], "write", server.url)  # makes the tables
        times = {
            effect: [measure(steps, effect, server.url) for steps in plans] for effect in ("read", "write")
        }
    for name, taken in (times | {"waves, in theory": list(map(in_waves, plans))}).items():
        ratios = [seconds / critical_path(steps) for seconds, steps in zip(taken, plans, strict=True)]
        print(
            f"{name}: median {statistics.median(ratios):.2f}, worst {max(ratios):.2f} times the critical path"
        )


if __name__ == "__main__":
    main()
