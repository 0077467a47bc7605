"""`planloom serve` in real Chromium."""

from playwright.sync_api import expect

from planloom import Inbox, react
from planloom.demo import EXAMPLES
from tests.support.agents import one_call_model, payments
from tests.support.browser import snap
from tests.tutorials.graphs import example, task


def test_a_reviewer_sees_a_new_request_edits_it_and_approves_by_keyboard(page, sqlite, tmp_path):
    agent = EXAMPLES["react"].agent(None, sqlite, tmp_path)
    agent.run(EXAMPLES["react"].task, thread_id="ticket-7")

    expect(page.get_by_role("link", name="refund")).to_be_visible()
    snap(page, "inbox")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    for seen in ("so I will refund it in full", "espresso machine", "249.0"):
        expect(page.get_by_text(seen).first).to_be_visible()
    snap(page, "request")

    page.get_by_text("Edit first").press("Enter")
    page.get_by_label("amount").fill("")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("amount: Enter a number")
    snap(page, "refused")
    page.get_by_label("amount").fill("120.5")
    page.keyboard.press("Enter")
    expect(page.locator("#own-changes")).to_be_focused()
    snap(page, "difference")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")

    expect(page.get_by_text("Your edit is recorded.")).to_be_visible()
    assert "Refunded $120.50 for order 1042." in agent.resume("ticket-7").answer
    assert Inbox(sqlite).audit()[-1].by == "ops@example.com"
    page.goto("/run?thread=ticket-7")
    expect(page.locator(".writes")).to_contain_text("120.5")


def test_run_pages_show_the_plan_and_the_tree_and_agent_text_stays_text(page, sqlite, tmp_path):
    trip = EXAMPLES["plan_execute"].agent(None, sqlite, tmp_path)
    [review] = trip.run(EXAMPLES["plan_execute"].task, thread_id="trip").pending
    page.goto(f"/requests/{review.id}")
    snap(page, "review")
    page.get_by_text("Edit first").click()
    page.get_by_label("id", exact=True).first.fill("renamed")
    page.get_by_role("button", name="Review the changes").click()
    expect(page.get_by_role("alert")).to_contain_text("undefined reference")
    expect(page.get_by_label("id", exact=True).first).to_have_value("renamed")
    expect(page.get_by_role("button", name="Approve", exact=True)).to_be_hidden()
    snap(page, "plan-edit")
    page.get_by_text("Back to the request").click()
    page.get_by_role("button", name="Approve", exact=True).click()
    expect(page.get_by_text("Your approval is recorded.")).to_be_visible()
    trip.resume("trip")
    page.goto("/run?thread=trip")
    assert [page.locator(part).count() for part in (".plan .done", ".plan path", "progress")] == [3, 2, 4]
    snap(page, "plan")

    EXAMPLES["tree_of_thoughts"].agent(None, sqlite, tmp_path).run(EXAMPLES["tree_of_thoughts"].task)
    page.goto("/runs")
    page.get_by_role("link", name="game24").click()
    expect(page.locator(".tree .best")).to_have_count(3)
    snap(page, "tree")

    markup = '</textarea><img src=x onerror="alert(1)">\u202e'
    react(one_call_model("pay", to=markup), [payments()[0]], db=sqlite).run(markup, thread_id=markup)
    page.goto("/")
    for link in ("pay", "the whole run"):
        page.get_by_role("link", name=link).click()
        expect(page.get_by_text('onerror="alert(1)">\\u202e').first).to_be_visible()
        assert page.locator("img").count() == 0


def test_a_reviewer_answers_an_interrupt_in_a_form_of_its_schema(page, sqlite):
    agent = example("sign_off", db=sqlite)
    agent.run(task("sign_off"), thread_id="t")
    page.get_by_role("link", name="review").click()
    page.get_by_role("button", name="Send").click()

    expect(page.get_by_role("alert")).to_contain_text("accepted: Choose a value.")
    snap(page, "interrupt")
    page.get_by_label("accepted").select_option("true")
    page.get_by_role("button", name="Send").click()

    expect(page.get_by_text("Your answer is recorded.")).to_be_visible()
    assert agent.resume("t").status == "completed"
