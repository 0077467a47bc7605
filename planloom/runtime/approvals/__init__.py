"""Opening requests, deciding them, and going on from the decisions."""
