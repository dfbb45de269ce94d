"""dagster-celery's executor, which waits for ever on a step whose worker has gone, with a watch for that."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import dagster as dg
from celery.exceptions import TaskRevokedError, TimeLimitExceeded, WorkerLostError
from dagster._core.execution.retries import RetryMode
from dagster_celery.core_execution_loop import core_celery_execution_loop
from dagster_celery.executor import CeleryExecutor, _submit_task
from dagster_celery.make_app import make_app
from dagster_shared.error import SerializableErrorInfo
from kombu.exceptions import ChannelError, OperationalError
from redis import RedisError

from pricing_dagster.core.errors import OutageError
from pricing_dagster.engine.fingerprint import choices_fingerprint, files_fingerprint
from pricing_dagster.orchestration.session import CHOICES_TAG, FILES_TAG, quarter_of
from pricing_dagster.orchestration.workers import broker_outage, celery_settings, queue_of, require_broker
from pricing_dagster.project.deployment import load_deployment
from pricing_dagster.project.folder import load_choices
from pricing_dagster.project.places import open_store

# Dagster builds the executor itself, so a caller that wants the events as they come leaves its function here.
LISTENER: ContextVar[Callable[[dg.DagsterEvent], None] | None] = ContextVar("listener", default=None)


class WatchfulExecutor(CeleryExecutor):
    def __init__(self, folder: Path) -> None:
        self.folder, self.deployment = folder, load_deployment(folder)
        super().__init__(RetryMode.ENABLED, **celery_settings(self.deployment))  # type: ignore[no-untyped-call]

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        self._await_a_worker(make_app(self.app_args()))  # type: ignore[no-untyped-call]
        choices = load_choices(self.folder)
        quarter = quarter_of(plan_context.dagster_run, open_store(self.folder))
        tags = {CHOICES_TAG: choices_fingerprint(choices), FILES_TAG: files_fingerprint(choices, quarter)}
        plan_context.instance.add_run_tags(plan_context.run_id, tags)
        try:
            for event in core_celery_execution_loop(plan_context, execution_plan, self._submit):
                if listener := LISTENER.get():
                    listener(event)
                yield event
        except RedisError, OperationalError:
            raise broker_outage(self.deployment) from None

    def workers(self, app: Any, **options: Any) -> Any:
        return app.control.inspect(pattern=f"{queue_of(self.deployment)}@*", **options)

    def _await_a_worker(self, app: Any) -> None:
        require_broker(app, self.deployment)
        deadline = time.monotonic() + self.deployment.patience_seconds
        while not self.workers(app, limit=1).ping():
            if time.monotonic() > deadline:
                raise OutageError(f"No worker for {self.deployment.store} answers. Start one with `pricing worker`.")

    def _submit(self, app: Any, context: Any, step: Any, queue: str, priority: int, known_state: Any) -> _Task:
        def gone(why: str) -> dg.DagsterEvent:
            error = SerializableErrorInfo(f"No worker finished {step.key}. {why}", [], OutageError.__name__)
            return self.log_failure_or_retry_event_after_error(context.for_step(step), error, known_state)

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Task name")  # dagster-celery declares its task anew for each step
            return _Task(self, _submit_task(app, context, step, queue, priority, known_state), gone)


class _Task:
    """Stands for Celery's result. If no worker has the task for too long, it ends as the step's retry or failure."""

    def __init__(self, executor: WatchfulExecutor, result: Any, gone: Callable[[str], dg.DagsterEvent]) -> None:
        self._executor, self._result, self._gone = executor, result, gone
        self._seen = self._asked = time.monotonic()
        self._is_cancelled = False

    def ready(self) -> bool:
        patience = self._executor.deployment.patience_seconds
        if self._is_cancelled or self._result.ready():
            return True
        if time.monotonic() - self._asked > patience / 4:
            self._asked = time.monotonic()
            self._seen = self._asked if self._is_in_hand() else self._seen
        return self._asked - self._seen > patience

    def _is_in_hand(self) -> bool:
        """A worker holds it, or it is waiting its turn for one that answers."""
        app = self._result.app
        replies = self._executor.workers(app).query_task(self._result.id) or {}
        if any(replies.values()):
            return True
        with suppress(ChannelError), app.connection_for_read() as connection:  # Redis deletes an empty queue
            waiting = connection.default_channel.queue_declare(app.conf.task_default_queue, passive=True).message_count
            return bool(replies and waiting and self._result.state == "PENDING")
        return False

    def get(self) -> list[str]:
        if self._is_cancelled:
            raise TaskRevokedError
        state, outcome = self._result.state, self._result.result
        self._result.forget()
        if state == "SUCCESS":
            return list(outcome)
        self.revoke()
        why = "Look for one that stopped or ran out of memory."
        if isinstance(outcome, TimeLimitExceeded):
            seconds = self._executor.deployment.step_seconds
            why = f"It was stopped after {seconds:,} s. If it needs longer, raise step_seconds in deployment.yaml."
        elif state == "FAILURE" and not isinstance(outcome, WorkerLostError):
            why = f"One failed with {type(outcome).__name__}. See its output, and check its environment variables."
        return [dg.serialize_value(self._gone(why))]

    def revoke(self) -> None:
        self._is_cancelled = True
        self._result.revoke(terminate=True)
