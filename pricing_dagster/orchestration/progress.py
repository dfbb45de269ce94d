"""Telling whoever started a run how it is going."""

from collections import defaultdict
from collections.abc import Iterable

import dagster as dg

from pricing_dagster.graph.step import Step


def progress_line(step: Step, seconds: float | None) -> str:
    return f"{', '.join(step.assets)}: {'reused' if seconds is None else f'{seconds:.1f} s'}"


def step_of(event: dg.DagsterEvent) -> str:
    """The ops of a step that is done by peril are named `step.op`."""
    return (event.step_key or "").partition(".")[0]


def step_seconds(events: Iterable[dg.DagsterEvent]) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for event in (event for event in events if event.is_step_success):
        seconds[step_of(event)] += event.step_success_data.duration_ms / 1_000
    return seconds
