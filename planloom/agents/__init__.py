"""The constructors, `Agent`, `Run` and `Inbox`."""
