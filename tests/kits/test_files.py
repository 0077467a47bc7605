import os

import pytest

from planloom import ToolError, react
from planloom.kits import file_tools
from planloom.testing import ScriptedModel, call


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "project"
    (root / ".git").mkdir(parents=True)
    (root / "a.py").write_text("x = 1\ny = 1\n")
    (tmp_path / "project-2").mkdir()
    (tmp_path / "project-2/secret").write_text("x = secret")
    (root / "file-link").symlink_to("../project-2/secret")
    (root / "folder-link").symlink_to(tmp_path / "project-2")
    (root / "dangling").symlink_to(tmp_path / "project-2/new")
    (root / "loop").symlink_to("loop")
    (root / "inside-link").symlink_to("a.py")
    return root


def kit(root):
    return {each.name: each for each in file_tools(root)}


@pytest.mark.parametrize(
    "path",
    ["../project-2/secret", "{outside}/secret", "file-link", "folder-link/secret", "folder-link/new",
     "dangling", "loop", "loop/../file-link", "folder-link/../project-2/secret",
     ".git/config", ".GIT/hooks/x", "a\0b"],
)  # fmt: skip
def test_no_path_leads_out_of_the_folder(path, root):
    tools, outside = kit(root), root.parent / "project-2"
    path = path.format(outside=outside)

    for name, args in {
        "read_file": (),
        "list_files": (),
        "create_file": ("x",),
        "edit_file": ("x", "y"),
    }.items():
        with pytest.raises(ToolError):
            tools[name](path, *args)

    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("secret", "x = secret")]


def test_listing_and_searching_follow_no_link_out(root):
    os.mkfifo(root / "pipe")
    (root / "image").write_bytes(b"x = \xff")

    assert kit(root)["list_files"]() == ["a.py", "image", "inside-link"]
    assert kit(root)["search_files"]("x =") == ["a.py:1: x = 1", "inside-link:1: x = 1"]
    with pytest.raises(ToolError, match="not a file"):
        kit(root)["read_file"]("pipe")


@pytest.mark.parametrize(
    ("old", "error"), [("= 1", "more than once"), ("x  = 1", "is not in"), ("", "more than once")]
)
def test_an_edit_must_match_exactly_once(old, error, root):
    with pytest.raises(ToolError, match=error):
        kit(root)["edit_file"]("a.py", old, "new")

    assert (root / "a.py").read_text() == "x = 1\ny = 1\n"


def test_edits_keep_the_rest_of_the_file_and_can_be_rolled_back(root, sqlite):
    (file := root / "b.bat").write_bytes(before := "\ufeffone\r\ntwö\r\nthree".encode())
    file.chmod(0o750)
    script = [
        call("edit_file", path="b.bat", old="twö\nthree", new="2\n3"),
        call("edit_file", path="b.bat", old="one\n", new=""),
        call("create_file", path="new/c.py", text="c"),
        call("create_file", path="a.py", text="overwritten"),
        "Done.",
    ]
    agent = react(ScriptedModel(script), file_tools(root), db=sqlite)

    agent.run("Edit.", thread_id="t")
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == ("\ufeff2\r\n3".encode(), 0o750)
    assert ((root / "new/c.py").read_text(), (root / "a.py").read_text()) == ("c", "x = 1\ny = 1\n")

    assert len(agent.rollback("t").undone) == 3
    assert (file.read_bytes(), (root / "new/c.py").exists()) == (before, False)


def test_an_undo_leaves_a_file_that_someone_has_changed_since(root, sqlite):
    agent = react(
        ScriptedModel([call("edit_file", path="a.py", old="x", new="z"), "Done."]),
        file_tools(root),
        db=sqlite,
    )
    agent.run("Edit.", thread_id="t")
    (root / "a.py").write_text("mine")

    assert "has changed since" in agent.rollback("t").not_undone[0].reason
    assert (root / "a.py").read_text() == "mine"


def test_an_edit_cannot_make_a_file_too_large_to_read_or_to_undo(root):
    tools, text = kit(root), "x" + " " * 4_999_999
    tools["create_file"]("full.txt", text)

    with pytest.raises(ToolError, match="at most 5,000,000 bytes"):
        tools["edit_file"]("full.txt", "x", "é")

    assert tools["read_file"]("full.txt") == text
