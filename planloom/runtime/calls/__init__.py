"""The one way to call a model, a tool or another agent."""
