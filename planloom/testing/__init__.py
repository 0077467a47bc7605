"""Testing agents without a real model."""

from planloom.testing.player import ReplayError
from planloom.testing.replaying import replay
from planloom.testing.scripted import ScriptedModel, ScriptExhaustedError, Sent, call

__all__ = ["ReplayError", "ScriptExhaustedError", "ScriptedModel", "Sent", "call", "replay"]
