import pytest
from langgraph.store.memory import InMemoryStore

from planloom import Inbox, react, teams
from planloom.errors import ConfigError, InputError
from planloom.kits import Memory
from planloom.testing import ScriptedModel, call
from tests.support.agents import PATTERNS, build, echo, one_call_model, payments, results


def texts(found):
    return [item.text for item in found]


def calling(memory, *calls, **caller):
    return results(react(ScriptedModel([*calls, "Done."]), memory=memory).run("Hm.", **caller).state)


def test_the_model_remembers_recalls_and_forgets_across_threads(db):
    memory = Memory(db)
    calling(
        memory, call("remember", text="Ann books aisle seats."), call("remember", text="No nuts."), user="ann"
    )

    [found] = calling(Memory(db), call("recall", query="which seat to book?"), user="ann")
    [kept] = memory.recall("seat", user="ann")
    assert kept.id in found and "aisle" in found and "nuts" not in found
    calling(memory, call("forget", id=kept.id), user="ann")

    assert texts(memory.recall(user="ann")) == ["No nuts."]


@pytest.mark.parametrize(
    "other",
    [
        {"user": "bob", "tenant": "acme"},
        {"user": "ann"},
        {"user": "%", "tenant": "acme"},
        {"user": "an", "tenant": "acmen"},
    ],
)
def test_nobody_else_can_read_or_delete_a_users_memory(other, db):
    memory = Memory(db)
    kept = memory.remember("Hm: the code is 1234.", user="ann", tenant="acme")
    as_ann = {"query": "code", "user": "ann", "tenant": "acme"}

    plain, forged, _ = calling(
        memory, call("recall", query="code"), call("recall", **as_ann), call("forget", id=kept), **other
    )

    assert (plain, forged["type"]) == ("[]", "invalid_arguments")
    assert len(memory.recall(**as_ann)) == 1


def test_a_tenants_memory_is_shared_by_its_users(sqlite):
    memory = Memory(sqlite, per="tenant")
    calling(memory, call("remember", text="Invoices go out on Fridays."), user="ann", tenant="acme")

    assert "Fridays" in calling(memory, call("recall", query="invoice"), user="bob", tenant="acme")[0]
    assert memory.recall("invoice", tenant="other") == []


def test_a_run_with_no_owner_is_refused(sqlite):
    agent = react(ScriptedModel(), memory=Memory(sqlite), db=sqlite)

    for start in (agent.run, agent.submit):
        with pytest.raises(InputError, match="pass user="):
            start("Hello.", tenant="acme")


@pytest.mark.parametrize("pattern", [*PATTERNS, "a team's member"])
def test_facts_episodes_and_examples_are_given_with_the_task(pattern, sqlite):
    memory, (pay, _) = Memory(sqlite, episodes=True), payments(approval=False)
    memory.remember("Refunds go to her card.", user="ann")
    memory.remember("She has a cat.", user="ann")
    memory.share_example("To refund: check the order first.")
    memory.share_example("To refund: ask about the cat.", tenant="other")
    react(one_call_model("pay", to="ann"), [pay], memory=memory).run("Refund order 7.", user="ann")
    model = one_call_model("echo", value=1)
    agent = build(pattern if pattern in PATTERNS else "react", model, [echo], memory=memory)

    run = (agent if pattern in PATTERNS else teams.pipeline([agent])).run("Refund order 8.", user="ann")

    first = model.calls[0].text
    assert run.status == "completed" and "cat" not in first.split("From your memory")[1]
    assert "go to her card" in first and "check the order first" in first
    assert 'Task: Refund order 7.\nActions: pay({"to": "ann"})\nOutcome: completed\nAnswer: done' in first


def test_remembering_is_a_write_that_a_policy_can_gate(sqlite):
    memory = Memory(sqlite)
    agent = react(
        one_call_model("remember", text="Tea."), memory=memory, policy={"remember": "ask"}, db=sqlite
    )

    run = agent.run("Note it.", user="ann")
    assert memory.recall(user="ann") == []
    Inbox(sqlite).approve(run.pending[0].id, by="ops")
    agent.resume(run.thread_id)

    assert texts(memory.recall(user="ann")) == ["Tea."]


def test_any_text_is_kept_and_any_query_is_only_words(db):
    memory = Memory(db)
    for text in ("Nul\0 and \ud800 here", "Robert'); DROP TABLE store; --", "她喜欢靠窗的座位", "Café crème"):
        memory.remember(text, user=7)

    assert texts(memory.recall('"robert" NEAR( OR * -\0', user=7)) == ["Robert'); DROP TABLE store; --"]
    assert texts(memory.recall("座位", user=7)) == ["她喜欢靠窗的座位"]
    assert texts(memory.recall("CAFE", user=7)) == ["Café crème"]
    assert texts(memory.recall("nul", user=7)) == ["Nul\ufffd and \ufffd here"]


def test_with_no_query_the_newest_come_first_and_a_number_names_the_same_user_as_its_text(db):
    memory = Memory(db)
    for n in range(5):
        memory.remember(f"Fact {n}", user=7)

    assert texts(memory.recall(user="7", limit=2)) == ["Fact 4", "Fact 3"]


def test_forget_all_clears_one_user(db):
    memory = Memory(db)
    for user in ("ann", "ann", "bob"):
        memory.remember(f"Fact {len(memory.recall(user=user))}", user=user)

    memory.forget_all(user="ann")

    assert (memory.recall(user="ann"), texts(memory.recall(user="bob"))) == ([], ["Fact 0"])


def letters(alphabet):
    return lambda given: [[text.count(letter) for letter in alphabet] for text in given]


def test_memories_kept_before_the_embedding_model_came_or_changed_are_found(sqlite):
    Memory(sqlite).remember("aaab", user="ann")
    Memory(sqlite, embeddings=letters("ab")).remember("bbbc", user="ann")

    for alphabet in ("ab", "abc"):
        memory = Memory(sqlite, embeddings=letters(alphabet))
        assert texts(memory.recall("a", user="ann")) == ["aaab", "bbbc"]
        assert texts(memory.recall("b", user="ann", limit=1)) == ["bbbc"]


def test_a_store_of_your_own_brings_its_own_index():
    memory = Memory(InMemoryStore(index={"dims": 2, "embed": letters("ab")}))
    for text in ("aaab", "bbba"):
        memory.remember(text, user="ann")

    assert texts(memory.recall("b", user="ann", limit=1)) == ["bbba"]
    with pytest.raises(ConfigError, match="its own index"):
        Memory(InMemoryStore(), embeddings=letters("ab"))
