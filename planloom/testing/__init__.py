"""Testing agents without a real model."""

from planloom.testing.scripted import ScriptedModel, ScriptExhaustedError, call

__all__ = ["ScriptExhaustedError", "ScriptedModel", "call"]
