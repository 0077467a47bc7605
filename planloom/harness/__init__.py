"""What every pattern shares: one way to call a model, and one way to call a tool."""
