"""The agents that `langgraph dev` serves: one for each pattern, defined in planloom/demo/.

PLANLOOM_MODEL chooses the model, or else a scripted stand-in plays it. PLANLOOM_DB chooses the database.
"""

import os
from pathlib import Path

from planloom import Agent
from planloom.demo import EXAMPLES

FOLDER = Path(".planloom").absolute()
DB = os.environ.get("PLANLOOM_DB") or f"sqlite:///{FOLDER}/studio.db"
AGENTS = {
    name: example.agent(os.environ.get("PLANLOOM_MODEL"), DB, FOLDER) for name, example in EXAMPLES.items()
}

# Puts the server's threads in our database, where any other process can resume them.
checkpointer = AGENTS["react"].checkpointer


# The server refuses a graph that brings its own checkpointer, but takes a function that returns one.
def react() -> Agent:
    return AGENTS["react"]


def plan_execute() -> Agent:
    return AGENTS["plan_execute"]


def tree_of_thoughts() -> Agent:
    return AGENTS["tree_of_thoughts"]


def reflexion() -> Agent:
    return AGENTS["reflexion"]


def reasoning() -> Agent:
    return AGENTS["reasoning"]
