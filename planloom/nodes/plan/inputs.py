"""Whether the results that a step rests on are fit for a write."""

from collections.abc import Mapping

from pydantic import JsonValue

from planloom.authoring import PatternRun
from planloom.state.evidence import found_nothing, gives_nothing, lists_errors
from planloom.state.plan import Step, StepResult, references_in
from planloom.state.references import BadReferenceError, references, substitute


def unfit_input(
    run: PatternRun, step: Step, inputs: Mapping[str, StepResult], values: Mapping[str, JsonValue]
) -> str | None:
    """The step that gave nothing to act on, among its inputs or theirs."""
    for needed, given in inputs.items():
        used = {found[0]: found["path"] for found in references_in(step) if found["id"] == needed}
        parts = _parts([reference for reference, path in used.items() if path], values)
        if _has_a_gap(run, step, parts):
            return needed
        if "done_when" in given["step"]:  # which it has met, so an empty result is the one that was wanted
            continue
        is_read = "tool" in given["step"] and not run.toolbox.is_write(given["step"]["tool"])
        value = values[needed]
        if (
            # Any plain function counts as a write, and one that gives `[]` has looked for something.
            (found_nothing(value) and (is_read or value != {}))
            or (used and gives_nothing(value))
            or (parts and len(parts) == len(used) and all(map(_is_blank, parts.values())))
            or (lists_errors(value) and not any(path.startswith(".errors") for path in used.values()))
        ):
            return needed
        if "follows_nothing" in given:
            return given["follows_nothing"]
    return None


def cannot_be_filled(run: PatternRun, step: Step, values: Mapping[str, JsonValue]) -> bool:
    """It would have failed on these results, had it been let run."""
    try:
        _, args = substitute([step.get("goal"), step.get("args", {})], values)
    except BadReferenceError:
        return True
    return "tool" in step and isinstance(run.toolbox.check(step["tool"], args), dict)


def _parts(wanted: list[str], values: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    try:
        return {reference: substitute(reference, values) for reference in wanted}
    except BadReferenceError:  # the step fails on that by itself
        return {}


def _is_blank(part: JsonValue) -> bool:
    return part in (None, []) or (isinstance(part, str) and not part.strip())


def _has_a_gap(run: PatternRun, step: Step, parts: Mapping[str, JsonValue]) -> bool:
    """A null may only fill an optional argument, and only beside a value from the same result."""
    if not (nulls := {reference for reference, part in parts.items() if part is None}):
        return False
    tool = run.toolbox.get(step.get("tool", ""))
    if not tool or all(map(_is_blank, parts.values())):
        return True
    required = tool.parameters.schema.get("required", ())
    needed = [
        given
        for name, given in step.get("args", {}).items()
        if name in required or not (isinstance(given, str) and given in nulls)
    ]
    return any(found[0] in nulls for found in references(needed))
