"""Twenty small tool tasks at a lending library's desk, as an eval: `python -m examples.library --help`."""
