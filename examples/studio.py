"""The agents that `langgraph dev` serves: the patterns of planloom/demo/, and the graphs of tutorials/.

PLANLOOM_MODEL chooses the model, or else a scripted stand-in plays it. PLANLOOM_DB chooses the database.
"""

import os
from pathlib import Path

from langchain.chat_models import init_chat_model

from examples import tutorials
from planloom import Agent
from planloom.demo import EXAMPLES
from planloom.testing import ScriptedModel

FOLDER = Path(".planloom").absolute()
DB = os.environ.get("PLANLOOM_DB") or f"sqlite:///{FOLDER}/studio.db"
MODEL = os.environ.get("PLANLOOM_MODEL")
AGENTS = {name: example.agent(MODEL, DB, FOLDER) for name, example in EXAMPLES.items()} | {
    name: module.agent(init_chat_model(MODEL) if MODEL else ScriptedModel(module.stand_in), db=DB)
    for name, module in tutorials.MODULES.items()
}

# Puts the server's threads in our database, where any other process can resume them. The server reads
# every thread with this one, so it is that of the graph whose state holds types of its own.
checkpointer = AGENTS["orchestrator"].checkpointer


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


def tool_loop() -> Agent:
    return AGENTS["tool_loop"]


def retrieval() -> Agent:
    return AGENTS["retrieval"]


def evaluator() -> Agent:
    return AGENTS["evaluator"]


def orchestrator() -> Agent:
    return AGENTS["orchestrator"]


def sign_off() -> Agent:
    return AGENTS["sign_off"]


def mailer() -> Agent:
    return AGENTS["mailer"]
