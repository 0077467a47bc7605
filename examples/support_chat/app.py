"""The whole application: an agent, sign-in, a list of threads and an erase."""

import os
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.staticfiles import StaticFiles

from examples.support_chat.script import scripted
from planloom import Threads, ToolContext, ToolError, react, tool
from planloom.errors import ThreadAccessError
from planloom.web import agent_app

DB = os.environ.get("PLANLOOM_DB", "sqlite:///.planloom/support_chat.db")
# Made up, and with no passwords. Put your own sign-in and your own orders in their place.
ACCOUNTS = {
    "ada": {"user": "Ada Example", "tenant": "Example Coffee"},
    "ben": {"user": "Ben Example", "tenant": "Example Coffee"},
    "cy": {"user": "Cy Sample", "tenant": "Sample Cycles"},
}
ORDERS = {
    ("Example Coffee", "Ada Example"): {"order": "1042", "item": "espresso machine", "price": 249},
    ("Example Coffee", "Ben Example"): {"order": "1043", "item": "hand grinder", "price": 59},
    ("Sample Cycles", "Cy Sample"): {"order": "7710", "item": "bike lamp", "price": 35},
}


@tool(effect="read")
def last_order(ctx: ToolContext) -> dict:
    """The customer's latest order."""
    return ORDERS[ctx.tenant, ctx.user]


@tool(approval=True)
def refund(order: str, ctx: ToolContext) -> str:
    """Refund one of the customer's orders in full."""
    if order != (theirs := ORDERS[ctx.tenant, ctx.user])["order"]:
        raise ToolError(f"This customer has no order {order}.")
    return f"Refunded ${theirs['price']} for order {order}."


agent = react(
    os.environ.get("PLANLOOM_MODEL") or scripted,
    [last_order, refund],
    prompt="You answer a shop's customers. Be brief and kind, and write plain text.",
    name="support",
    db=DB,
    private_to="user",
)


def authenticate(request: Request) -> dict | None:
    return ACCOUNTS.get(request.cookies.get("account", ""))


def my_threads(request: Request) -> Threads:
    if not (account := authenticate(request)):
        raise HTTPException(401, "Sign in first.")
    return Threads(DB, **account)


chat = agent_app(agent, authenticate=authenticate)
app = FastAPI(openapi_url=None, lifespan=chat.router.lifespan_context)
app.add_exception_handler(ThreadAccessError, lambda request, error: Response(status_code=404))


@app.get("/session")
def session(request: Request):
    return {"me": authenticate(request), "accounts": ACCOUNTS}


@app.put("/session")
def sign_in(account: Annotated[str, Body(embed=True)], response: Response):
    response.set_cookie("account", account, httponly=True, samesite="strict")


@app.get("/threads")
def threads(mine: Annotated[Threads, Depends(my_threads)], before: str | None = None):
    return mine.list(limit=50, before=before)


@app.delete("/threads/{thread_id}")
def erase(thread_id: str, mine: Annotated[Threads, Depends(my_threads)]):
    mine.erase(thread_id)


app.mount("/agent", chat)
app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
