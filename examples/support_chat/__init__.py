"""A support chat for two shops. Start it with `python -m examples.support_chat`."""
