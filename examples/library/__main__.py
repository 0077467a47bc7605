"""Run the tasks with each agent, and print a table. Stop it at any time: the same command goes on from there.

PLANLOOM_MODEL names the model, as in openai:gpt-4.1-mini. OPENAI_BASE_URL sends it to another server.
"""

import argparse
import asyncio
import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel

from examples.library.tasks import TASKS, Task
from examples.library.world import Library
from planloom import Agent, Budget, from_graph, plan_execute, react, reflexion
from planloom.evals import Case, aevaluate

PROMPT = "You work at the desk of a lending library. Be brief."
BUDGET = Budget(steps=10, seconds=None)
REPLY_TOKENS = 300
PATTERNS = {"react": react, "plan_execute": plan_execute, "reflexion": reflexion}
AGENTS = ["create_agent", *PATTERNS]


@dataclass(frozen=True)
class Result:
    solved: bool
    wrong_writes: int
    steps: int
    tokens: int
    answer: object
    feedback: str


def build(name: str, model: BaseChatModel, library: Library) -> Agent[Any]:
    if name in PATTERNS:
        return PATTERNS[name](model, library.tools(), prompt=PROMPT, budget=BUDGET)
    # LangChain's own graph. `from_graph` counts its steps, and adds nothing to what the model is sent.
    return from_graph(create_agent(model, library.tools(), system_prompt=PROMPT), budget=BUDGET)


async def run_task(name: str, model: BaseChatModel, task: Task, folder: Path) -> Result:
    """An eval of one trial, so that it has a library of its own for the scorer to look at."""
    library = Library()
    report = await aevaluate(
        [Case(id=task.id, task=task.text)],
        {name: build(name, model, library)},
        scorers=[lambda case, trial: task.score(trial, library.writes)],
        allow_writes=True,
        out=folder,
    )
    [trial] = report.trials
    wrong = len(task.wrong_writes(library.writes))
    return Result(trial.passed, wrong, trial.usage.steps, trial.usage.tokens, trial.answer, trial.feedback)


async def run_agent(
    name: str, model: BaseChatModel, tasks: list[Task], out: Path, concurrency: int = 1
) -> list[Result]:
    slots = asyncio.Semaphore(concurrency)

    async def result_of(task: Task) -> Result:
        kept = out / name / task.id / "score.json"
        if not kept.exists():
            # A trial that was kept without its score has lost its library.
            kept.with_name("unfinished.jsonl").unlink(missing_ok=True)
            async with slots:
                kept.write_text(json.dumps(asdict(await run_task(name, model, task, kept.parent))))
        result = Result(**json.loads(kept.read_text()))
        print(f"{name} {task.id}: {result.feedback or 'solved'}", file=sys.stderr)
        return result

    return await asyncio.gather(*map(result_of, tasks))


def table(results: dict[str, list[Result]]) -> str:
    rows = ["| Agent | Solved | Wrong writes | Model calls | Tokens |", "| --- | --- | --- | --- | --- |"]
    for name, ran in results.items():
        solved, wrong = sum(r.solved for r in ran), sum(r.wrong_writes for r in ran)
        steps, tokens = sum(r.steps for r in ran), sum(r.tokens for r in ran)
        rows.append(f"| `{name}` | {solved} of {len(ran)} | {wrong} | {steps} | {tokens:,} |")
    return "\n".join(rows)


async def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.library", description=__doc__)
    parser.add_argument("--agent", action="append", choices=AGENTS, help="only this one; may be repeated")
    parser.add_argument("--task", action="append", choices=[task.id for task in TASKS], metavar="ID")
    parser.add_argument("--out", type=Path, default="planloom-eval/library", help="delete it to start afresh")
    parser.add_argument("--concurrency", type=int, default=4, choices=range(1, len(TASKS) + 1), metavar="N")
    given = parser.parse_args()
    if not (named := os.environ.get("PLANLOOM_MODEL")):
        parser.error("Set PLANLOOM_MODEL, as in openai:gpt-4.1-mini.")
    model = init_chat_model(named, temperature=0, max_tokens=REPLY_TOKENS)
    tasks = [task for task in TASKS if not given.task or task.id in given.task]
    # One agent at a time, so that a local server's prompt cache is of use.
    names = given.agent or AGENTS
    print(table({name: await run_agent(name, model, tasks, given.out, given.concurrency) for name in names}))


if __name__ == "__main__":
    asyncio.run(main())
