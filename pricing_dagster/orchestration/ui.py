"""Dagster's webserver and daemon for one project, with its packs served beside the UI."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
import uvicorn
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import ModuleTarget
from dagster_webserver.app import create_app_from_workspace_process_context
from sqlalchemy.exc import SQLAlchemyError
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
_ENDED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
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
        with suppress(subprocess.TimeoutExpired):
            daemon.wait(_STOP_SECONDS)
        daemon.kill()


def _reload_after_runs(workspace: WorkspaceProcessContext, stop: threading.Event) -> None:
    """The quarters offered, the headlines and the marks on stale assets are in the definitions. A run changes them."""

    def count(statuses: list[dg.DagsterRunStatus]) -> int:
        return workspace.instance.get_runs_count(dg.RunsFilter(statuses=statuses))

    seen = count(_ENDED)
    while not stop.wait(_WATCH_SECONDS):
        with suppress(SQLAlchemyError, dg.DagsterError):  # a database that is down is asked again
            ended = count(_ENDED)
            if ended != seen and not count(_UNDER_WAY):
                workspace.reload_code_location(DEFINITIONS)
                seen = ended


def serve(folder: Path, port: int) -> None:
    """Until it is interrupted."""
    with open_instance(folder) as instance:
        home = instance.root_directory
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemon is stopped too
        os.environ |= {"DAGSTER_HOME": home, "PRICING_PROJECT": str(folder)}
        target = ModuleTarget(DEFINITIONS, attribute=None, working_directory=home, location_name=None)
        with _daemon(home), WorkspaceProcessContext(instance, target, code_server_log_level="error") as workspace:
            app = create_app_from_workspace_process_context(workspace)
            app.routes[:0] = [Route("/", lambda _: HTMLResponse(_FIRST_PAGE)), _pack_route(folder)]
            stop = threading.Event()
            threading.Thread(target=_reload_after_runs, args=(workspace, stop), daemon=True).start()
            try:
                uvicorn.run(app, host=HOST, port=port, log_level="warning", timeout_graceful_shutdown=_WATCH_SECONDS)
            finally:
                stop.set()
