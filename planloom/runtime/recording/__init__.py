"""The tape, which a replay plays, and the journal, which a restarted node reads."""
