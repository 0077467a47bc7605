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

    def __init__(self, title, decimals=1):
        self.title, self.decimals, self.samples = title, decimals, defaultdict(lambda: defaultdict(list))

    def add(self, row, column, value):
        self.samples[row][column].append(value)

    def medians(self, row):
        return {column: statistics.median(values) for column, values in self.samples[row].items()}

    def over(self, baseline, title):
        """Each sample over the baseline row's of the same round, which the machine's drift hardly moves."""
        ratios = Table(title, decimals=2)
        for name, row in self.samples.items():
            for column, values in row.items() if name != baseline else ():
                for value, base in zip(values, self.samples[baseline][column], strict=True):
                    ratios.add(name, column, value / base)
        return ratios

    def __str__(self):
        columns = list(dict.fromkeys(column for row in self.samples.values() for column in row))
        lines = [[self.title, *map(str, columns)], ["---"] * (len(columns) + 1)]
        lines += (
            [name, *(_cell(row.get(column), self.decimals) for column in columns)]
            for name, row in self.samples.items()
        )
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(values, decimals):
    if not values:
        return ""
    low, middle, high = (
        f"{v:,.{0 if v >= 100 else decimals}f}" for v in (min(values), statistics.median(values), max(values))
    )
    return middle if low == high else f"{middle} ({low} to {high})"
