"""A project's own Dagster instance, which `pricing run` and `pricing ui` share."""

import atexit
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import dagster as dg
import psutil
import yaml
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster._core.storage.event_log.sqlite.sqlite_event_log import (
    INDEX_SHARD_NAME,
    SqliteEventLogStorage,
)
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS
from sqlalchemy import Engine, create_engine

from pricing_dagster.core.errors import require_extra
from pricing_dagster.project.deployment import Deployment, load_deployment
from pricing_dagster.store.files import replacing, write_file
from pricing_dagster.store.postgres import one_at_a_time

PROCESS_TAG = "pricing/process"
DEFINITIONS = "pricing_dagster.definitions"  # the module that `pricing ui` loads, and so its code location's name


def process_tag(pid: int | None = None) -> str:
    """Process numbers are reused, so the time it started is part of its name."""
    process = psutil.Process(pid or os.getpid())
    return f"{socket.gethostname()} {process.pid} {process.create_time():.0f}"


def _config(deployment: Deployment) -> bytes:
    config: dict[str, Any] = {
        "telemetry": {"enabled": False},
        "nux": {"enabled": False},
        "concurrency": {"runs": {"max_concurrent_runs": deployment.concurrent_runs if deployment.has_workers else 2}},
    }
    if deployment.dagster_url_env:
        config["storage"] = {"postgres": {"postgres_url": {"env": deployment.dagster_url_env}}}
    if deployment.has_workers:  # a worker would write a step's console output to this machine's path, on its own disk
        config["compute_logs"] = {
            "module": "dagster._core.storage.noop_compute_log_manager",
            "class": "NoOpComputeLogManager",
        }
    return yaml.safe_dump(config).encode()


def _fit_for_a_url(home: Path) -> Path:
    """Dagster puts this path in a database's URL as it is, so one with a ? or a % is reached through a link."""
    if not set(str(home)) & set("?%"):
        return home
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "dagster").symlink_to(home)
    return folder / "dagster"


@contextmanager
def kept_connections(instance: dg.DagsterInstance) -> Iterator[None]:
    """For each query of its SQLite event log, Dagster would open a connection and compile the SQL again."""
    log = instance.event_log_storage
    if not isinstance(log, SqliteEventLogStorage):
        yield
        return
    connect_once = log.run_connection

    @cache
    def engine(shard: str) -> Engine:
        with connect_once(shard):  # which makes its tables
            made = create_engine(
                log.conn_string_for_shard(shard), connect_args={"timeout": SQLITE_BUSY_TIMEOUT_SECONDS}
            )
        stack.callback(made.dispose)
        return made

    quicker = {
        "run_connection": lambda run_id=None: engine(run_id).begin(),
        "index_connection": lambda: engine(INDEX_SHARD_NAME).begin(),
        "has_table": cache(log.has_table),
    }
    with ExitStack() as stack:
        vars(log).update(quicker)
        for name in quicker:
            stack.callback(vars(log).pop, name, None)
        yield


def _opened(home: Path) -> dg.DagsterInstance:
    instance = dg.DagsterInstance.from_config(str(_fit_for_a_url(home)))
    instance.get_runs_count()  # Dagster makes its tables on first use
    return instance


def open_instance(folder: Path) -> dg.DagsterInstance:
    deployment = load_deployment(folder)
    if url := deployment.url("dagster_url_env"):
        require_extra("dagster_postgres", "dagster_url_env")
        write_file((home := folder / "store" / "dagster-postgres") / "dagster.yaml", _config(deployment))
        with one_at_a_time(url, "Dagster"):
            instance = _opened(home)
    else:
        if not (home := folder / "store" / "dagster").exists():
            # Made aside and then moved: a database whose creation was interrupted cannot be opened.
            with replacing(home) as draft:
                write_file(draft / "dagster.yaml", _config(deployment))
                _opened(draft).dispose()
        instance = _opened(home)
    _fail_abandoned(instance)
    return instance


def file_runs_under(instance: dg.DagsterInstance, job: str) -> None:
    """The UI lists a run with its job, and can execute it again, only if the run names where the job is loaded."""
    repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(DEFINITIONS), "__repository__")
    origin = RemoteJobOrigin(repository, job)
    vars(instance)["create_run_for_job"] = partial(instance.create_run_for_job, remote_job_origin=origin)


def is_from_a_command(run: dg.DagsterRun) -> bool:
    """Whether `pricing run` or Python began it. A copy that the UI launches has the same tags, and another origin."""
    origin = run.remote_job_origin
    location = origin.repository_origin.code_location_origin if origin else None
    return PROCESS_TAG in run.tags and isinstance(location, RegisteredCodeLocationOrigin | None)


def _fail_abandoned(instance: dg.DagsterInstance) -> None:
    """A killed `pricing run` would otherwise show as running for ever, and hold a place in the queue."""
    unfinished = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.NOT_STARTED])
    for run in filter(is_from_a_command, instance.get_runs(unfinished)):
        tag = run.tags[PROCESS_TAG]
        host, pid, _ = tag.split()
        if host == socket.gethostname() and not (psutil.pid_exists(int(pid)) and process_tag(int(pid)) == tag):
            instance.report_run_failed(run, "Its process ended before it finished.")
