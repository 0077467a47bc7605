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
    args = {**schema, "$id": tool}  # its references point into itself
    if "properties" in schema:
        args["properties"] = {name: _or_a_reference(part) for name, part in schema["properties"].items()}
    properties: Schema = {"id": _ID, "tool": {"const": tool}, "args": args, "goal": _GOAL, **_ORDER}
    required = ["id", "tool", *["args"] * bool(schema.get("required"))]
    return {"type": "object", "title": tool, "properties": properties, "required": required}


def _or_a_reference(schema: object) -> object:
    if not isinstance(schema, dict) or (
        schema.get("type") == "string" and not {"enum", "format"} & schema.keys()
    ):
        return schema
    notes = {key: schema[key] for key in ("default", "description") if key in schema}
    return {**notes, "anyOf": [{**schema, "title": ""}, _REFERENCE]}  # its title is only the argument's name
