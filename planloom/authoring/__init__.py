"""For writing a pattern of your own. The built-in patterns and teams reach the runtime through this alone."""

from planloom.agents.agent import Agent
from planloom.agents.options import PatternOptions, Tools
from planloom.authoring.pattern import Member, Pattern
from planloom.authoring.run import PatternRun, edge, emptied, node
from planloom.models.calling import Prompt, PromptTooLongError, bad_ending
from planloom.models.choice import model_or_choice
from planloom.models.model import Model, ModelLike
from planloom.runtime.calls.agent import Report
from planloom.runtime.config import ModelOption
from planloom.runtime.run import T
from planloom.state.agent import AgentState, Update
from planloom.state.brief import Brief
from planloom.state.budget import Halt
from planloom.state.evidence import Call
from planloom.state.messages import Action, Result
from planloom.state.structured import UnreadableError

__all__ = [
    "Action",
    "Agent",
    "AgentState",
    "Brief",
    "Call",
    "Halt",
    "Member",
    "Model",
    "ModelLike",
    "ModelOption",
    "Pattern",
    "PatternOptions",
    "PatternRun",
    "Prompt",
    "PromptTooLongError",
    "Report",
    "Result",
    "T",
    "Tools",
    "UnreadableError",
    "Update",
    "bad_ending",
    "edge",
    "emptied",
    "model_or_choice",
    "node",
]
