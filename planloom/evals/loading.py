"""Reading cases from JSONL, JSON, CSV or LangSmith."""

import csv
import io
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from planloom.errors import ConfigError
from planloom.evals import langsmith
from planloom.evals.cases import Case, case_from, column_name, names_a_task, with_ids
from planloom.plumbing.files import parse_json, read_text

Rows = Iterator[tuple[str, Any]]  # each with where it is

_MOST_TITLE_ROWS = 20


def load_cases(source: str | os.PathLike[str]) -> list[Case]:
    """The cases in a JSONL, JSON or CSV file, or in the dataset that "langsmith:NAME" names."""
    if isinstance(source, str) and source.startswith("langsmith:"):
        rows = langsmith.dataset_rows(source.removeprefix("langsmith:"))
    elif (suffix := Path(source).suffix.casefold()) in (".xlsx", ".xls", ".ods", ".numbers"):
        raise ConfigError(f"{source} is a workbook. Save its sheet as CSV.")
    else:
        text = read_text(source)
        is_json = suffix in (".json", ".jsonl", ".ndjson") or (
            suffix != ".csv" and text.lstrip().startswith(("{", "["))
        )
        rows = (_json_rows if is_json else _csv_rows)(text, str(source))
    if not (cases := with_ids(case_from(row, where) for where, row in rows)):
        raise ConfigError(f"{source} has no cases.")
    return cases


def _json_rows(text: str, name: str) -> Rows:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines or _is_a_line_of_jsonl(lines[0][1], name):
        yield from ((f"{name}, line {number}", parse_json(line, name, number)) for number, line in lines)
        return
    whole = parse_json(text, name)
    items = whole.get("cases", [whole]) if isinstance(whole, dict) else whole
    yield from (
        (f"{name}, case {n}", item) for n, item in enumerate(items if isinstance(items, list) else [items], 1)
    )


def _is_a_line_of_jsonl(line: str, name: str) -> bool:
    with suppress(ValueError):
        return isinstance(first := json.loads(line), dict) and "cases" not in first
    return name.casefold().endswith("l") and line.strip() not in ("[", "{")


def _csv_rows(text: str, name: str) -> Rows:
    delimiter, header_line = _find_header(text, name)
    rows = _numbered(text, name, delimiter, header_line)
    _, headings = next(rows)
    named = [column_name(heading) for heading in headings if heading]
    if repeated := [heading for heading in named if named.count(heading) > 1]:
        raise ConfigError(f"{name}, line {header_line}: two columns are called {repeated[0]!r}. Rename one.")
    for number, cells in rows:
        if not any(cells) or cells == headings:  # as when two files were joined
            continue
        if any(cells[len(headings) :]) or (len(cells) == 1 < len(named)):
            raise ConfigError(
                f"{name}, line {number}: this row has {len(cells)} cell(s), and the header has "
                f"{len(headings)}. Put double quotes round a cell that holds {delimiter!r}, and remove rows "
                "that are not cases."
            )
        padded = zip(headings, [*cells, *[""] * len(headings)], strict=False)
        row: dict[str, Any] = {column_name(heading): cell for heading, cell in padded if heading}
        if row.get("context", "").startswith(("{", "[")):
            row["context"] = parse_json(row["context"], name, number)
        yield f"{name}, line {number}", row


def _find_header(text: str, name: str) -> tuple[str, int]:
    """The delimiter, and the line: the first with a task column, unless that is a title such as "Task"."""
    found = [
        (len(cells) < 2, number, delimiter)
        for number, line in enumerate(text.split("\n", _MOST_TITLE_ROWS)[:_MOST_TITLE_ROWS], 1)
        for delimiter in ",;\t|"
        if names_a_task(
            cells := [cell for cell in next(csv.reader([line[:10_000]], delimiter=delimiter), []) if cell]
        )
    ]
    if not found:
        raise ConfigError(
            f"{name}, line 1: there is no header with a task column. Add one, as in: task,expected"
        )
    _, number, delimiter = min(found, key=lambda candidate: candidate[:2])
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
