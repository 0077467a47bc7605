"""The work that every contender does: a model that answers at once, and a tool that returns 2 KB."""

import json
import random
import string
import uuid
from dataclasses import dataclass

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

_dice = random.Random(24)
_WORDS = ["".join(_dice.choices(string.ascii_lowercase, k=_dice.randint(2, 9))) for _ in range(5000)]
PAGES = [" ".join(_dice.choices(_WORDS, k=400))[:2048] for _ in range(1009)]
USAGE = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
STREAMED_ANSWER = [f"{word} " for word in _WORDS[:30]]


def fetch(page: int) -> str:
    """Fetch a page."""
    return f"{page:06} {PAGES[page % len(PAGES)][7:]}"


def pay() -> str:
    """Pay the bill."""
    return "paid"


@dataclass(frozen=True)
class Script:
    """`steps` model calls: each but the last asks for the next page, or for `width` pages."""

    steps: int
    width: int = 1
    then_pay: bool = False

    def calls_after(self, last_result):
        page = int(last_result[:6]) + 1 if last_result[:6].isdigit() else 0
        if last_result != "paid" and page < (self.steps - 1) * self.width:
            return [("fetch", {"page": page + n}) for n in range(self.width)]
        return [("pay", {})] if self.then_pay and last_result != "paid" else []


class InstantModel(BaseChatModel):
    script: Script

    @property
    def _llm_type(self):
        return "instant"

    def bind_tools(self, tools, **settings):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **settings):
        wanted = self.script.calls_after(messages[-1].text) if tools else []
        calls = [{"name": name, "args": args, "id": f"call_{uuid.uuid4().hex[:24]}"} for name, args in wanted]
        reply = AIMessage("" if calls else "Done.", tool_calls=calls, usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **settings):
        return self._generate(messages, **settings)


class StreamingModel(InstantModel):
    """Asked to stream, it sends a call in two chunks, and its answer in 30."""

    def _stream(self, messages, stop=None, run_manager=None, **settings):
        calls = self._generate(messages, **settings).generations[0].message.tool_calls
        for index, call in enumerate(calls):
            for part in ({"name": call["name"], "id": call["id"]}, {"args": json.dumps(call["args"])}):
                yield _chunk(tool_call_chunks=[{"index": index, **part}])
        yield from map(_chunk, () if calls else STREAMED_ANSWER)
        yield _chunk(usage_metadata=USAGE, chunk_position="last")

    async def _astream(self, messages, stop=None, run_manager=None, **settings):
        for chunk in self._stream(messages, **settings):
            yield chunk


def _chunk(text="", **fields):
    return ChatGenerationChunk(message=AIMessageChunk(text, **fields))
