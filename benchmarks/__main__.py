"""`make bench`: print the tables of docs/performance.md, and draw its chart."""

import argparse
import gc
import os
from importlib.metadata import version

PACKAGES = ["langgraph", "langchain", "langchain-core", "deepagents", "pydantic-ai-slim", "openai-agents"]


def main():
    os.environ |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
    from benchmarks import chart, lists, long_threads, planning, plans, scale, short_runs, steps
    from tests.support.postgres import own_server
    from tests.support.system import ROOT

    parts = [
        short_runs.short_runs,
        short_runs.middleware,
        short_runs.first_token,
        short_runs.throughput,
        steps.unsaved,
        steps.saved,
        steps.lengths,
        long_threads.resuming,
        scale.fan_out,
        scale.inbox,
        lists.lists,
        scale.memory,
    ]
    by_name = {part.__name__: part for part in (*parts, planning.planning, plans.plans)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    print(", ".join(f"{package} {version(package)}" for package in PACKAGES), end="\n\n")
    gc.freeze()  # so that no contender pays for collecting the others' modules
    tables = {}
    with own_server(durable=True) as server:
        for name in options.only:
            tables[name] = by_name[name](server.url, options.rounds)
            print(*tables[name], "", sep="\n\n", end="", flush=True)
    if {"unsaved", "saved"} <= tables.keys():
        chart.draw([*tables["unsaved"], *tables["saved"]], ROOT / "docs/performance.png")


if __name__ == "__main__":
    main()
