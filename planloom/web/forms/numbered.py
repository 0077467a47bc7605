"""An edit as a program may post it: `arg0`, `arg1` and so on, in the order of the tool's parameters."""

from collections.abc import Mapping

from pydantic import JsonValue

from planloom.errors import DecisionError
from planloom.plumbing.data import escape_controls
from planloom.state.schemas import Schema
from planloom.web.forms.drafts import Draft


def numbered_edit(
    schema: Schema, args: Mapping[str, JsonValue], form: Mapping[str, str]
) -> dict[str, JsonValue]:
    """Text is sent as it is, and all else as JSON. An empty field leaves its argument out."""
    properties, edited = schema.get("properties", {}), dict(args)
    for number, name in enumerate(dict.fromkeys([*properties, *args])):
        typed, was = form.get(f"arg{number}", ""), args.get(name)
        is_text = _takes_text(properties.get(name)) and escape_controls(str(was)) == str(was)
        if typed == ("" if was is None else was):
            continue
        if not typed and not (is_text and name in schema.get("required", ())):
            del edited[name]
            continue
        try:
            edited[name] = Draft(kind="text" if is_text else "json", text=typed).read()
        except ValueError as error:
            raise DecisionError(f"{name}: {error} Nothing was changed.") from None
    return edited


def _takes_text(schema: object) -> bool:
    parts = schema.get("anyOf", [schema]) if isinstance(schema, dict) else []
    return [part.get("type") for part in parts if part.get("type") != "null"] == ["string"]
