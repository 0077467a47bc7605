"""Importing a framework and building an agent, in a fresh process."""

import os
import subprocess
import sys
import tempfile

from benchmarks.measuring import Table
from tests.support.system import ROOT

# The model is written out here, since importing benchmarks.work would add the same time to every contender.
PROGRAM = """
import time

began = time.process_time()
{imports}
from langchain_core.language_models import BaseChatModel

class Model(BaseChatModel):
    _llm_type = "unused"

    def _generate(self, messages, **settings):
        raise NotImplementedError

    def bind_tools(self, tools, **settings):
        return self

def fetch(page: int) -> str:
    "Fetch a page."

{build}
print((time.process_time() - began) * 1000)
"""
CONTENDERS = {
    "Planloom": ("from planloom import react", "react(Model(), [fetch])"),
    "planloom.create_agent": ("from planloom import create_agent", "create_agent(Model(), [fetch])"),
    "create_agent": ("from langchain.agents import create_agent", "create_agent(Model(), [fetch])"),
    "Floor: a bare graph": (
        "from langgraph.graph import MessagesState, StateGraph",
        "StateGraph(MessagesState).add_node('model', Model()).set_entry_point('model').compile()",
    ),
}


def startup(server, rounds):
    table = Table("CPU ms to import and build an agent")
    with tempfile.TemporaryDirectory() as bytecode:
        env = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}

        def run(imports, build):
            program = PROGRAM.format(imports=imports, build=build)
            return float(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=env))

        run("\n".join(imports for imports, _ in CONTENDERS.values()), "react(Model(), [fetch])")  # compiles
        for _ in range(2 * rounds):
            for name, contender in CONTENDERS.items():
                table.add(name, "no database", run(*contender))
    return [table, table.over("create_agent", "Importing and building, over create_agent")]
