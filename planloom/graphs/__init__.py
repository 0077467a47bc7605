"""One pattern a file: wiring only."""
