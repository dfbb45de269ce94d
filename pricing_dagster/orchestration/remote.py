"""Running a review on workers, from this process, and following it through Dagster's events."""

import os
from pathlib import Path
from typing import Any

import dagster as dg

from pricing_dagster.core.errors import PricingError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.fingerprint import choices_fingerprint
from pricing_dagster.engine.order import STEPS
from pricing_dagster.orchestration.definitions import JOB, layout_of, review_definitions
from pricing_dagster.orchestration.executor import LISTENER
from pricing_dagster.orchestration.progress import Progress, reason_of, step_of, step_seconds
from pricing_dagster.orchestration.session import PARTITION_TAG
from pricing_dagster.orchestration.workers import WORKER_PROJECT
from pricing_dagster.project.folder import Choices, load_choices


def review_job(folder: str, quarter: str, fingerprint: str) -> dg.JobDefinition:
    """Each worker builds the job from its own copy of the project. Dagster caches it by these arguments."""
    choices = load_choices(Path(os.environ.get(WORKER_PROJECT, folder)))
    return review_definitions(layout_of(choices, [Quarter.parse(quarter)]))[0].resolve_job_def(JOB)


def run_on_workers(
    choices: Choices,
    quarter: Quarter,
    instance: dg.DagsterInstance,
    options: dict[str, Any],
    progress: Progress,
) -> Any:
    """The finished run. A failure is raised with the message that its step gave."""
    events: list[dg.DagsterEvent] = []
    reused: dict[str, bool] = {}
    steps = {step.name: step for step in STEPS}

    def follow(event: dg.DagsterEvent) -> None:
        events.append(event)
        if (name := step_of(event)) in steps and event.is_step_materialization:
            reused[name] = bool(event.materialization.metadata["reused"].value)
        elif event.is_step_success and name in reused:
            progress.finished(steps[name], None if reused[name] else step_seconds(events)[name])
        elif event.is_step_up_for_retry:
            progress.say(f"{event.step_key} will be tried again. {reason_of(event)}")

    arguments = {"folder": str(choices.folder), "quarter": str(quarter), "fingerprint": choices_fingerprint(choices)}
    job = dg.build_reconstructable_job(__name__, review_job.__name__, reconstructable_kwargs=arguments)
    listening = LISTENER.set(follow)
    try:
        result = dg.execute_job(job, instance, **options | {"tags": options["tags"] | {PARTITION_TAG: str(quarter)}})
    finally:
        LISTENER.reset(listening)
    for event in (event for event in result.all_events if event.is_step_failure or event.is_job_failure):
        raise PricingError(reason_of(event))
    return result
