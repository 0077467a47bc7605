"""`make bench`: print the tables of docs/performance.md, and draw its chart."""

import argparse
import gc
import os
from importlib.metadata import version

PACKAGES = ["langgraph", "langchain", "langchain-core", "deepagents", "pydantic-ai-slim", "openai-agents"]


def main():
    os.environ |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
    from benchmarks import (
        chart,
        lists,
        long_threads,
        planning,
        plans,
        scale,
        short_runs,
        sleeping,
        startup,
        steps,
        workers,
    )
    from tests.support.postgres import own_server
    from tests.support.system import ROOT

    quick = [
        short_runs.short_runs,
        short_runs.middleware,
        short_runs.first_token,
        short_runs.throughput,
        workers.waking,
        long_threads.resuming,
        scale.fan_out,
        startup.startup,
    ]
    slow = [
        long_threads.continuing,
        workers.capacity,
        workers.two_workers,
        workers.database_cost,
        steps.unsaved,
        steps.saved,
        scale.inbox,
        sleeping.sleeping,
        lists.lists,
        scale.memory,
        planning.planning,
        plans.plans,
    ]
    by_name = {part.__name__: part for part in (*quick, *slow)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round of the main ratios")
    parser.add_argument("--only", nargs="+", choices=by_name)
    parser.add_argument("--rounds", type=int)
    options = parser.parse_args()
    names = options.only or ([part.__name__ for part in quick] if options.quick else by_name)
    rounds = options.rounds or (1 if options.quick else 3)

    print(", ".join(f"{package} {version(package)}" for package in PACKAGES), end="\n\n")
    gc.freeze()  # so that no contender pays for collecting the others' modules
    tables = {}
    with own_server(durable=True) as server:
        for name in names:
            tables[name] = by_name[name](server.url, rounds)
            print(*tables[name], "", sep="\n\n", end="", flush=True)
    if {"unsaved", "saved"} <= tables.keys():
        chart.draw([*tables["unsaved"], *tables["saved"]], ROOT / "docs/performance.png")


if __name__ == "__main__":
    main()
