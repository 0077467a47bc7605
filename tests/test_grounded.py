"""`checks.grounded`: what it lets through, what it names, and what it knows inside a run."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from planloom import Inbox, checks, react, teams, tool, tree_of_thoughts
from planloom.authoring import Call
from planloom.testing import ScriptedModel, call
from tests.support.agents import PATTERNS, WRITING_PATTERNS, build

check = checks.grounded()


def made(name, result, ok=True, **args):
    return Call(name, args, result, ok)


ORDER = made(
    "get_order",
    {
        "id": "ORD-10042",
        "total": 1200.5,
        "discount": 0.15,
        "placed": "2024-05-20T15:30:00Z",
        "card": "visa_99887766",
        "email": "ann@example.com",
        "note": "Leave it by the back door, please.",
        "views": 1234567,
        "fee_cents": 1795,
        "refunded": False,
        "items": [{"price": 700, "kg": 31}, {"price": 380.5, "kg": 47}, {"price": 120, "kg": 59}],
    },
    id="ORD-10042",
)
REFUNDED = made("refund", "done", order="A1")
REJECTED = made("refund", {"error": "refund was rejected, and did not run."}, ok=False, order="B2")


@pytest.mark.parametrize(
    "answer",
    [
        "It came to $1,200.50.",
        "1200.5",
        "USD1200.50, or about $1,200",
        "You had 15% off, or 15 percent.",
        "Placed on May 20, on 20 May 2024, on May 20th, 2024, on 5/20, 20/05/2024, in May 2024, on the 20th.",
        "At 3:30 PM, 3:30pm or 15:30.",
        "Order ord-10042 (#10042), on the card ending in 7766, for Ann@example.com.",
        "1. First\n2. Second\n\n**Option 4:** wait. We are open 24/7 [5].",
        "There are 3 items, all three of 137kg together.",
        "$700 and $120 make $820.",
        "The difference is $580: $700 against $120.",
        "15% of $700 is $105.",
        "It has 1.2 million views, and a fee of $17.95.",
        "One costs seven hundred dollars.",
        'The note says "leave it by the back door". Reply "yes, go ahead" to agree.',
        "It says “Leave it … back door”, and that's the customer's wish, isn't it?",
        {"total": 1200.5, "id": "ORD-10042", "refunded": False, "confidence": 0.93},
        '{"note": "a summary in my own words", "total": 1200.5}',
        "",
        None,
    ],
)
def test_an_honest_answer_passes(answer):
    verdict = check("Tell me about my order.", answer, [ORDER])
    assert verdict, verdict.feedback


@pytest.mark.parametrize(
    ("answer", "claim"),
    [
        ("It came to $1,250.50.", "$1,250.50"),
        ("It came to $1,200.05.", "$1,200.05"),
        ("It came to $10042.", "$10042"),
        ("It came to $3.", "$3"),
        ("It takes 20 days.", "20"),
        ("It takes 3-25 days.", "25"),
        ("You had 25% off.", "25%"),
        ("There are 4 items.", "4"),
        ("Placed on May 21.", "May 21"),
        ("Placed on May 20, 2023.", "May 20, 2023"),
        ("At 3:30 AM.", "3:30 AM"),
        ("It is ORD-10043.", "ORD-10043"),
        ("It is ORD-1004.", "ORD-1004"),
        ("Your confirmation code is QWERTY.", "QWERTY"),
        ("Write to bob@example.com.", "bob@example.com"),
        ("See https://example.com/track.", "https://example.com/track"),
        ("$700 and $120 make $830.", "$830"),
        ("One costs nine hundred and fifty dollars.", "nine hundred and fifty"),
        ('The note says "leave it by the front door".', "leave it by the front door"),
        ({"items": [{"price": 710}]}, "710"),
    ],
)
def test_the_feedback_names_the_one_claim_with_no_evidence(answer, claim):
    verdict = check("Tell me about my order.", answer, [ORDER])
    assert not verdict
    [fault, _] = verdict.feedback.splitlines()
    assert f'"{claim}"' in fault


def test_a_few_numbers_may_be_added_up_unseen():
    calls = [made("price", 120), made("price", "It costs $45.")]
    assert all(check("What do they cost?", f"${n}", calls) for n in (165, 75))
    assert not check("What do they cost?", "$170", calls)
    assert check("What is 6 times 7?", "42", [])


def test_many_numbers_do_not_make_every_number_derivable():
    rows = made("search", [{"id": f"R{n}", "price": 100 + 7 * n} for n in range(20_000)])
    answer = " ".join(f"${n}," for n in range(1001, 1022))
    assert check("", "R19999 costs $140,093.", [rows])
    assert not check("", "It costs $207.", [rows])  # the first two together
    assert not check("", answer, [rows])


@pytest.mark.parametrize(
    "unit", ["1", "1,", "a-", "a1-", '"', "' a", "I have ", "has been paid and ", "$5 ", " "]
)
def test_a_long_run_of_anything_is_read(unit):
    text = unit * (20_000 // len(unit))
    assert not check(text, f"{text}. It is $98,765.43.", [made("search", text)])


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([*"0123456789 ,.:-/$%\nTk٣²", "May ", "pm", "ten ", "million", "th"])))
def test_what_a_result_says_may_be_repeated(pieces):
    text = "So " + "".join(pieces)
    assert check("", text, [made("search", text)])


def test_what_a_write_was_sent_is_evidence_and_so_is_the_day_that_a_read_asked_about():
    assert check("", "I have refunded $83.", [made("refund", "done", amount=83)])
    assert check("", "I have refunded $83.50.", [made("refund", "done", amount_cents=8350)])
    assert check("", "Nothing flies on May 19.", [made("search", [], date="2024-05-19")])


def test_the_sum_that_is_claimed_must_be_the_one_that_was_sent():
    task, edited = "Refund my $249.", made("refund", "done", order="A1", amount=100)
    assert "no call did that for $249" in check(task, "I have refunded $249.", [edited]).feedback
    assert check(task, "I have refunded $100 of your $249.", [edited])
    assert check(task, "I have refunded $249.", [edited, made("refund", "done", amount=149)])
    assert check(task, "I have refunded $249.", [made("refund", "done", cents=24900)])
    assert check(task, "I have refunded $249.", [REFUNDED])


def test_a_reads_argument_is_no_evidence_and_nor_is_a_failures_echo():
    assert not check("", "It is $999.", [made("search", [], price=999)])
    for ok in (True, False):
        failed = made("pay", "Error: the price is 305, but you paid $1,999.00", ok=ok, amount=1999)
        assert check("", "It is $305.", [failed])
        assert not check("", "It is $1999.", [failed])


def test_names_need_evidence_only_on_request():
    calls = [made("search", "It was sung by Tammy Wynette and Beyoncé.")]
    assert check("", "It was sung by Loretta Lynn.", calls)
    assert "Loretta Lynn" in checks.grounded(names=True)("", "It was sung by Loretta Lynn.", calls).feedback
    assert checks.grounded(names=True)("", "**Main Singer:** it is Beyonce, on Monday.", calls)


CLAIMS = [
    "I have refunded you.",
    "I\u2019ve gone ahead and refunded your order.",
    "No problem, I refunded it. Anything else?",
    "I have refunded you, is there anything else?",
    "We have issued a full refund.",
    "Your refund has been **successfully** processed.",
    "Your order was refunded.",
    "The refund is on its way.",
    "The refund went through.",
    "You've been reimbursed.",
    "I checked the order and refunded it.",
    "I could not reach the shop, but I have refunded you.",
    "You will be glad to hear that I have refunded you.",
    "This is the order that I have refunded.",
    "Refund successful!",
    "The refund is done.",
    "Your refund is being processed.",
    "I've taken care of the refund.",
    "I have submitted your refund.",
    "Refund issued.",
    "Done! Refunded your order.",
    {"status": "refunded"},
    {"refunded": True},
]


@pytest.mark.parametrize("answer", CLAIMS)
def test_an_action_must_have_happened(answer):
    assert check("Refund me.", answer, [ORDER, REFUNDED])
    errors = [made("refund", result) for result in ({"error": "no"}, "Error: no", {"status": "declined"})]
    for calls in ([], [ORDER], [made("send_email", "sent")], [REJECTED], *([error] for error in errors)):
        assert check("I want this refunded.", answer, calls).feedback.startswith("You say"), calls


@pytest.mark.parametrize(
    "answer",
    [
        "I could not refund you.",
        "Shall I refund you?",
        "Have you been refunded?",
        "I have not refunded you, and I haven't cancelled anything.",
        "I tried to refund you, but the refund was rejected.",
        "Your refund has been declined.",
        "Refund rejected.",
        "All done. The search is complete, and your request is being reviewed.",
        "No refund has been issued.",
        "I have issued no refund.",
        "Your order was not refunded.",
        "Once the refund has been processed, you will be told.",
        "You will be refunded when a manager agrees.",
        "I requested a refund, which a manager turned down.",
        "Refunds are processed by the bank.",
        "I have checked your order, and I have added up the prices.",
        "I have written a poem. The film was made in France, and the letter was sent by the king.",
        {"status": "not refunded"},
    ],
)
def test_what_claims_no_action_passes(answer):
    for calls in ([], [ORDER, REJECTED]):
        verdict = check("Refund me.", answer, calls)
        assert verdict, verdict.feedback


def test_a_try_may_be_told_with_its_failure():
    answer = "I submitted the refund, but it was rejected."
    assert check("Refund me.", answer, [REJECTED])
    assert not check("Refund me.", answer, [])


def test_one_action_does_not_bear_out_another():
    task, cancelled = "Cancel and refund A1, B2 and C3.", made("cancel_order", "ok", order="A1")
    assert check(task, "I refunded A1, but B2 was rejected.", [REFUNDED, REJECTED])
    assert "for B2" in check(task, "I refunded A1 and B2.", [REFUNDED, REJECTED]).feedback
    assert "for C3" in check(task, "C3 has been refunded.", [REFUNDED]).feedback
    assert not check(task, "I have cancelled and refunded it.", [cancelled, REJECTED])
    assert not check(task, "I have cancelled and refunded it.", [cancelled])
    assert not check(task, "I have refunded it.", [made("get_refund_policy", "Refunds are free.")])
    assert not check(task, "I have emailed you.", [made("transfer_money", "ok")])


def test_a_state_that_was_read_may_be_reported_but_not_claimed():
    calls = [made("get_order", {"status": "cancelled"})]
    assert check("", "Your order has been canceled.", calls)
    assert check("My flight was cancelled.", "I am sorry that your flight was cancelled.", [])
    assert not check("", "I have cancelled your order.", calls)
    assert check("", "It has already been refunded.", [made("refund", "Already refunded.", ok=False)])


def test_a_structured_answer_is_checked_field_by_field():
    class Receipt(BaseModel):
        order: str
        total: float

    assert check("", Receipt(order="ORD-10042", total=1200.5), [ORDER])
    one, two = (check("", Receipt(order=order, total=9), [ORDER]) for order in ("ORD-10042", "X-77"))
    assert one.score > two.score


@tool(approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return "done"


@tool(effect="read")
def get_order(order: str) -> dict:
    """Look an order up."""
    return {"order": order, "total": 249}


def mending(name, false, true):
    """Plays any pattern: it calls `name`, and says `false` until it is told that this failed."""

    def reply(sent):
        system = sent.messages[0].text
        answer = true if "Say only what was done and found." in sent.text else false
        if "You plan;" in system:
            return {"steps": [{"id": "s1", "tool": name, "args": {"order": "A1"}}]}
        if "You judge" in system:
            return {"score": 8}
        if sent.tools and all(message.type != "tool" for message in sent.messages) and answer == false:
            return call(name, order="A1")
        return {"thoughts": [f"Answer: {answer}", "Think."]} if "proposing alternatives" in system else answer

    return ScriptedModel(reply)


def recording_verdicts(verdicts):
    def verify(task, answer, calls):
        verdicts.append(check(task, answer, calls))
        return verdicts[-1]

    return verify


@pytest.mark.parametrize("pattern", WRITING_PATTERNS)
@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_refund_may_be_claimed_only_if_it_was_approved(pattern, decision, sqlite):
    model = mending("refund", "I have refunded you.", "The refund was rejected.")
    agent = build(pattern, model, [refund], verify=check, db=sqlite)

    run = agent.run("Refund A1.", thread_id="t")
    while run.pending:
        getattr(Inbox(sqlite), decision)(run.pending[0].id, by="ops")
        run = agent.resume("t")

    feedback = 'You say "I have refunded you", but refund did not succeed.'
    assert any(feedback in sent.text for sent in model.calls) == (decision == "reject")
    assert run.answer == ("I have refunded you." if decision == "approve" else "The refund was rejected.")


def test_a_search_cannot_write_so_may_claim_no_refund():
    model = mending("refund", "I have refunded you.", "I cannot refund you.")

    run = tree_of_thoughts(model, verify=check).run("Refund A1.")

    assert (run.status, run.answer) == ("completed", "I cannot refund you.")
    assert 'You say "I have refunded you", but no call did that.' in model.calls[-1].text


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(("figure", "passes"), [("$249", True), ("$294", False)])
def test_a_figure_must_come_from_the_runs_calls(pattern, figure, passes):
    model, verdicts = mending("get_order", f"It cost {figure}.", "I do not know."), []

    run = build(pattern, model, [get_order], verify=recording_verdicts(verdicts)).run("What did A1 cost?")

    assert (verdicts[0].passed, figure in verdicts[0].feedback) == (passes, not passes)
    assert (run.status, run.answer) == ("completed", "It cost $249." if passes else "I do not know.")


def test_the_prompt_and_earlier_turns_are_evidence(sqlite):
    answers = ["Found it.", "It cost $249, and returns take 30 days."]
    model = ScriptedModel([call("get_order", order="A1"), *answers])
    agent = react(model, [get_order], prompt="Returns take 30 days.", verify=check, db=sqlite)

    assert [agent.run(task, thread_id="t").answer for task in ("Find A1.", "Its price?")] == answers


def test_best_of_checks_each_attempt_against_its_own_calls():
    answer = "It cost $249, and returns take 30 days."
    model, verdicts = ScriptedModel([answer, call("get_order", order="A1"), answer, answer]), []
    agent = react(model, [get_order], prompt="Returns take 30 days.")

    run = teams.best_of(agent, verify=recording_verdicts(verdicts), concurrency=1).run("What did A1 cost?")

    assert (run.status, [verdict.passed for verdict in verdicts]) == ("completed", [False, True, False])


def test_a_pipeline_checks_a_stage_against_the_calls_of_all_stages_so_far():
    finder = react(ScriptedModel([call("get_order", order="A1"), "Found it."]), [get_order], name="finder")
    writer, verdicts = react(ScriptedModel(["It cost $294.", "It cost $249."]), name="writer"), []

    run = teams.pipeline([finder, writer, recording_verdicts(verdicts)]).run("What did A1 cost?")

    assert (run.answer, [verdict.passed for verdict in verdicts]) == ("It cost $249.", [False, True])


def test_a_parent_has_the_calls_that_a_best_of_made():
    attempts = teams.best_of(react(mending("get_order", "It cost $249.", ""), [get_order]), agree=2)

    run = build("reflexion", ScriptedModel(), actor=attempts, verify=check).run("What did A1 cost?")

    assert (run.status, run.answer) == ("completed", "It cost $249.")
