"""A project's own Dagster instance, which `pricing run` and `pricing ui` share."""

import os
import socket
from pathlib import Path

import dagster as dg
import psutil

from pricing_dagster.project.places import dagster_home
from pricing_dagster.storage.files import replacing

PROCESS_TAG = "pricing/process"
_CONFIG = "telemetry:\n  enabled: false\nnux:\n  enabled: false\nconcurrency:\n  runs:\n    max_concurrent_runs: 2\n"


def process_tag(pid: int | None = None) -> str:
    """Process numbers are reused, so the time it started is part of its name."""
    process = psutil.Process(pid or os.getpid())
    return f"{socket.gethostname()} {process.pid} {process.create_time():.0f}"


def open_instance(folder: Path) -> dg.DagsterInstance:
    home = dagster_home(folder)
    if not home.exists():
        # Made aside and then moved: a database whose creation was interrupted cannot be opened.
        with replacing(home) as draft:
            draft.mkdir()
            (draft / "dagster.yaml").write_text(_CONFIG)
            with dg.DagsterInstance.from_config(str(draft)) as instance:
                instance.get_runs_count()
    instance = dg.DagsterInstance.from_config(str(home))
    _fail_abandoned(instance)
    return instance


def _fail_abandoned(instance: dg.DagsterInstance) -> None:
    """A killed `pricing run` would otherwise show as running for ever, and hold a place in the queue."""
    for run in instance.get_runs(
        dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.NOT_STARTED])
    ):
        host, pid, _ = (tag := run.tags.get(PROCESS_TAG, "- 0 0")).split()
        if host == socket.gethostname() and not (psutil.pid_exists(int(pid)) and process_tag(int(pid)) == tag):
            instance.report_run_failed(run, "Its process ended before it finished.")
