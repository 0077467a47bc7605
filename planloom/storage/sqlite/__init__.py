"""The connection and the checkpoint saver for SQLite."""
