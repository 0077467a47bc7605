"""The connection and the checkpoint saver for Postgres."""
