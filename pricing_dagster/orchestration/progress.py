"""Telling whoever started a run how it is going."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import dagster as dg

from pricing_dagster.core.errors import INTERRUPTED
from pricing_dagster.stages.step import Step


@dataclass(frozen=True)
class Progress:
    """`say` is given each line, and `count` each step as it is finished or reused, for a progress bar."""

    say: Callable[[str], None] = lambda line: None
    count: Callable[[], None] = lambda: None

    def finished(self, step: Step, seconds: float | None) -> None:
        self.say(f"{', '.join(step.assets)}: {'reused' if seconds is None else f'{seconds:.1f} s'}")
        self.count()


def step_of(event: dg.DagsterEvent) -> str:
    """The ops of a step that is done by peril are named `step.op`."""
    return (event.step_key or "").partition(".")[0]


def step_seconds(events: Iterable[dg.DagsterEvent]) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for event in (event for event in events if event.is_step_success):
        seconds[step_of(event)] += event.step_success_data.duration_ms / 1_000
    return seconds


def reason_of(event: dg.DagsterEvent) -> str:
    """The message that a step or the executor failed with, less Dagster's wrapping."""
    error = getattr(event.event_specific_data, "error", None)
    while error and error.cause:
        error = error.cause
    if error is None:
        return f"{event.message} `pricing ui` shows more."
    if error.cls_name in ("KeyboardInterrupt", "DagsterExecutionInterruptedError"):
        return INTERRUPTED
    message = str(error.message).strip()
    return message.partition(": ")[2] if message.startswith(("dagster.", "pricing_dagster.")) else message
