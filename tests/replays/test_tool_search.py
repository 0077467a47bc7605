"""Tool search over every tool in BFCL live at once, with each user's message as the query."""

import asyncio

from planloom import tool
from planloom.kits import tool_search
from planloom.tools.toolbox import Toolbox
from tests.support.recordings import recording


async def recall_at(cases, depths):
    specs = {spec["name"]: spec for case in reversed(cases) for spec in case["tools"]}
    stubs = [
        tool(lambda **args: None, name=name, description=spec["description"], schema=spec["parameters"])
        for name, spec in specs.items()
    ]
    toolbox, found = Toolbox(tool_search(stubs)), dict.fromkeys(depths, 0)
    for case in cases:
        query = [message["content"] for message in case["messages"] if message["role"] == "user"][-1]
        ranked = [each.name for each in await toolbox.search(query)]
        wanted = {name for answer in case["possible_answers"] for name in answer}
        for depth in depths:
            found[depth] += wanted <= set(ranked[:depth])
    return len(specs), found


def test_the_recall_is_what_the_manual_says():
    cases = recording("bfcl-live/cases.jsonl")

    assert (len(cases), *asyncio.run(recall_at(cases, (1, 5, 20)))) == (338, 310, {1: 181, 5: 275, 20: 298})
