"""Tree of Thoughts, and LATS."""
