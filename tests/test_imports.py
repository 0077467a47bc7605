"""What is slow to import loads only when it is needed. benchmarks/startup.py has the times."""

import subprocess
import sys

import pytest

POSTGRES = {"psycopg", "psycopg_pool", "langgraph.checkpoint.postgres", "langgraph.store.postgres"}
SQLITE_STORE = {"langgraph.store.sqlite", "sqlite_vec", "aiosqlite", "numpy"}
OTHERS = {
    "anthropic",
    "bs4",
    "fastapi",
    "genai_prices",
    "jinja2",
    "jsonschema",
    "langchain",
    "mcp",
    "openai",
    "pydantic_monty",
    "referencing",
    "yaml",
}
PROGRAM = """
import sys
from langchain_core.language_models import GenericFakeChatModel
from planloom import react

class Chat(GenericFakeChatModel):
    def bind_tools(self, tools, **settings):
        return self

def fetch(page: int) -> str:
    "Fetch a page."

react(Chat(messages=iter([])), [fetch], db={db!r})
print(*sys.modules)
"""


@pytest.mark.parametrize(
    ("url", "needed"),
    [(None, set()), ("postgresql:///not-opened", POSTGRES)],
    ids=["no database", "Postgres"],
)
def test_building_an_agent_loads_only_the_slow_modules_that_it_needs(url, needed):
    loaded = subprocess.check_output([sys.executable, "-c", PROGRAM.format(db=url)], text=True).split()

    assert (POSTGRES | SQLITE_STORE | OTHERS) & set(loaded) == needed
