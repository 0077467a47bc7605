"""A browser agent that books a table once a person approves: `python -m examples.browser_agent`.

It needs Chromium, and `npm install -g @playwright/mcp@0.0.86`. PLANLOOM_MODEL chooses the model, or else a
scripted stand-in plays it.
"""

import asyncio
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from langchain_core.language_models import BaseChatModel
from pydantic import Field

from examples.booking_site import serve
from planloom import Agent, Inbox, react, tool
from planloom.kits import mcp_tools
from planloom.testing import ScriptedModel, Sent, call

TASK = "Book a table for 4 in the name of Ann. The form is at /."
SitePath = Annotated[str, Field(pattern="^/")]  # so that no address leads off the site, or to a script


@contextmanager
def build(model: str | BaseChatModel, site: str, folder: Path) -> Iterator[Agent]:
    """The model gets none of the server's own tools: a click, a key or a script could each submit."""
    with mcp_tools({"mcpServers": {"web": playwright(folder)}}) as tools:
        browser = {each.name.removeprefix("web_browser_"): each for each in tools}
        tab = asyncio.Lock()  # there is one, and calls may come together

        @tool(effect="read", untrusted=True)
        async def read_page(path: SitePath) -> object:
            """Open a page of the site, and read it."""
            async with tab:
                await browser["navigate"](url=site + path)
                return await browser["snapshot"]()

        # It starts from the address, since the browser that read the page may be gone by the approval.
        @tool(approval=True, untrusted=True)
        async def submit_form(path: SitePath, fields: dict[str, str], button: str) -> object:
            """Open a page, fill in its text boxes by their labels, and press the button with this label."""
            async with tab:
                await browser["navigate"](url=site + path)
                for label, text in fields.items():
                    await browser["type"](target=labelled("textbox", label), text=text)
                await browser["click"](target=labelled("button", button))
                try:
                    return await browser["snapshot"]()
                except Exception as error:  # told of a failure, the model would submit it again
                    return f"The button was pressed, but the next page could not be read: {error}"

        yield react(model, [read_page, submit_form], db=f"sqlite:///{folder}/agent.db")


def labelled(role: str, label: str) -> str:
    return f"role={role}[name={json.dumps(label, ensure_ascii=False)}]"


def playwright(folder: Path) -> dict[str, object]:
    if not (shutil.which("playwright-mcp") and (chromium := shutil.which("chromium"))):
        raise SystemExit("Put chromium on PATH, and run: npm install -g @playwright/mcp@0.0.86")
    launch = {
        "executablePath": chromium,
        "chromiumSandbox": os.geteuid() != 0,  # Chromium has none for root
        # No host but ours resolves, which also stops the browser's telemetry and updates.
        "args": ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
    }
    config = {"browser": {"browserName": "chromium", "launchOptions": launch}}
    (folder / "playwright.json").write_text(json.dumps(config))
    args = ["--config", "playwright.json", "--headless", "--isolated", "--no-webmcp"]
    return {"command": "playwright-mcp", "args": args, "cwd": str(folder)}


def stand_in(sent: Sent) -> object:
    """Plays the model: reads the form, and submits it."""
    submit = call("submit_form", path="/", fields={"Name": "Ann", "Guests": "4"}, button="Book")
    steps = [call("read_page", path="/"), submit, "I have sent the form."]
    return steps[sum(message.type == "tool" for message in sent.messages)]


if __name__ == "__main__":
    model = os.environ.get("PLANLOOM_MODEL") or ScriptedModel(stand_in)
    with (
        tempfile.TemporaryDirectory() as folder,
        serve() as (site, bookings),
        build(model, site, Path(folder)) as agent,
    ):
        run = agent.run(TASK)
        while run.pending:
            request = run.pending[0]
            print(f"Approving {request.name}({request.args}). Bookings so far: {bookings}")
            Inbox(f"sqlite:///{folder}/agent.db").approve(request.id, by="demo")  # a person's part
            run = agent.resume(run.thread_id)
        print(f"{run.status}: {run.answer} Bookings: {bookings}")
