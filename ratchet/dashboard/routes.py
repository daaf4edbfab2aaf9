"""What a page asks of the server besides other pages. Each request must bring the page's token."""

from secrets import compare_digest

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from ratchet.api.workspace import Workspace
from ratchet.dashboard import actions
from ratchet.dashboard.action import Done
from ratchet.dashboard.views.step import step_text
from ratchet.dashboard.visit import Site
from ratchet.errors import RatchetError

_RESTARTED = Done("Not saved: the dashboard has been restarted. Try again.", tone="bad")


def of(site: Site) -> list[Route]:
    def is_ours(token: str) -> bool:
        return compare_digest(token.encode(), site.token.encode())

    async def act(request: Request) -> Response:
        if not is_ours(request.headers.get("Ratchet-Token", "")):
            return JSONResponse(actions.reply(_RESTARTED), 403)
        return JSONResponse(await run_in_threadpool(actions.perform, site, await request.body()))

    def download(request: Request) -> Response:
        asked = request.query_params
        if not is_ours(asked.get("token", "")):
            return PlainTextResponse("Open this from the step's page.", 403)
        try:
            episode = Workspace(site.root, site.memo).store.episode(asked.get("id", ""))
            text = step_text(episode, int(asked.get("step", "")))
        except (RatchetError, ValueError) as error:
            return PlainTextResponse(str(error), 404)
        return PlainTextResponse(text, headers={"Content-Disposition": "attachment"})

    return [Route("/act", act, methods=["POST"]), Route("/step.txt", download)]
