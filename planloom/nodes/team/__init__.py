"""Teams: agents that direct other agents."""
