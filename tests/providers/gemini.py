"""Gemini's generateContent."""

import base64
import re

from langchain_google_genai import ChatGoogleGenerativeAI
from pydantic.alias_generators import to_camel

from tests.providers.rules import malformed, unmatched, unsupported, version
from tests.providers.wire import BREAK, Provider, as_object, merge, new_id, sign, sse, text_events

_REFUSED = """SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY IMAGE_RECITATION
    IMAGE_PROHIBITED_CONTENT ESCALATION PUP_LIMITED_DISABLED MODEL_ARMOR"""
_MALFORMED = "MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE UNEXPECTED_TOOL_CALL"
_FAILED = "OTHER IMAGE_OTHER NO_IMAGE TOO_MANY_TOOL_CALLS MISSING_THOUGHT_SIGNATURE"


class Gemini(Provider):
    route = ":(generateContent|streamGenerateContent)$"
    sends_retry_after = False
    bad_endings = {
        "MAX_TOKENS": "cut_off",
        "CONTINUATION": "cut_off",
        **dict.fromkeys(_REFUSED.split(), "refused"),
        **dict.fromkeys(_MALFORMED.split(), "malformed"),
        **dict.fromkeys(_FAILED.split(), "failed"),
    }
    errors = {
        "invalid": (400, "INVALID_ARGUMENT", ""),
        "rate_limit": (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota. Please retry in 1s."),
        "overloaded": (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
        "server_error": (500, "INTERNAL", "An internal error has occurred."),
        "no_credit": (429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted."),
        "bad_key": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
        "no_such_model": (404, "NOT_FOUND", "The model is not found for API version v1beta."),
        "too_long": (
            400,
            "INVALID_ARGUMENT",
            "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        ),
    }

    @staticmethod
    def connect(url, **options):
        defaults = {"model": "gemini-3.5-flash", "max_retries": 1}  # it counts attempts
        return ChatGoogleGenerativeAI(base_url=url, api_key="none", vertexai=False, **defaults | options)

    @property
    def model(self):
        return re.search("/models/(.+):", self.path)[1]

    @property
    def streamed(self):
        return ":stream" in self.path

    @property
    def release(self):
        return version("gemini-", self.model) or (3, 0)

    @property
    def before_3(self):
        return self.release < (3, 0)

    def whole(self, reply):
        text = [{"text": reply.text}] if reply.text else []
        return self._response(reply, [*_thoughts(reply), *text, *self._calls(reply)], reply.ending or "STOP")

    def events(self, reply):
        if reply.thinking:
            yield self._response(reply, _thoughts(reply))
        yield BREAK
        yield from text_events(reply.text, lambda text: self._response(reply, [{"text": text}]))
        for call in self._calls(reply):
            yield from (self._response(reply, [call]), BREAK)
        yield self._response(reply, [] if reply.ending else [{"text": ""}], reply.ending or "STOP")

    def error(self, status, code, message):
        return {"error": {"code": status, "message": message, "status": code}}

    def error_event(self):
        return sse(self.error(*self.errors["overloaded"]))

    def faults(self):
        config = self.body.get("generationConfig", {})
        functions = [f for tool in self.body.get("tools", ()) for f in tool.get("functionDeclarations", ())]
        yield from malformed("tool name", (f["name"] for f in functions), r"[a-zA-Z_][\w.:-]{0,127}")
        if functions and self.before_3 and config.get("responseMimeType") == "application/json":
            yield "JSON output cannot be combined with tools"
        yield from self._thinking_faults(
            {to_camel(k): v for k, v in config.get("thinkingConfig", {}).items()}
        )
        yield from self._history_faults(self.body["contents"])

    def _thinking_faults(self, thinking):
        level, budget = thinking.get("thinkingLevel"), thinking.get("thinkingBudget")
        levels = [] if self.before_3 else ["LOW", "MEDIUM", "HIGH"] + ["MINIMAL"] * ("flash" in self.model)
        yield from unsupported(
            "thinking level",
            level and level.upper(),
            levels + ["XHIGH"] * (self.release >= (4, 0)),
            self.model,
        )
        if level and budget is not None:
            yield "both a thinking level and a thinking budget"
        if budget == 0 and "-pro" in self.model:
            yield f"{self.model} cannot stop thinking"

    def _history_faults(self, turns):
        yield from unmatched(
            [_names(kind, turn) for kind in ("functionCall", "functionResponse")] for turn in turns
        )
        if not all(turn.get("parts") for turn in turns):
            yield "empty content"
        if turns[-1]["role"] == "model" and self.release >= (3, 6):
            yield "the conversation must end with a user message"
        asked = [
            i
            for i, turn in enumerate(turns)
            if turn["role"] == "user" and not _names("functionResponse", turn)
        ]
        for index, turn in enumerate(turns):
            if calls := [part for part in turn.get("parts", ()) if "functionCall" in part]:
                if index == 0 or turns[index - 1]["role"] == "model":
                    yield "a call must follow a user's turn or a result"
                # Signatures are checked only since the user last spoke.
                if index > max(asked, default=-1) and not self.before_3 and not _signed(calls[0]):
                    yield "a thought signature is missing or changed"

    def _calls(self, reply):
        parts = [{"functionCall": {"name": name, "args": as_object(args)}} for name, args in reply.calls]
        if not self.before_3:
            for part in parts:
                part["functionCall"]["id"] = new_id(length=8)
        if parts and (reply.thinking or not self.before_3):  # of parallel calls, only the first is signed
            parts[0]["thoughtSignature"] = sign("gemini")
        return parts

    def _response(self, reply, parts, ending=None):
        sent, received = reply.usage if ending else (reply.usage[0], 0)
        candidate = {"index": 0}
        if parts:
            candidate["content"] = {"role": "model", "parts": parts}
        if ending:
            candidate["finishReason"] = ending
        usage = {
            "promptTokenCount": sent,
            "candidatesTokenCount": received,
            "totalTokenCount": sent + received,
        }
        body = {"candidates": [candidate], "modelVersion": reply.model or self.model, "usageMetadata": usage}
        return merge(body, reply.extra)


def _names(kind, turn):
    return [part[kind]["name"] for part in turn.get("parts", ()) if kind in part]


def _signed(part):
    signature, waiver = part.get("thoughtSignature", ""), "skip_thought_signature_validator"
    decode = base64.urlsafe_b64decode  # the SDK sends back in this alphabet what came in the standard one
    return signature == waiver or decode(signature) in (waiver.encode(), decode(sign("gemini")))


def _thoughts(reply):
    return [{"text": reply.thinking, "thought": True}] if reply.thinking else []
