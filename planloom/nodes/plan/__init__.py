"""Plan-and-execute."""
