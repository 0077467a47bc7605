"""Reading cases from JSONL, JSON, CSV or LangSmith."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from planloom.errors import ConfigError
from planloom.evals import langsmith
from planloom.evals.cases import SPELLINGS, Case, Spellings, case_from, column_name, with_ids
from planloom.plumbing.files import parse_json, read_text

Rows = Iterator[tuple[str, Any]]  # each with where it is

_MOST_TITLE_ROWS = 20
_ITEM = re.compile(r"[^\s,]")


def load_cases(source: str | os.PathLike[str]) -> list[Case]:
    """The cases in a JSONL, JSON or CSV file, or in the dataset that "langsmith:NAME" names."""
    if isinstance(source, str) and source.startswith("langsmith:"):
        rows = langsmith.dataset_rows(source.removeprefix("langsmith:"))
    else:
        rows = read_rows(source, SPELLINGS, "task,expected")
    if not (cases := with_ids(case_from(row, where) for where, row in rows)):
        raise ConfigError(f"{source} has no cases.")
    return cases


def read_rows(file: str | os.PathLike[str], spellings: Spellings, usual_header: str) -> Rows:
    """A CSV's header is the row that has a task, and most of these `spellings`."""
    if (suffix := Path(file).suffix.casefold()) in (".xlsx", ".xls", ".ods", ".numbers"):
        raise ConfigError(f"{file} is a workbook. Save its sheet as CSV.")
    text, name = read_text(file), str(file)
    if suffix in (".json", ".jsonl", ".ndjson") or (
        suffix != ".csv" and text.lstrip().startswith(("{", "["))
    ):
        return _json_rows(text, name)
    return _csv_rows(text, name, *_find_header(text, name, spellings, usual_header))


def _json_rows(text: str, name: str) -> Rows:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines or _is_a_line_of_jsonl(lines[0][1], name):
        yield from ((f"{name}, line {number}", parse_json(line, name, number)) for number, line in lines)
        return
    whole = parse_json(text, name)
    if isinstance(whole, dict) and "cases" not in whole:
        whole = {"cases": [whole]}
    if not isinstance(items := whole["cases"] if isinstance(whole, dict) else whole, list):
        raise ConfigError(f"{name}, line 1: the cases must be a list, or one on each line.")
    starts = _lines_of_items(text)
    yield from ((f"{name}, line {next(starts, 1)}", item) for item in items)


def _lines_of_items(text: str) -> Iterator[int]:
    """The line on which each item of the list of cases starts. The text is known to be JSON."""
    opening = re.match(r"\s*\[", text) or re.search(r'"cases"\s*:\s*\[', text)
    line, counted, at = 1, 0, opening.end() if opening else 0
    while (item := _ITEM.search(text, at)) and item[0] != "]":
        line, counted = line + text.count("\n", counted, item.start()), item.start()
        yield line
        at = json.JSONDecoder().raw_decode(text, item.start())[1]


def _is_a_line_of_jsonl(line: str, name: str) -> bool:
    with suppress(ValueError):
        return isinstance(first := json.loads(line), dict) and "cases" not in first
    return name.casefold().endswith("l") and line.strip() not in ("[", "{")


def _csv_rows(text: str, name: str, delimiter: str, header_line: int) -> Rows:
    rows = _numbered(text, name, delimiter, header_line)
    headings = list(map(column_name, next(rows)[1]))
    while not headings[-1]:  # spreadsheets save empty columns, where a split cell could hide
        headings.pop()
    named = [heading for heading in headings if heading]
    if repeated := [heading for heading in named if named.count(heading) > 1]:
        raise ConfigError(f"{name}, line {header_line}: two columns are called {repeated[0]!r}. Rename one.")
    for number, cells in rows:
        is_header = [column_name(cell) for cell in cells if cell] == named  # as when two files were joined
        if is_header or not any(cells):
            continue
        if any(cells[len(headings) :]) or (len(cells) == 1 < len(named)):
            raise ConfigError(
                f"{name}, line {number}: this row has {len(cells)} cell(s), and the header has "
                f"{len(headings)}. Put double quotes round a cell that holds {delimiter!r}, and remove rows "
                "that are not cases."
            )
        padded = zip(headings, [*cells, *[""] * len(headings)], strict=False)
        row: dict[str, Any] = {heading: cell for heading, cell in padded if heading}
        if row.get("context", "").startswith(("{", "[")):
            row["context"] = parse_json(row["context"], name, number)
        yield f"{name}, line {number}", row


def _find_header(text: str, name: str, spellings: Spellings, usual_header: str) -> tuple[str, int]:
    """The delimiter and the line. A title may look like a header too, so the one that fits best is taken."""
    found: dict[tuple[str, ...], tuple[tuple[int, bool], str, int]] = {}
    for number, line in enumerate(text.split("\n", _MOST_TITLE_ROWS)[:_MOST_TITLE_ROWS], 1):
        for delimiter in ",;\t":
            cells = [column_name(c) for c in next(csv.reader([line[:10_000]], delimiter=delimiter), []) if c]
            if any(cell in spellings["task"] for cell in cells):
                known = sum(cell in names for cell in cells for names in spellings.values())
                found.setdefault(tuple(cells), ((known, len(cells) > 1), delimiter, number))
    if not found:
        raise ConfigError(
            f"{name}, line 1: there is no header with a task column. Add one, as in: {usual_header}"
        )
    (fit, delimiter, number), *others = sorted(found.values(), key=lambda each: each[0], reverse=True)
    if others and others[0][0] == fit:
        raise ConfigError(
            f"{name}, line {number}: this or line {others[0][2]} could be the header. Remove one."
        )
    return delimiter, number


def _numbered(text: str, name: str, delimiter: str, first: int) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    body = io.StringIO(text.split("\n", first - 1)[-1])
    reader, number = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True), first
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells]
            number = first + reader.line_num
    except csv.Error as error:
        raise ConfigError(
            f"{name}, line {number}: a quote is not closed where its cell ends ({error}). "
            'Inside quotes, write " as "".'
        ) from None
