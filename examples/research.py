"""Research: plan what to read, read it in parallel, and write a report whose citations are checked.

`python -m examples.research`. PLANLOOM_MODEL names a real model. The town and its papers are made up.
"""

import asyncio
import os
import re

from langchain_core.language_models import BaseChatModel
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, Field

from planloom import Agent, Budget, Verdict, current_run, from_graph, react, tool
from planloom.testing import ScriptedModel, Sent

TASK = "Should Exampleton keep its night bus?"
SOURCES = {
    "bus-survey": "The night bus carried 410 riders a week. Most of them work shifts.",
    "bus-accounts": "The night bus costs 900 crowns a week. Fares cover 60% of that.",
    "pool-hours": "The swimming pool opens at 7.",
}


@tool(effect="read", untrusted=True)
def fetch(source: str) -> str:
    """Fetch a source's text."""
    return SOURCES[source]


class Plan(BaseModel):
    sources: list[str] = Field(min_length=1, description="The ids of those that are worth reading.")


class Claim(BaseModel):
    text: str = Field(description="One sentence, with any figure written as in the quote.")
    source: str = Field(description="The source's id.")
    quote: str = Field(min_length=15, description="The words that support it, copied exactly.")


class Findings(BaseModel):
    claims: list[Claim]


def fault_in(claim: Claim, texts: dict[str, str]) -> str | None:
    if " ".join(claim.quote.split()) not in " ".join(texts.get(claim.source, "").split()):
        return f"{claim.quote!r} is not in {claim.source}."
    said, quoted = (set(re.findall(r"\d+(?:[.,]\d+)*", text)) for text in (claim.text, claim.quote))
    return f"The quote for {claim.text!r} lacks {sorted(said - quoted)}." if said - quoted else None


class State(MessagesState):
    texts: dict[str, str]  # what was really fetched, by id
    findings: list[Claim]


async def gather_evidence(state: State) -> dict[str, object]:
    run, texts = current_run(), dict[str, str]()
    plan = await run.acall_model(f"{run.task}\nChoose what to read: {', '.join(SOURCES)}", output=Plan)

    async def read(source: str) -> list[Claim]:
        if (page := await run.acall_tool("fetch", {"source": source})).status == "error":
            return []
        texts[source] = page.text
        asked = f"{run.task}\nNote what bears on this, in:\n[{source}] {page.text}"
        return (await run.acall_model(asked, output=Findings)).claims

    readings = await asyncio.gather(*map(read, dict.fromkeys(plan.sources)))
    return {"texts": texts, "findings": [c for claims in readings for c in claims if not fault_in(c, texts)]}


def build(model: str | BaseChatModel, db: str | None = None) -> Agent:
    def write(state: State) -> dict[str, object]:
        def cites_truly(task: str, report: Findings) -> Verdict:
            faults = [fault for claim in report.claims if (fault := fault_in(claim, state["texts"]))]
            return Verdict(bool(report.claims) and not faults, " ".join(faults) or "The report is empty.")

        run, findings = current_run(), Findings(claims=state["findings"]).model_dump_json()
        if not state["findings"]:
            return run.end(None, status="incomplete", reason="the sources say nothing on it")
        writer = react(model, name="writer", output=Findings, verify=cites_truly)  # faults go back to it
        report = run.call_agent(writer, f"{run.task}\nWrite a report from these findings alone:\n{findings}")
        if report.status != "completed" or not report.answer:
            return run.end(None, status="incomplete", reason="no draft's citations held")
        return run.end("\n".join(f'{c.text} [{c.source}: "{c.quote}"]' for c in report.answer.claims))

    graph = StateGraph(State).add_sequence([gather_evidence, write]).add_edge(START, "gather_evidence")
    return from_graph(graph, model=model, tools=[fetch], name="research", db=db, budget=Budget(steps=30))


def stand_in(sent: Sent) -> Plan | Findings | str:
    """Plays the model: notes each source's first sentence, and gets a figure wrong until it is told."""
    if findings := re.search(r"alone:\n(.*)", sent.text):
        return findings[1] if "lacks" in sent.text else findings[1].replace("410", "4100", 1)
    if page := re.search(r"^\[(.+)\] (.+?\.)", sent.text, re.MULTILINE):
        return Findings(claims=[Claim(text=page[2], source=page[1], quote=page[2])])
    return Plan(sources=re.findall(r"bus-\w+", sent.text))


if __name__ == "__main__":
    run = build(os.environ.get("PLANLOOM_MODEL") or ScriptedModel(stand_in)).run(TASK)
    print(f"{run.status}, in {run.usage.steps} model calls:\n{run.answer or run.reason}")
