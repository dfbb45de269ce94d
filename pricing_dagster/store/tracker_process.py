"""The other end of `Tracker`: it reads requests from standard input, and does each through MLflow's client."""

import base64
import gc
import json
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pricing_dagster.core.errors import TrackingError
from pricing_dagster.store.postgres import one_at_a_time
from pricing_dagster.store.sqlite import quick_writes
from pricing_dagster.store.tracking import Tracking


class _Writer:
    """Each public method is a request."""

    def __init__(self, tracking: Tracking) -> None:
        self._tracking = tracking
        self._client: Any = None
        self._run: Any = None

    def connect(self, **_: object) -> None:
        self._client = self._tracking.client()

    def begin(self, tags: dict[str, str]) -> str:
        """Workers each have a tracker, and the first to come makes the run that they share."""
        experiment = self._client.get_experiment_by_name(self._tracking.experiment).experiment_id
        database = self._tracking.database
        with one_at_a_time(database, "MLflow") if database else nullcontext():
            begun = self._client.search_runs([experiment], f"tags.dagster_run_id = '{tags['dagster_run_id']}'")
            name = f"review of {tags['quarter']}"
            self._run = (begun[0] if begun else self._client.create_run(experiment, tags=tags, run_name=name)).info
        return str(self._run.run_id)

    def log(self, files: Mapping[str, str], nested: Sequence[dict[str, Any]], **values: Any) -> None:
        self._log_values(self._run.run_id, **values)
        for run in nested:
            tags = run["tags"] | {"mlflow.parentRunId": self._run.run_id}
            run_id = self._client.create_run(self._run.experiment_id, tags=tags, run_name=run["name"]).info.run_id
            self._log_values(run_id, run["params"], run["metrics"], {})
            self._client.set_terminated(run_id)
        if files:
            self._log_files(files)

    def tag(self, run_id: str, key: str, value: str) -> None:
        self._client.set_tag(run_id, key, value)

    def end(self, status: str) -> None:
        if self._run:
            self._client.set_terminated(self._run.run_id, status)
        self._run = None

    def _log_values(self, run_id: str, params: dict[str, str], metrics: dict[str, float], tags: dict[str, str]) -> None:
        from mlflow.entities import Metric, Param, RunTag

        milliseconds = int(time.time() * 1_000)
        self._client.log_batch(
            run_id,
            [Metric(name, value, milliseconds, 0) for name, value in metrics.items()],
            [Param(name, value) for name, value in params.items()],
            [RunTag(name, value) for name, value in tags.items()],
        )

    def _log_files(self, files: Mapping[str, str]) -> None:
        with TemporaryDirectory() as folder:
            for name, content in files.items():
                path = Path(folder, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(base64.b64decode(content))
            self._client.log_artifacts(self._run.run_id, folder)


def serve() -> None:
    replies = sys.stdout
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        for line in sys.stdin.buffer:
            action, arguments = json.loads(line)
            if action == "connect":
                tracking = Tracking(**arguments | {"folder": Path(arguments["folder"])})
                stack.enter_context(quick_writes(tracking.folder.parent))
                writer = _Writer(tracking)
                stack.callback(writer.end, "KILLED")  # if the review's process dies without a word
            try:
                with tracking.reporting():
                    reply = [getattr(writer, action)(**arguments), None]
            except TrackingError as error:
                reply = [None, str(error)]
            if action == "end":
                stack.close()
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    gc.disable()  # it lives for one review, and collecting during MLflow's imports would double their time
    serve()
