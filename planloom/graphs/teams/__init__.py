"""One team a file: wiring only."""
