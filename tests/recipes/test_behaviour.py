"""What sets each recipe apart, and how it takes a model that behaves badly."""

import itertools
import threading

import pytest

from examples import auction, blackboard, exhaustive_search, long_job, research
from planloom import Budget
from planloom.testing import ScriptedModel


def test_a_specialist_is_asked_only_when_there_is_news_of_a_kind_that_it_watches():
    model = ScriptedModel(blackboard.stand_in)

    run = blackboard.build(model).run(blackboard.TASK)

    asked = [sum(each.records in s.messages[0].text for s in model.calls) for each in blackboard.SPECIALISTS]
    assert asked == [2, 1, 1, 1]
    assert [note.kind for note in run.state["board"]] == ["problem", "evidence", "cause", "fix"]


@pytest.mark.parametrize(
    ("remarks", "status"), [(itertools.count, "budget"), (lambda: itertools.repeat(1), "completed")]
)
def test_specialists_that_never_fall_silent_are_stopped(remarks, status):
    model = ScriptedModel({"text": f"Remark {n}."} for n in remarks())

    assert blackboard.build(model).run(blackboard.TASK).status == status
    assert len(model.calls) <= 20


@pytest.mark.parametrize(
    ("clerks_bid", "winner"), [(0.9, "clerk: 3 on the shelf"), (0.4, "buyer: 40 in the warehouse")]
)
def test_the_best_value_above_the_reserve_wins(clerks_bid, winner):
    def reply(sent):
        return {"confidence": clerks_bid} if "only looks up best" in sent.text else auction.stand_in(sent)

    run = auction.build(ScriptedModel(reply)).run({"tasks": ["Is A1 in stock?"]})

    assert run.state["results"] == {"Is A1 in stock?": winner}


def test_a_task_that_nobody_can_do_is_reported():
    run = auction.build(ScriptedModel(auction.stand_in)).run({"tasks": ["Is Z9 in stock?", "Sing."]})

    assert run.state["results"] == {"Is Z9 in stock?": "every bidder failed", "Sing.": "no bids"}


def test_the_search_ends_when_new_queries_find_only_old_records():
    model = ScriptedModel([{"queries": ["V-1"]}, {"queries": ["valve", "V-1"]}, "Two parts."])

    run = exhaustive_search.build(model).run(exhaustive_search.TASK)

    assert (run.answer, run.state["tried"], len(run.state["found"])) == ("Two parts.", ["V-1", "valve"], 2)


def test_a_failed_search_is_not_taken_for_the_end(monkeypatch):
    monkeypatch.setattr(exhaustive_search, "PARTS", None)

    run = exhaustive_search.build(ScriptedModel(exhaustive_search.stand_in)).run(exhaustive_search.TASK)

    assert run.status == "incomplete"


def test_each_step_of_the_job_sees_the_notes_and_none_of_the_earlier_context(tmp_path):
    long_job.write_logs(tmp_path)
    model = ScriptedModel(long_job.stand_in)

    long_job.build(model, tmp_path).run(long_job.TASK)

    assert [(tmp_path / f"work/day{n}.new").read_text() for n in (1, 2, 3)] == [
        "wren robin",
        "heron",
        "swift",
    ]
    assert [len(sent.messages) for sent in model.calls[1:]] == [2, 4, 6] * 3
    assert "Notes: Seen: wren robin heron\n" in model.calls[-1].text


def test_a_new_run_carries_the_job_on_from_its_files_alone(tmp_path):
    long_job.write_logs(tmp_path)
    first = long_job.build(ScriptedModel(long_job.stand_in), tmp_path)
    assert first.run(long_job.TASK, budget=Budget(steps=5)).status == "budget"

    run = long_job.build(ScriptedModel(long_job.stand_in), tmp_path).run(long_job.TASK)

    assert (run.answer, run.usage.steps) == ("Seen: wren robin heron swift", 6)


def test_a_step_that_is_never_done_is_not_ticked_and_meets_the_budget(tmp_path):
    long_job.write_logs(tmp_path)
    model = ScriptedModel([{"steps": ["Try"]}, *[{"done": False, "notes": "Stuck."}] * 9])

    run = long_job.build(model, tmp_path).run(long_job.TASK, budget=Budget(steps=5))

    assert (run.status, (tmp_path / "progress.md").read_text()) == ("budget", "- [ ] 1. Try\n")


def test_sources_are_read_at_the_same_time_and_one_that_is_missing_is_passed_over():
    both = threading.Barrier(2, timeout=60)

    def reply(sent):
        if "Choose what to read" in sent.text:
            return {"sources": ["bus-survey", "bus-accounts", "bus-myths"]}
        if "Note what bears" in sent.text:
            both.wait()
        return research.stand_in(sent)

    run = research.build(ScriptedModel(reply)).run(research.TASK)

    assert (run.status, run.state["texts"].keys()) == ("completed", {"bus-survey", "bus-accounts"})


@pytest.mark.parametrize(
    "claim",
    [
        {"text": "All love it.", "source": "bus-survey", "quote": "Every rider loves the bus."},
        {"text": "Riders work shifts.", "source": "bus-accounts", "quote": "Most of them work shifts."},
        {"text": "It opens at 7.", "source": "pool-hours", "quote": "The swimming pool opens at 7."},
        {"text": "It had 41 riders.", "source": "bus-survey", "quote": "carried 410 riders a week"},
    ],
    ids=["a made-up quote", "the wrong source", "a source that was not read", "another figure"],
)
def test_a_report_with_a_false_citation_is_never_given(claim):
    model = ScriptedModel(
        lambda sent: {"claims": [claim]} if "alone:" in sent.text else research.stand_in(sent)
    )

    run = research.build(model).run(research.TASK)

    assert (run.status, run.reason, run.answer) == ("incomplete", "no draft's citations held", None)


def test_with_no_findings_no_report_is_asked_for():
    model = ScriptedModel([{"sources": ["pool-hours"]}, {"claims": []}])

    assert research.build(model).run(research.TASK).reason == "the sources say nothing on it"
