"""Starting or resuming a run under its lease, saving as it goes, and finishing."""
