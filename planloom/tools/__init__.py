"""Declaring tools, and the kits of tools that ship with Planloom."""
