"""Clocks, sizes and their summary."""

import gc
import statistics
import time
from collections import defaultdict

import psycopg


def clocked(work, clock=time.perf_counter):
    """Milliseconds that `work()` takes by this clock."""
    gc.collect()
    began = clock()
    work()
    return (clock() - began) * 1000


def stored_bytes(db):
    """What all tables take on disk, with their indexes."""
    with psycopg.connect(db) as connection:
        size = "pg_relation_size(oid) FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'i', 't')"
        return sum(row[0] for row in connection.execute(f"SELECT {size}"))


class Table:
    """Samples by row and column, shown as the median and the range."""

    def __init__(self, title):
        self.title, self.samples = title, defaultdict(lambda: defaultdict(list))

    def add(self, row, column, value):
        self.samples[row][column].append(value)

    def medians(self, row):
        return {column: statistics.median(values) for column, values in self.samples[row].items()}

    def __str__(self):
        columns = list(dict.fromkeys(column for row in self.samples.values() for column in row))
        lines = [[self.title, *map(str, columns)], ["---"] * (len(columns) + 1)]
        lines += (
            [name, *(_cell(row.get(column)) for column in columns)] for name, row in self.samples.items()
        )
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(values):
    if not values:
        return ""
    low, middle, high = (
        f"{v:,.0f}" if v >= 100 else f"{v:.1f}" for v in (min(values), statistics.median(values), max(values))
    )
    return middle if low == high else f"{middle} ({low} to {high})"
