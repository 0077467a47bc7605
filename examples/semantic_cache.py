"""A semantic cache, as middleware: a tenant's question is answered once, however it is worded.

`python -m examples.semantic_cache`. PLANLOOM_MODEL names a real model. The shop's terms are made up.
"""

import hashlib
import math
import os
import re
import tempfile
import time
import zlib
from collections.abc import Callable

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage

from planloom import Agent, Budget, create_agent, current_run
from planloom.testing import ScriptedModel, Sent

TERMS = "You answer for a shop. Goods may be returned within 30 days."
QUESTIONS = [
    ("acme", "Can I return a kettle after 20 days?"),
    ("acme", "After 20 days, may I return the kettle?"),
    ("acme", "Can I return a kettle after 40 days?"),
    ("globex", "Can I return a kettle after 20 days?"),
]
# Embeddings barely notice these, though each changes the answer. So they must match exactly, in order.
SPECIFICS = re.compile(
    r"(?:\S*[\d@][^\s?!]*|\b(?i:half|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|\w+teen|\w+ty|hundred|thousand|million)\b)(?: \w+)?"  # a figure or an address, and its unit
    r"|(?<=[\w,] )[A-Z]\w+|\[\w+\]"  # a name, or what redact() left in its place
    r"|(?i:n['\u2019]t\b|\b(?:no|not|cannot|never|without)\b)"  # a negation
)


def word_counts(text: str) -> list[float]:
    """Stands in for an embedding model. It matches the same words in any order, and knows no synonyms."""
    words = set(re.findall(r"\w+", text.lower())) - {"a", "the", "i", "can", "may", "please"}
    slots = [zlib.crc32(word.encode()) % 256 for word in words]
    return [slots.count(slot) for slot in range(256)]


def cosine(a: list[float], b: list[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True)) / (math.hypot(*a) * math.hypot(*b) or 1)


def is_plain_answer(reply: BaseMessage) -> bool:
    """Whole, and only text: a call must be made each time, not remembered."""
    facts = reply.response_metadata  # each provider has its own words for how a reply ended
    endings = {str(facts[key]).lower() for key in facts if key.lower().endswith(("reason", "status"))}
    kinds = {block["type"] for block in reply.content_blocks} - {"reasoning"}
    return kinds == {"text"} and endings <= {"none", "stop", "end_turn", "completed"}


class SemanticCache(AgentMiddleware):
    """List it last, so that it sees whatever other middleware adds to the prompt."""

    def __init__(self, embed: Callable[[str], list[float]], threshold: float = 0.95, seconds: float = 86_400):
        self.embed, self.threshold, self.seconds = embed, threshold, seconds

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse | AIMessage:
        tenant, store, question = current_run().tenant, request.runtime.store, request.messages[0].content
        # Only a thread's opening words: any later turn may rest on a tool's result, or on what one user said.
        is_opening = len(request.messages) == 1 and not request.response_format
        if tenant is None or store is None or not (is_opening and isinstance(question, str)):
            return handler(request)

        tools = [each if isinstance(each, dict) else each.name for each in request.tools]
        exact = (tenant, request.model.asdict(), request.system_prompt, tools, SPECIFICS.findall(question))
        namespace = ("answers", hashlib.sha256(repr(exact).encode()).hexdigest())
        vector = self.embed(question)
        entries = [e.value for e in store.search(namespace, limit=500) if e.value["expires"] > time.time()]
        best = max(entries, key=lambda entry: cosine(vector, entry["vector"]), default=None)
        if best and cosine(vector, best["vector"]) >= self.threshold:
            return AIMessage(best["answer"])

        response = handler(request)
        if is_plain_answer(reply := response.result[0]):
            entry = {"vector": vector, "answer": reply.text, "expires": time.time() + self.seconds}
            store.put(namespace, hashlib.sha256(question.encode()).hexdigest(), entry)
        return response


def build(model: str | BaseChatModel, db: str) -> Agent:
    cache = SemanticCache(word_counts)  # for a real model, as in OpenAIEmbeddings().embed_query
    return create_agent(model, system_prompt=TERMS, middleware=[cache], db=db, budget=Budget(steps=5))


def stand_in(sent: Sent) -> str:
    """Plays the model: holds the days in the question against those in the terms."""
    allowed, *asked = map(int, re.findall(r"(\d+) days", sent.text))
    return f"{'No' if max(asked, default=0) > allowed else 'Yes'}: you have {allowed} days."


if __name__ == "__main__":
    model = os.environ.get("PLANLOOM_MODEL") or ScriptedModel(stand_in)
    with tempfile.TemporaryDirectory() as folder:
        agent = build(model, f"sqlite:///{folder}/cache.db")
        for tenant, question in QUESTIONS:
            run = agent.run(question, tenant=tenant)
            print(f"{tenant}: {question} {run.answer} ({'model' if run.usage.steps else 'cache'})")
