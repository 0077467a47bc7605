import json

import pytest

from planloom.errors import ConfigError
from planloom.evals import Case, load_cases

ROWS = [
    {"id": "a", "task": 'Say "café", twice;\nplease', "expected": "007", "required": ["find", "pay"]},
    {"id": "b", "task": "=1+1", "expected": "“É” £2"},
]
CLEAN = 'id,task,expected,required\na,"Say ""café"", twice;\nplease",007,"find, pay"\nb,=1+1,“É” £2,\n'
SEMICOLONS = 'id;task;expected;required\na;"Say ""café"", twice;\nplease";007;find, pay\nb;=1+1;“É” £2;\n'
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)

FILES = {
    "clean.csv": CLEAN,
    "semicolons.csv": SEMICOLONS,
    "hint.csv": "sep=;\n" + SEMICOLONS,
    "tabs.tsv": SEMICOLONS.replace(";", "\t").replace("twice\t", "twice;"),
    "headings.csv": CLEAN.replace("id,task,expected,required", "ID, Question ,Expected Answer,REQUIRED"),
    "title.csv": 'Our "support cases,,,\nTask\n\n' + CLEAN,
    "prose-title.csv": "Prompt, answer pairs for March\n" + CLEAN,
    "blanks.csv": CLEAN.replace("\nb,", "\n\n,,,\n  \nb,") + ",,,\n\n",
    "joined.csv": CLEAN.replace("\nb,", "\nid,task,expected,required\nb,"),
    "clean.jsonl": JSONL,
    "blanks.jsonl": "\n" + JSONL.replace("}\n", "}\n\n"),
    "list.json": json.dumps(ROWS, indent=2, ensure_ascii=False),
    "wrapped.json": json.dumps({"cases": ROWS}),
    "list.jsonl": json.dumps(ROWS),
    "lines.json": JSONL,
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_as_people_save_it_reads_as_a_clean_one(name, tmp_path):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        for newline in ("\n", "\r\n", "\r"):
            (tmp_path / name).write_text(FILES[name], encoding, newline=newline)

            assert load_cases(tmp_path / name) == [Case(**row) for row in ROWS], (encoding, newline)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "task,expected\na,1\nb, c,2\n", "line 3: this row has 3 cell"),
        ("c.csv", "task,expected\na,1\nExported on Monday\n", "line 3: this row has 1 cell"),
        ("c.csv", 'Title\ntask,expected\n"a\nb",1\n"c,2\nd,3\n', "line 5: a quote is not closed"),
        ("c.csv", "task,expected,,\nIs 1,000 even?,yes,,\n", "line 2: this row has 5 cell"),
        ("c.csv", "Prompt,March\ntask,level\na,1\n", "line 1: this or line 2 could be the header"),
        ("c.csv", "task,forbiden\na,pay\n", "line 2: 'forbiden' looks like 'forbidden'"),
        ("c.csv", b"task\na\nb\0\n", "line 3: a NUL byte is not text"),
        ("c.csv", "task\na\n".encode("utf-16le"), "line 1: .* save the file as UTF-8"),
        ("c.csv", "task,expected\n,1\n", "line 2: there is no task"),
        ("c.csv", "name,result\na,1\n", "line 1: there is no header with a task column"),
        ("c.csv", "task,Task\na,b\n", "line 1: two columns are called 'task'"),
        ("c.csv", "input,question\na,b\n", "line 2: any of input, question could be the task"),
        ("c.csv", "id,task\n1,a\n1,b\n", r"line 3: the id '1' is already used \(.*line 2\)"),
        ("c.csv", "task\nこんにちは、世界\n".encode("shift_jis"), "Save it as UTF-8"),
        ("c.csv", "task,expected\n", "has no cases"),
        ("c.jsonl", '{"task": "a"}\n\n{"task": "b",}\n', "line 3: this is not JSON"),
        ("c.jsonl", '{"task": "a"}\n["b"]\n', "line 2: a case is an object"),
        ("c.json", '[\n{"task": "a"},\n{"task": “b”}]', "line 3: this is not JSON"),
        ("c.json", '[{"task":\n"a"},\n{"task": "b", "required": 7}]', "line 3: list tools by name"),
        ("c.xlsx", b"PK", "Save its sheet as CSV"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_line_and_the_cause(name, content, message, tmp_path):
    (file := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    with pytest.raises(ConfigError, match=message):
        load_cases(file)


@pytest.mark.parametrize(
    "task", ["é", "é;€5", "£2", "25 °C", "© 2024 ™", "a\x1b[0m\x07", "<meta charset=koi8-r> é"]
)
def test_a_very_short_file_is_read_in_each_encoding(task, tmp_path):
    for mark, encoding in [
        ("", "cp1252"),
        ("", "utf-8"),
        *(("\ufeff", f"utf-{n}") for n in (8, "16le", "16be")),
    ]:
        (tmp_path / "c.csv").write_text(f'{mark}task\n"{task}"\n', encoding)

        assert [case.task for case in load_cases(tmp_path / "c.csv")] == [task], encoding


@pytest.mark.parametrize(
    ("content", "warns"),
    [("Привет".encode(), False), ("Привет".encode("cp1251"), True), (b"caf\xc3\xa9\ncaf\xe9", True)],
)
def test_a_file_that_is_taken_for_windows_1252_is_named_in_a_warning(content, warns, tmp_path, caplog):
    (tmp_path / "c.csv").write_bytes(b"task\n" + content)
    load_cases(tmp_path / "c.csv")

    assert ("c.csv is not UTF-8, so it was read as Windows-1252" in caplog.text) == warns


def test_made_up_ids_do_not_depend_on_order_and_other_columns_are_kept(tmp_path):
    def ids(text):
        (tmp_path / "c.csv").write_text(text)
        return {case.id: (case.task, case.context, case.data) for case in load_cases(tmp_path / "c.csv")}

    first = ids('task,context,Level\na,"{""n"": 1}",hard\nb,,\nb,,\n')

    assert first == ids('task,context,Level\nb,,\na,"{""n"": 1}",hard\nb,,\n')
    assert list(first.values()) == [("a", {"n": 1}, {"level": "hard"}), *[("b", None, {"level": ""})] * 2]
