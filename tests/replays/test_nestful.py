"""NESTFUL's gold plans, through `plan_execute`."""

import json
import re

from planloom import plan_execute, tool
from planloom.testing import ScriptedModel
from tests.support.recordings import recording

REFERENCE = re.compile(r"\$(var\d+)([^$\"]*)\$")


def holding(paths):
    """A result that has every one of these fields."""
    result = {}
    for path in sorted(paths, key=len):
        holder = result
        for name, index in re.findall(r"\.([^.\[]+)(?:\[(\d+)\])?", path):
            holder = holder.setdefault(name, [{} for _ in range(9)] if index else {})
            holder = holder[int(index)] if index else holder
    return result


def replay(record, toolsets):
    calls = [step for step in record["plan"] if step["name"] != "var_result"]
    found, ran = REFERENCE.findall(json.dumps(calls)), []

    async def stub(label, **args):
        ran.append(label)
        return holding(path for source, path in found if source == label)

    def arguments(step):
        return json.loads(REFERENCE.sub(r"${\1\2}", json.dumps(step["arguments"]))) | {"label": step["label"]}

    steps = [{"id": step["label"], "tool": step["name"], "args": arguments(step)} for step in calls]
    tools = [tool(stub, name=name) for name in {spec["name"] for spec in toolsets[record["toolset"]]}]
    run = plan_execute(ScriptedModel(["ok"]), tools, planner=lambda task: {"steps": steps}).run(
        record["request"]
    )
    edges = {(source, step["label"]) for step in calls for source, _ in REFERENCE.findall(json.dumps(step))}
    return run, ran, edges


def test_208_plans_run_in_a_valid_order_and_11_are_refused_with_the_fault_named():
    toolsets, sound, refused = recording("nestful-plans/tools.json"), 0, 0
    for record in recording("nestful-plans/plans.jsonl"):
        run, ran, edges = replay(record, toolsets)
        if record["faults"]:
            assert (run.status, ran) == ("incomplete", [])
            # Where a second fault is listed, it may lie in the dropped `var_result`.
            assert record["faults"][0].replace("label", "id").replace("_", " ") in run.reason
            refused += 1
        else:
            assert (run.status, len(ran), len(edges)) == ("completed", record["calls"], record["edges"])
            assert all(ran.index(source) < ran.index(target) for source, target in edges)
            sound += 1

    assert (sound, refused) == (208, 11)
