"""The Celery task in which a worker does a step."""

from typing import Any

from celery import Task, states
from celery.exceptions import Ignore


class StepTask(Task):  # type: ignore[misc]
    """A step that is stopped at its time limit keeps that as its result.

    Celery records the failure and then signals the process. Dagster takes the signal for an interruption and returns
    as usual, and if it does so before the process is killed, that would be stored over the failure.
    """

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        events = self.run(*arguments, **options)
        if self.AsyncResult(self.request.id).state == states.FAILURE:
            raise Ignore
        return events
