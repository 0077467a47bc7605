"""Reasoning-model passthrough: the bare loop, with no instructions of ours. The model plans for itself."""

from planloom.graphs import react
from planloom.graphs.wiring import Blueprint
from planloom.harness.setup import Harness


def build(harness: Harness) -> Blueprint:
    return react.build(harness, None, instructions="", mind="reason")
