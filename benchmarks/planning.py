"""What a plan saves: the same eight lookups, one a turn, all in one turn, or planned."""

from benchmarks.contenders import TOOLS
from benchmarks.measuring import Table
from planloom import plan_execute, react
from planloom.testing import ScriptedModel, call

PAGES = range(8)


def planning(server, rounds):
    table, calls = Table("Eight lookups of 2 KB"), [call("fetch", page=page) for page in PAGES]
    steps = [{"id": f"s{page}", "tool": "fetch", "args": {"page": page}} for page in PAGES]
    agents = {
        "`react`, a call a turn": react(ScriptedModel([*calls, "Done."]), TOOLS),
        "`react`, all in one turn": react(ScriptedModel([calls, "Done."]), TOOLS),
        "`plan_execute`": plan_execute(ScriptedModel([{"steps": steps}, "Done."]), TOOLS),
    }
    for name, agent in agents.items():
        usage = agent.run("Read the first eight pages.").usage
        table.add(name, "model calls", usage.steps)
        table.add(name, "input tokens", usage.input_tokens)
    return [table]
