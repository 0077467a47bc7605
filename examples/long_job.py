"""A job too long for one context. Each step starts afresh, from the job's notes and its progress file.

`python -m examples.long_job`. PLANLOOM_MODEL names a real model. The bird logs are made up.
"""

import os
import re
import tempfile
from pathlib import Path

from langchain_core.language_models import BaseChatModel
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, Field

from planloom import Agent, Budget, current_run, from_graph, react
from planloom.kits import file_tools
from planloom.testing import ScriptedModel, Sent, call

TASK = "Go through the logs in order. For each dayN.log, write dayN.new with the birds not seen before."
LOGS = {"day1.log": "wren robin", "day2.log": "robin heron", "day3.log": "heron wren swift"}


class Plan(BaseModel):
    steps: list[str] = Field(min_length=1, description="In order. Each is small, and names its files.")


class Handover(BaseModel):
    done: bool = Field(description="Whether this step is finished.")
    notes: str = Field(min_length=1, max_length=4000, description="All that later steps need, old notes too.")


def use(tool: str, **args: str) -> str:
    """Files are read through the run too, so a node that starts again sees what it saw the first time."""
    result = current_run().call_tool(tool, args)
    if result.status == "error":
        raise OSError(result.text)
    return result.text


def plan(state: MessagesState) -> None:
    run = current_run()
    if '"progress.md"' not in use("list_files"):  # otherwise carry on, whichever run began the job
        files = use("list_files", path="work")
        steps = run.call_model(f"Plan this job: {run.task}\nFiles: {files}", output=Plan).steps
        checklist = "".join(f"- [ ] {n}. {' '.join(step.split())}\n" for n, step in enumerate(steps, 1))
        use("create_file", path="notes.md", text="Nothing yet.")
        use("create_file", path="progress.md", text=checklist)


def build(model: str | BaseChatModel, folder: Path, db: str | None = None) -> Agent:
    # The worker sees only work/, so it cannot tick a step off itself. Its budget bounds one context.
    prompt = "Do only the next step. Give paths from inside work/. You will remember only your notes."
    files = file_tools(folder / "work")
    worker = react(model, files, name="worker", prompt=prompt, output=Handover, budget=Budget(steps=10))

    def work(state: MessagesState) -> dict[str, object]:
        run = current_run()
        progress, notes = use("read_file", path="progress.md"), use("read_file", path="notes.md")
        if not (step := re.search(r"^- \[ \] (.*\n?)", progress, re.MULTILINE)):
            return run.end(notes)
        brief = f"Job: {run.task}\n{progress}\nNotes: {notes}\n\nNext step: {step[1]}"
        attempt = run.call_agent(worker, brief)
        if not isinstance(handover := attempt.answer, Handover):
            return run.end(notes, status="incomplete", reason=f"no handover from step {step[1].strip()}")
        use("edit_file", path="notes.md", old=notes, new=handover.notes)
        if handover.done:
            use("edit_file", path="progress.md", old=step[0], new=f"- [x] {step[1]}")
        return {}

    graph = StateGraph(MessagesState).add_sequence([plan, work])
    graph.add_edge(START, "plan").add_edge("work", "work")  # until run.end, or the budget
    return from_graph(graph, model=model, tools=file_tools(folder), db=db, budget=Budget(steps=60))


def write_logs(folder: Path) -> None:
    (folder / "work").mkdir()
    for name, birds in LOGS.items():
        (folder / "work" / name).write_text(birds)


def stand_in(sent: Sent) -> object:
    """Plays the model: reads a log, writes the birds that its notes lack, and adds them to the notes."""
    if not (brief := re.search(r"Notes: (?:Seen: (.*)|.*)\n\nNext step: .*(day\d)", sent.text)):
        return Plan(steps=[f"Go through {name}" for name in re.findall(r"day\d\.log", sent.text)])
    results = [message.text for message in sent.messages if message.type == "tool"]
    if not results:
        return call("read_file", path=f"{brief[2]}.log")
    seen = (brief[1] or "").split()
    new = [bird for bird in results[0].split() if bird not in seen]
    if len(results) == 1:
        return call("create_file", path=f"{brief[2]}.new", text=" ".join(new))
    return Handover(done=True, notes=f"Seen: {' '.join(seen + new)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write_logs(folder := Path(temporary))
        run = build(os.environ.get("PLANLOOM_MODEL") or ScriptedModel(stand_in), folder).run(TASK)
        print(f"{(folder / 'progress.md').read_text()}\n{run.status}: {run.reason or run.answer}")
