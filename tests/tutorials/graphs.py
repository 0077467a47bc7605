"""The example graphs, and what each should come to."""

import json

from examples.tutorials import MODULES
from planloom.testing import ScriptedModel

GUIDE = "# Water\nAll about how hot.\n\n# Leaves\nAll about how much.\n\n# Time\nAll about how long."
STEPS = {"tool_loop": 3, "retrieval": 6, "evaluator": 4, "orchestrator": 4}
GIST = {
    "tool_loop": "41 bottles.",
    "retrieval": "You have 30 days.",
    "evaluator": "Tea, sooner.",
    "orchestrator": json.dumps(GUIDE).strip('"'),
}
TUTORIALS = list(STEPS)


def scripted(name):
    return ScriptedModel(MODULES[name].stand_in)


def example(name, model=None, **options):
    return MODULES[name].agent(model or scripted(name), **options)


def task(name):
    return MODULES[name].TASK


def graph_input(name):
    given = task(name)
    return {"messages": [{"role": "user", "content": given}]} if isinstance(given, str) else given


def is_right(name, answer):
    return GIST[name] in json.dumps(answer, default=vars)
