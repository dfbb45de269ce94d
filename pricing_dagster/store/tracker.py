"""Logging a review to MLflow from a process of its own, so that the review does not wait for it.

MLflow takes seconds to import and to make its database, and keeps its state in globals that a notebook may be using.
"""

import base64
import json
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from pricing_dagster.store.tracking import Tracking

PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class NestedRun:
    name: str
    tags: Mapping[str, str]
    params: Mapping[str, str]
    metrics: Mapping[str, float]


@dataclass(frozen=True)
class Logged:
    """What one table adds to the review's MLflow run."""

    params: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)
    nested: Sequence[NestedRun] = ()


class Tracker:
    """One MLflow run for each Dagster run, begun by the first step with something to log.

    Requests and replies are lines of JSON. After the first failure nothing more is sent, and `warn` is told once.
    """

    def __init__(self, tracking: Tracking, dagster_run_id: str, quarter: str, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._problem: str | None = None
        self._run: Future[str | None] | None = None
        self._run_tags = {"dagster_run_id": dagster_run_id, "quarter": quarter}
        self._in_turn = ThreadPoolExecutor(1)
        # In a session of its own, Ctrl-C does not reach it. It ends when its input does.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pricing_dagster.store.tracker_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._send("connect", **vars(tracking) | {"folder": str(tracking.folder)})

    def _send(self, action: str, **arguments: object) -> Future[str | None]:
        return self._in_turn.submit(self._exchange, json.dumps([action, arguments]).encode())

    def _exchange(self, request: bytes) -> str | None:
        assert self._process.stdin and self._process.stdout
        if self._problem:
            return None
        try:
            self._process.stdin.write(request + b"\n")
            self._process.stdin.flush()
            result, self._problem = json.loads(self._process.stdout.readline())
        except OSError, ValueError:
            self._problem = self._problem or "The process that writes to it stopped."
            return None
        return str(result) if result else None

    def _reply(self, request: Future[str | None]) -> str | None:
        try:
            return request.result(PATIENCE_SECONDS)
        except TimeoutError:
            self._problem = f"It did not answer in {PATIENCE_SECONDS} s."
            self._process.kill()
            return None

    def log(self, describe: Callable[[], Logged], tags: Mapping[str, str]) -> str | None:
        """Returns the MLflow run's id, or None if it could not be begun."""
        try:
            logged = describe()
        except Exception as error:  # MLflow is only a view, so nothing about it may stop a review
            self._warn(f"Warning: a table was not logged to MLflow ({type(error).__name__}).")
            return None
        self._run = self._run or self._send("begin", tags=self._run_tags)
        files = {path: base64.b64encode(content).decode() for path, content in logged.files.items()}
        self._send("log", **asdict(logged) | {"files": files, "tags": tags})
        return self._reply(self._run)

    def tag(self, run_id: str, key: str, value: str) -> None:
        self._send("tag", run_id=run_id, key=key, value=value)

    def close(self, *, failed: bool) -> None:
        """Wait until all is written."""
        try:
            self._reply(self._send("end", status="FAILED" if failed else "FINISHED"))
        finally:
            self._process.kill()  # it has nothing left to do, unless it is stuck or this was interrupted
            self._in_turn.shutdown()
            with suppress(OSError):
                self._process.communicate()
        if self._problem:
            self._warn(f"Warning: the review goes on without MLflow. {self._problem}")
