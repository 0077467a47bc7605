"""The inbox's routes. Each module has its pages, and the JSON API that gives the same."""
