"""`Agent`, its options, and the two ways to bring your own: `create_agent` and `from_graph`."""
