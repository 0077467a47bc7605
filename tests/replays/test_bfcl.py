"""Tool schemas as people write them, from the Berkeley Function Calling Leaderboard."""

import re

from jsonschema import Draft202012Validator

from planloom import react, tool
from planloom.testing import ScriptedModel, call
from tests.support.recordings import recording


def first_accepted(value):
    """An answer lists the accepted values of each argument; "" means that it may be left out."""
    if isinstance(value, list):
        return [first_accepted(item) for item in value]
    if not isinstance(value, dict):
        return value
    options = {
        key: (listed or [[]]) if isinstance(listed, list) else [listed] for key, listed in value.items()
    }
    return {key: first_accepted(listed[0]) for key, listed in options.items() if listed[0] != ""}


def example(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        return {name: example(schema["properties"][name]) for name in schema.get("required", ())}
    return {"integer": 1, "number": 1.5, "boolean": True, "array": []}.get(schema.get("type"), "text")


def run_calls(case, choose):
    ran = []

    def stub(spec):
        def run(**args):
            ran.append((spec["name"], args))

        return tool(run, name=spec["name"], description=spec["description"], schema=spec["parameters"])

    model = ScriptedModel([lambda sent: [call(wire[name], **args) for name, args in wanted], "ok"])
    agent = react(model, map(stub, case["tools"]))
    shown = dict(
        zip(
            (t["name"] for t in case["tools"]),
            (s["function"] for s in agent.agent_config.toolbox.specs(tuple(agent.agent_config.toolbox))),
            strict=True,
        )
    )
    wire, wanted = {name: spec["name"] for name, spec in shown.items()}, choose(shown)
    agent.run("Go.")
    return shown, wanted, ran


def test_every_schema_can_be_declared_and_called_under_a_name_that_providers_accept():
    for case in recording("bfcl-live/cases.jsonl"):
        shown, wanted, ran = run_calls(
            case, lambda shown: [(n, example(s["parameters"])) for n, s in shown.items()]
        )

        assert ran == wanted, case["id"]
        for spec in shown.values():
            assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", spec["name"])
            Draft202012Validator.check_schema(spec["parameters"])


def test_the_expected_calls_run_where_they_fit_their_schema():
    expected, refused = 0, []
    for case in recording("bfcl-live/cases.jsonl"):
        answers = [
            (name, first_accepted(args))
            for answer in case["possible_answers"]
            for name, args in answer.items()
        ]
        _, wanted, ran = run_calls(case, lambda shown, answers=answers: answers)
        expected += len(wanted)
        refused += [case["id"] for one in wanted if one not in ran]

    # That case's own answer leaves out the one argument that its schema requires.
    assert (expected, refused) == (378, ["live_multiple_964-207-0"])
