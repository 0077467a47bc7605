"""Running queued and woken threads in the background."""
