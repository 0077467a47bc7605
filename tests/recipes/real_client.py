"""Runs a recipe on a provider's real client, against a loopback server that its stand-in speaks through."""

import json
import runpy

from langchain_core.messages import convert_to_messages

from planloom.testing import ScriptedModel, Sent
from tests.support.provider import provider

MODELS = ["anthropic:claude-sonnet-4-6", "openai:gpt-5"]


def run_on(model, recipe, monkeypatch):
    with provider([as_a_provider(recipe.stand_in)] * 60) as server:
        monkeypatch.setenv("PLANLOOM_MODEL", model)
        for maker, url in {"ANTHROPIC": server.url, "OPENAI": f"{server.url}/v1"}.items():
            monkeypatch.setenv(f"{maker}_BASE_URL", url)
            monkeypatch.setenv(f"{maker}_API_KEY", "none")
        runpy.run_path(recipe.__file__, run_name="__main__")
    assert server.requests and not server.refusals


def as_sent(request):
    system = [{"role": "system", "content": request["system"]}] if "system" in request else []
    messages = []
    for message in [*system, *request["messages"]]:
        content = message.get("content") or ""
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for block in blocks:
            if block["type"] == "tool_result" or message["role"] == "tool":
                said = block.get("content") or block["text"]
                messages.append({"role": "tool", "content": said, "tool_call_id": "any"})
            elif block["type"] == "text":
                messages.append({"role": message["role"], "content": block["text"]})
    tools = [each.get("function", each)["name"] for each in request.get("tools", ())]
    return Sent(convert_to_messages(messages), tools, {})


def as_a_provider(stand_in):
    """The stand-in's replies on the wire, with JSON among chatter as models often write it."""

    def exchange(request):
        reply = ScriptedModel([stand_in(as_sent(request))]).invoke("")
        text = f"Here it is:\n```json\n{reply.text}\n```" if reply.text.startswith("{") else reply.text
        if request["model"].startswith("claude"):
            uses = [
                {"type": "tool_use", "id": c["id"], "name": c["name"], "input": c["args"]}
                for c in reply.tool_calls
            ]
            body = {
                "type": "message",
                "role": "assistant",
                "content": uses or [{"type": "text", "text": text}],
            }
            body |= {"stop_reason": "tool_use" if uses else "end_turn"}
            body |= {"usage": {"input_tokens": 90, "output_tokens": 10}}
        else:
            calls = [
                {
                    "type": "function",
                    "id": c["id"],
                    "function": {"name": c["name"], "arguments": json.dumps(c["args"])},
                }
                for c in reply.tool_calls
            ]
            message = {"role": "assistant", "content": text, "tool_calls": calls or None}
            body = {
                "choices": [
                    {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
                ]
            }
            body |= {"usage": {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100}}
        return {"response": body | {"id": reply.id, "model": request["model"]}}

    return exchange
