"""The manual's examples run. The blocks of one page share a namespace, in order."""

import re
import sys
import types

import pytest

from tests.support.system import ROOT, require

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run_and_check_their_own_results(page, tmp_path, monkeypatch):
    require("bwrap", "bubblewrap")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))

    for example in examples(page):
        exec(compile(example, page, "exec"), vars(module))

    assert any("assert " in example for example in examples(page))


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    targets = [(page, page.parent / (path or page.name), at) for page in PAGES for path, at in links(page)]

    broken = [
        f"{page.name}: {target.name}#{at}"
        for page, target, at in targets
        if not target.exists() or (at and at not in anchors(target))
    ]

    assert broken == []


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} - {path for path, _ in links(PAGES[0])} == set()
