"""One page that says whether all is well."""

from fastapi import APIRouter, Request, Response

from planloom.runtime.approvals import inbox
from planloom.web.health import Health, health
from planloom.web.rendering import render
from planloom.web.signin import Client, Person

pages, api = APIRouter(), APIRouter()


@pages.get("/overview")
def overview_page(request: Request, person: Person) -> Response:
    return render(request, "overview.html", health=overview(request, person))


@api.get("/overview")
def overview(request: Request, client: Client) -> Health:
    inbox.expire(request.app.state.db, client.view)
    return health(request.app.state.db, client.view)
