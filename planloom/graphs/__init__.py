"""One pattern a file: its constructor and its wiring."""
