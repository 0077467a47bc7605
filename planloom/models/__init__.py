"""Calling a chat model: providers, retries, usage, prices and structured replies."""
