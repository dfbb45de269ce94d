"""Dagster's webserver and daemon for one project, with its packs served beside the UI."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import dagster as dg
import psutil
import uvicorn
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import ModuleTarget
from dagster_webserver.app import create_app_from_workspace_process_context
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from pricing_dagster.core.errors import PricingError
from pricing_dagster.orchestration.instance import DEFINITIONS, open_instance
from pricing_dagster.orchestration.notes import PACKS_PATH
from pricing_dagster.project.places import open_store
from pricing_dagster.reviews.review import Review
from pricing_dagster.store.approvals import find_review
from pricing_dagster.store.chain import read_chain

HOST = "127.0.0.1"
_WATCH_SECONDS = 2
_STOP_SECONDS = 30
_UNDER_WAY = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
_NO_SCRIPTS = {"Content-Security-Policy": "sandbox"}  # the pack has users' text, and shares the UI's address
# Nine stages side by side are too small to read, and only the browser's storage says which way the graph runs.
_FIRST_PAGE = """<!DOCTYPE html><script>
localStorage["asset-graph-direction"] ??= JSON.stringify("vertical");
location.replace("/asset-groups");
</script>"""


def _pack_route(folder: Path) -> Route:
    def pack(request: Request) -> Response:
        """One that is not in the folder, as when a worker made it, is written from the store."""
        try:
            store = open_store(folder)
            review = Review(folder, store, find_review(read_chain(store), request.path_params["review_id"]))
            path = review.pack if review.pack.exists() else review.write_pack()
            return HTMLResponse(path.read_bytes(), headers=_NO_SCRIPTS)
        except PricingError as error:
            return PlainTextResponse(str(error), 404)

    return Route(f"{PACKS_PATH}/{{review_id}}/pack.html", pack)


@contextmanager
def _daemon(home: str) -> Iterator[None]:
    arguments = f"-m dagster._daemon run --log-level warning --code-server-log-level error -m {DEFINITIONS}"
    daemon = subprocess.Popen([sys.executable, *arguments.split(), "-d", home], cwd=home)  # noqa: S603
    try:
        yield
    finally:
        daemon.send_signal(signal.SIGINT)
        for straggler in psutil.wait_procs([psutil.Process(daemon.pid)], _STOP_SECONDS)[1]:
            straggler.kill()


async def _reload_after_runs(workspace: WorkspaceProcessContext) -> None:
    """The quarters offered and the marks on stale assets are part of the definitions, and a run changes both."""

    def finished_runs() -> int | None:
        is_busy = workspace.instance.get_runs_count(dg.RunsFilter(statuses=_UNDER_WAY))
        return None if is_busy else workspace.instance.get_runs_count()

    seen = await asyncio.to_thread(finished_runs)
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        (finished,) = await asyncio.gather(asyncio.to_thread(finished_runs), return_exceptions=True)
        if isinstance(finished, int) and finished != seen:  # a database that is down is asked again
            seen = finished
            await asyncio.to_thread(workspace.reload_code_location, DEFINITIONS)


def serve(folder: Path, port: int) -> None:
    """Until it is interrupted."""
    with open_instance(folder) as instance:
        home = instance.root_directory
        os.environ |= {"DAGSTER_HOME": home, "PRICING_PROJECT": str(folder)}
        target = ModuleTarget(DEFINITIONS, attribute=None, working_directory=home, location_name=None)
        with _daemon(home), WorkspaceProcessContext(instance, target, code_server_log_level="error") as workspace:

            @asynccontextmanager
            async def watching(_: object) -> AsyncIterator[None]:
                watch = asyncio.create_task(_reload_after_runs(workspace))
                yield
                watch.cancel()

            app = create_app_from_workspace_process_context(workspace, lifespan=watching)
            app.routes[:0] = [Route("/", lambda _: HTMLResponse(_FIRST_PAGE)), _pack_route(folder)]
            uvicorn.run(app, host=HOST, port=port, log_level="warning", timeout_graceful_shutdown=_WATCH_SECONDS)
