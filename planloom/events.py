"""The type of what `stream_mode="custom"` yields."""

from planloom.state.events import Event

__all__ = ["Event"]
