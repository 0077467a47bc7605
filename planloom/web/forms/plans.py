"""A plan as a schema, in which each step takes the shape of a tool."""

from planloom.runtime.approvals.requests import DecisionRules
from planloom.state.schemas import Schema

_REFERENCE: Schema = {"type": "string", "title": "an earlier result, as in ${step.field}"}
_ID = {"type": "string", "description": "Later steps know it by this."}
_RARE = {"is_rare": True}  # a page says nothing of its absence
_GOAL = {"type": "string", **_RARE}
_ORDER = {
    "after": {
        "type": "array",
        "items": {"type": "string"},
        "description": "The ids of steps that come first.",
        **_RARE,
    },
    "done_when": {"type": "string", **_RARE},
}


def plan_schema(terms: DecisionRules) -> Schema:
    # A request from the first release has only the tools' names.
    tools = terms.plan_schemas or {name: {"type": "object"} for name in terms.plan_tools}
    by_tool = [_step(name, schema) for name, schema in tools.items()]
    by_goal = {
        "type": "object",
        "title": "a goal, with no tool",
        "properties": {"id": _ID, "goal": _GOAL, **_ORDER},
        "required": ["id", "goal"],
    }
    steps = {"type": "array", "items": {"title": "step", "anyOf": [*by_tool, by_goal]}}
    return {"type": "object", "properties": {"steps": steps}, "required": ["steps"]}


def _step(tool: str, schema: Schema) -> Schema:
    args = {**_with_references(schema), "$id": tool}  # its `$ref`s point into itself
    properties: Schema = {"id": _ID, "tool": {"const": tool}, "args": args, "goal": _GOAL, **_ORDER}
    required = ["id", "tool", *["args"] * bool(schema.get("required"))]
    return {"type": "object", "title": tool, "properties": properties, "required": required}


def _with_references(schema: Schema) -> Schema:
    """Each value inside it, however deep, may be an earlier step's result."""

    def inside(part: object) -> object:
        return _with_references(part) if isinstance(part, dict) else part

    made = dict(schema)
    for key, held in schema.items():
        if key == "properties":
            made[key] = {name: _or_a_reference(part) for name, part in held.items()}
        elif key in ("items", "prefixItems", "additionalProperties"):
            made[key] = [*map(_or_a_reference, held)] if isinstance(held, list) else _or_a_reference(held)
        elif key in ("$defs", "definitions"):
            made[key] = {name: inside(part) for name, part in held.items()}
        elif key in ("anyOf", "oneOf", "allOf"):
            made[key] = [*map(inside, held)]
    return made


def _or_a_reference(schema: object) -> object:
    if not (isinstance(schema, dict) and schema) or "const" in schema:
        return schema
    if schema.get("type") == "string" and not {"enum", "format"} & schema.keys():
        return schema
    notes = {key: schema[key] for key in ("default", "description") if key in schema}
    own = {**_with_references(schema), "title": ""}  # its title is only the argument's name
    return {**notes, "anyOf": [own, _REFERENCE]}
