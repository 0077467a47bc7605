"""Executing a write once, and undoing it."""
