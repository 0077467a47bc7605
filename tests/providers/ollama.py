"""Ollama's chat API."""

import json

from langchain_ollama import ChatOllama

from tests.providers.rules import unsupported
from tests.providers.wire import BREAK, Provider, as_object, merge, new_id, text_events


class Ollama(Provider):
    route = "/api/chat$"
    stream_type = "application/x-ndjson"
    sends_retry_after = False
    bad_endings = {"length": "cut_off"}
    errors = {
        "invalid": (400, None, ""),
        "rate_limit": (429, None, "too many requests"),
        "overloaded": (503, None, "server busy, please try again.  maximum pending requests exceeded"),
        "server_error": (500, None, "model runner has unexpectedly stopped"),
        "no_credit": (402, None, "payment required"),
        "bad_key": (401, None, "unauthorized"),
        "no_such_model": (404, None, "model not found"),
        "too_long": (400, None, "the input length exceeds the context length"),
    }

    @staticmethod
    def connect(url, **options):
        return ChatOllama(base_url=url, **{"model": "qwen3"} | options)

    @property
    def streamed(self):
        return self.body.get("stream", True)

    def whole(self, reply):
        return self._last(reply, content=reply.text, thinking=reply.thinking, tool_calls=_calls(reply))

    def events(self, reply):
        if reply.thinking:
            yield self._chunk(reply, thinking=reply.thinking)
        yield BREAK
        yield from text_events(reply.text, lambda text: self._chunk(reply, content=text))
        for call in _calls(reply):
            yield from (self._chunk(reply, tool_calls=[call]), BREAK)
        yield self._last(reply)

    def frame(self, event):
        return f"{json.dumps(event)}\n".encode()

    def error(self, status, code, message):
        return {"error": message}

    def error_event(self):
        return self.frame({"error": "an error was encountered while running the model"})

    def faults(self):
        """Ollama takes any history."""
        thinks = not self.model.startswith(("llama", "qwen2", "gemma3", "mistral"))
        values = [False] + [True, "low", "medium", "high", "max"] * thinks
        return unsupported("think value", self.body.get("think"), values, self.model)

    def _chunk(self, reply, **fields):
        message = {"role": "assistant", "content": ""} | {
            key: value for key, value in fields.items() if value
        }
        model = reply.model or self.model
        return {"model": model, "created_at": "2026-01-01T00:00:00Z", "message": message, "done": False}

    def _last(self, reply, **fields):
        sent, received = reply.usage
        end = {
            "done": True,
            "done_reason": reply.ending or "stop",
            "prompt_eval_count": sent,
            "eval_count": received,
        }
        return merge(self._chunk(reply, **fields) | end, reply.extra)


def _calls(reply):
    return [
        {
            "id": new_id("call_", 8),
            "function": {"index": index, "name": name, "arguments": as_object(arguments)},
        }
        for index, (name, arguments) in enumerate(reply.calls)
    ]
