"""The HTTP API. Ids travel in the query, because no path survives `/` and `..` in every client."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse

from headrace.errors import RunNotFoundError
from headrace.views import DOMAIN_HEADER, HistoryPage, RunDescription, RunPage, View
from headrace_history_projector.index.reader import IndexReader
from headrace_history_projector.projection import Progress
from headrace_schemas.common import RunStatus

Limit = Annotated[int, Query(ge=1, le=1000)]
After = Annotated[int | None, Query(ge=0, lt=2**63, description="`next` of the page before")]


def build_api(
    index: IndexReader, progress: Progress, domain: str, host_names: Sequence[str]
) -> FastAPI:
    # The pages that render the OpenAPI document would load scripts from another host.
    api = FastAPI(title="Headrace", version="1", docs_url=None, redoc_url=None)
    api.include_router(_runs(index, progress), prefix="/api/v1")

    @api.get("/healthz")
    async def healthz() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @api.get("/readyz")
    async def readyz() -> dict[str, str]:
        """The index holds all that history held when the projector took its partitions."""
        if not progress.caught_up:
            raise _catching_up()
        return {"status": "ok"}

    @api.exception_handler(RunNotFoundError)
    async def not_found(_: Request, error: RunNotFoundError) -> Response:
        missing = _problem(404, error.error.type, error.error.message)
        return _respond(missing if progress.caught_up else _catching_up())

    @api.exception_handler(RequestValidationError)
    async def bad_request(_: Request, error: RequestValidationError) -> Response:
        message = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        return _respond(_problem(422, "BadRequest", message))

    @api.exception_handler(Exception)
    async def internal_error(_: Request, error: Exception) -> Response:
        response = _respond(_problem(500, type(error).__name__, "See the projector's log."))
        response.headers[DOMAIN_HEADER] = domain  # This handler runs outside the middleware.
        return response

    # Without this, a web page could read the API by pointing its own name at loopback.
    api.add_middleware(TrustedHostMiddleware, allowed_hosts=host_names)

    @api.middleware("http")
    async def name_domain(
        request: Request, call: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = await call(request)
        response.headers[DOMAIN_HEADER] = domain
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    return api


def _runs(index: IndexReader, progress: Progress) -> APIRouter:
    async def require_checked_index() -> None:
        if not progress.index_checked:
            raise _problem(503, "Starting", "The projector has not reached Kafka yet.")

    router = APIRouter(dependencies=[Depends(require_checked_index)])

    @router.get("/runs", response_model=RunPage)
    def list_runs(
        status: RunStatus | None = None,
        workflow: str | None = None,
        tag: str | None = None,
        prefix: str | None = None,
        after: After = None,
        limit: Limit = 100,
    ) -> Response:
        """The runs that match every filter, newest first."""
        return _json(
            index.runs(
                status=status, workflow=workflow, tag=tag, prefix=prefix, after=after, limit=limit
            )
        )

    @router.get("/run", response_model=RunDescription)
    def describe(workflow_id: str, run_id: str | None = None) -> Response:
        """Without `run_id`: the open run, else the latest, else the latest rejected start."""
        return _json(index.describe(workflow_id, run_id))

    @router.get("/run/history", response_model=HistoryPage)
    def history(
        workflow_id: str, run_id: str | None = None, after: After = None, limit: Limit = 100
    ) -> Response:
        """A run's events, oldest first. Large payloads make a page shorter than `limit`."""
        return _json(index.history(workflow_id, run_id, after=after or 0, limit=limit))

    return router


def _json(view: View) -> Response:
    return Response(view.to_json(), media_type="application/json")


def _problem(code: int, type: str, message: str) -> HTTPException:
    return HTTPException(code, {"type": type, "message": message})


def _catching_up() -> HTTPException:
    return _problem(503, "CatchingUp", "The index is still catching up with history. Ask again.")


def _respond(problem: HTTPException) -> Response:
    return JSONResponse({"detail": problem.detail}, problem.status_code)
