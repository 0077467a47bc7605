"""The guarantees. It knows no pattern."""
