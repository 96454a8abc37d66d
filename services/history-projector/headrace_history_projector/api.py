"""The HTTP API. Ids travel in the query, because no path survives `/` and `..` in every client."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse

from headrace.errors import RunNotFoundError
from headrace.views import DOMAIN_HEADER, HistoryPage, RunDescription, RunPage, View
from headrace_history_projector.access import Access
from headrace_history_projector.index.errors import IndexUnavailable
from headrace_history_projector.index.reader import IndexReader
from headrace_history_projector.progress import Progress
from headrace_schemas.common import RunStatus

T = TypeVar("T")

_PROBES = ("/healthz", "/readyz")
# Fewer than the database connections, so that questions cannot keep the writer waiting.
_QUERIES_AT_ONCE = 8
_CATCH_UP_SECONDS = 5
_SECONDS_BETWEEN_LOOKS = 0.05

Limit = Annotated[int, Query(ge=1, le=1000)]
After = Annotated[int | None, Query(ge=0, lt=2**63, description="`next` of the page before")]


def build_api(index: IndexReader, progress: Progress, domain: str, access: Access) -> FastAPI:
    # The pages that render the OpenAPI document would load scripts from another host.
    api = FastAPI(title="Headrace", version="1", docs_url=None, redoc_url=None)
    api.include_router(_runs(index, progress), prefix="/api/v1")

    @api.get("/healthz")
    async def healthz() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @api.get("/readyz")
    async def readyz() -> dict[str, str]:
        """The index answers, and holds all that history held when this projector started."""
        if not progress.index_reachable:
            raise _unavailable()
        if not progress.caught_up:
            raise _catching_up()
        return {"status": "ok"}

    @api.exception_handler(RunNotFoundError)
    async def not_found(_: Request, error: RunNotFoundError) -> Response:
        return _respond(_problem(404, error.error.type, error.error.message))

    @api.exception_handler(IndexUnavailable)
    async def unavailable(_: Request, error: IndexUnavailable) -> Response:
        return _respond(_unavailable())

    @api.exception_handler(RequestValidationError)
    async def bad_request(_: Request, error: RequestValidationError) -> Response:
        message = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        return _respond(_problem(422, "BadRequest", message))

    @api.exception_handler(Exception)
    async def internal_error(_: Request, error: Exception) -> Response:
        response = _respond(_problem(500, type(error).__name__, "See the projector's log."))
        response.headers[DOMAIN_HEADER] = domain  # This handler runs outside the middleware.
        return response

    api.add_middleware(TrustedHostMiddleware, allowed_hosts=access.host_names)

    @api.middleware("http")
    async def admit_and_name_domain(
        request: Request, call: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        # Not `request.url`, which the Host header has a part in.
        is_probe = request.scope["path"] in _PROBES
        if is_probe or access.admits(request.headers.get("Authorization", "")):
            response = await call(request)
        else:
            message = "Send the projector's HEADRACE_API_TOKEN as `Authorization: Bearer TOKEN`."
            response = _respond(_problem(401, "Unauthorized", message))
            response.headers["WWW-Authenticate"] = "Bearer"
        response.headers[DOMAIN_HEADER] = domain
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    return api


def _runs(index: IndexReader, progress: Progress) -> APIRouter:
    async def require_checked_index() -> None:
        if not progress.index_checked:
            raise _problem(
                503, "Starting", "The projector has not reached Kafka and its index yet."
            )

    queries = ThreadPoolExecutor(_QUERIES_AT_ONCE, "query")

    async def ask(query: Callable[[], T]) -> T:
        return await asyncio.wrap_future(queries.submit(query))

    async def look_up(query: Callable[[], View]) -> Response:
        """Denies a run only if history lacks it: any partition's writer may be behind, or dead."""
        with suppress(RunNotFoundError):
            return await ask(lambda: _json(query()))
        if not progress.caught_up:
            raise _catching_up()
        ends = await asyncio.to_thread(progress.history_ends)
        if ends is None:
            message = "The index has no such run, and Kafka does not say whether history has."
            raise _problem(503, "KafkaUnavailable", message)
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while not (current := await ask(lambda: index.reaches(ends))):
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        try:
            return await ask(lambda: _json(query()))
        except RunNotFoundError:
            if current:
                raise
            raise _catching_up() from None

    router = APIRouter(dependencies=[Depends(require_checked_index)])

    @router.get("/runs", response_model=RunPage)
    async def list_runs(
        status: RunStatus | None = None,
        workflow: str | None = None,
        tag: str | None = None,
        prefix: str | None = None,
        after: After = None,
        limit: Limit = 100,
    ) -> Response:
        """The runs that match every filter, newest first."""
        query = partial(index.runs, status=status, workflow=workflow, tag=tag, prefix=prefix)
        return await ask(lambda: _json(query(after=after, limit=limit)))

    @router.get("/run", response_model=RunDescription)
    async def describe(workflow_id: str, run_id: str | None = None) -> Response:
        """Without `run_id`: the open run, else the latest, else the latest rejected start."""
        return await look_up(lambda: index.describe(workflow_id, run_id))

    @router.get("/run/history", response_model=HistoryPage)
    async def history(
        workflow_id: str, run_id: str | None = None, after: After = None, limit: Limit = 100
    ) -> Response:
        """A run's events, oldest first. Large payloads make a page shorter than `limit`."""
        return await look_up(
            lambda: index.history(workflow_id, run_id, after=after or 0, limit=limit)
        )

    return router


def _json(view: View) -> Response:
    return Response(view.to_json(), media_type="application/json")


def _problem(code: int, type: str, message: str) -> HTTPException:
    return HTTPException(code, {"type": type, "message": message})


def _catching_up() -> HTTPException:
    return _problem(503, "CatchingUp", "The index is still catching up with history. Ask again.")


def _unavailable() -> HTTPException:
    return _problem(503, "IndexUnavailable", "The index's database does not answer. Ask again.")


def _respond(problem: HTTPException) -> Response:
    return JSONResponse({"detail": problem.detail}, problem.status_code)
