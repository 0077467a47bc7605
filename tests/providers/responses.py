"""OpenAI's Responses API."""

from openai.types.responses import ResponseInputItemParam
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.providers import gpt
from tests.providers.completions import OpenAI
from tests.providers.rules import TOOL_NAME, fields, malformed, unknown, variants
from tests.providers.wire import (
    BREAK,
    Provider,
    argument_events,
    as_text,
    merge,
    new_id,
    sign,
    sse,
    text_events,
)


class Responses(Provider):
    route = "/responses$"
    bad_endings = {
        "max_output_tokens": "cut_off",
        "max_messages": "cut_off",
        "reasoning_deadline_exceeded": "cut_off",
        "steered": "cut_off",
        "content_filter": "refused",
    }
    errors = OpenAI.errors | {
        "no_such_model": (400, "model_not_found", "The requested model does not exist."),
        "too_long": (400, "context_length_exceeded", "Your input exceeds the context window of this model."),
    }
    error = OpenAI.error

    @staticmethod
    def connect(url, **options):
        return OpenAI.connect(url, **{"use_responses_api": True} | options)

    def whole(self, reply):
        sent, received = reply.usage
        body = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": 1,
            "model": reply.model or self.model,
            "status": "incomplete" if reply.ending else "completed",
            "incomplete_details": reply.ending and {"reason": reply.ending},
            "error": None,
            "output": list(self._output(reply)),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "text": self.body.get("text", {"format": {"type": "text"}}),
            "usage": {
                "input_tokens": sent,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": received,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": sent + received,
            },
        }
        if reply.ending and body["output"]:
            body["output"][-1]["status"] = "incomplete"
        return merge(body, reply.extra)

    def events(self, reply):
        response = self.whole(reply)
        begun = response | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
        yield from (_event("created", response=begun), BREAK)
        for index, item in enumerate(response["output"]):
            yield from _item_events(index, item)
        yield _event(response["status"], response=response)

    def frame(self, event):
        return sse(event, event["type"])

    def error_event(self):
        return self.frame({"type": "error", **self.error(*self.errors["overloaded"])})

    def faults(self):
        yield from unknown("parameter", self.body, fields(ResponseCreateParamsStreaming))
        yield from gpt.effort_faults(self.model, (self.body.get("reasoning") or {}).get("effort"))
        for tool in self.body.get("tools", ()):
            if tool["type"] == "function":
                yield from malformed("tool name", [tool["name"]], TOOL_NAME)
                yield from gpt.schema_faults(tool["parameters"], tool.get("strict"))
        if (format := self.body.get("text", {}).get("format", {})).get("type") == "json_schema":
            yield from gpt.format_faults(format)
        items = [{"type": "message"} | item for item in self.body["input"]]
        calls, results = (
            sorted(item["call_id"] for item in items if item["type"] == kind)
            for kind in ("function_call", "function_call_output")
        )
        if calls != results and not self.body.keys() & {"previous_response_id", "conversation"}:
            yield "calls and results do not match"
        yield from malformed("call id", calls, ".{1,64}")
        for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
            yield from _item_faults(item, following)

    def _output(self, reply):
        if reply.thinking:
            id, summary = new_id("rs_"), [{"type": "summary_text", "text": reply.thinking}]
            yield {"type": "reasoning", "id": id, "summary": summary, "encrypted_content": sign("openai", id)}
        if reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            yield _item("message", "msg_", role="assistant", content=content)
        for name, arguments in reply.calls:
            yield _item(
                "function_call", "fc_", call_id=new_id("call_"), name=name, arguments=as_text(arguments)
            )


def _item_faults(item, following):
    kind = item["type"]
    yield from unknown("item", [kind], variants(ResponseInputItemParam))
    if item.get("id") and (prefix := {"message": "msg", "function_call": "fc", "reasoning": "rs"}.get(kind)):
        yield from malformed(f"{kind} id", [item["id"]], rf"{prefix}[\w-]*")
    if isinstance(parts := item.get("content" if kind == "message" else "output"), list):
        inputs = ("input_text", "input_image", "input_file")
        known = ("output_text", "refusal") if item.get("role") == "assistant" else inputs
        yield from unknown(f"part of a {kind}", (part.get("type") for part in parts), known)
    if kind == "function_call":
        yield from malformed("tool name", [item["name"]], r"[\w-]+")
    if kind == "reasoning":
        if "summary" not in item:
            yield "a reasoning item needs a summary"
        if item.get("encrypted_content") not in (None, sign("openai", item.get("id"))):
            yield "encrypted reasoning was changed"
        if following.get("role", "assistant") != "assistant":
            yield "a reasoning item without the item that followed it"


def _item(kind, prefix, **fields):
    return {"type": kind, "id": new_id(prefix), "status": "completed", **fields}


def _event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def _item_events(index, item):
    def event(kind, **fields):
        return _event(kind, output_index=index, item_id=item["id"], **fields)

    def added(**empty):
        return _event("output_item.added", output_index=index, item=item | empty)

    if item["type"] == "reasoning":
        [part] = item["summary"]
        yield added(summary=[], encrypted_content=None)
        yield event("reasoning_summary_part.added", summary_index=0, part=part | {"text": ""})
        yield from (event("reasoning_summary_text.delta", summary_index=0, delta=part["text"]), BREAK)
    elif item["type"] == "message":
        [part] = item["content"]
        yield added(content=[], status="in_progress")
        yield event("content_part.added", content_index=0, part=part | {"text": ""})
        yield from text_events(
            part["text"], lambda text: event("output_text.delta", content_index=0, delta=text)
        )
        yield event("output_text.done", content_index=0, text=part["text"])
    else:
        yield added(arguments="", status="in_progress")
        yield from argument_events(
            item["arguments"], lambda text: event("function_call_arguments.delta", delta=text)
        )
        yield event("function_call_arguments.done", name=item["name"], arguments=item["arguments"])
    yield _event("output_item.done", output_index=index, item=item)
