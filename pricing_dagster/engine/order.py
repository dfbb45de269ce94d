"""Every step of a review, in an order that follows from what each declares that it reads."""

from collections.abc import Iterable
from graphlib import TopologicalSorter
from importlib import import_module

from pricing_dagster.stages import STAGES
from pricing_dagster.stages.step import Step
from pricing_dagster.stages.view import View


def in_order(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Each step after those that it reads. Of those that could go next, the earliest stage's goes."""
    by_name = {step.name: step for step in steps}
    maker = {asset: step.name for step in by_name.values() for asset in step.assets}
    sorter = TopologicalSorter({name: [maker[asset] for asset in step.inputs] for name, step in by_name.items()})
    sorter.prepare()
    ready: set[str] = set()
    ordered = []
    while sorter.is_active():
        ready.update(sorter.get_ready())
        first = min(ready, key=lambda name: (STAGES.index(by_name[name].stage), name))
        ready.remove(first)
        sorter.done(first)
        ordered.append(by_name[first])
    return tuple(ordered)


def _steps_of(stage: str) -> list[Step]:
    module = import_module(f"pricing_dagster.stages.{stage}.steps")
    return [value for value in vars(module).values() if isinstance(value, Step)]


STEPS = in_order(step for stage in STAGES for step in _steps_of(stage))
STEP_OF = {asset: step for step in STEPS for asset in step.assets}
TABLES = {table.name: table for step in STEPS for table in step.outputs}
VIEWS: dict[str, View] = {
    name: view
    for stage in STAGES
    for name, view in import_module(f"pricing_dagster.stages.{stage}.views").VIEWS.items()
}


def steps_needed_for(assets: Iterable[str]) -> tuple[Step, ...]:
    """Those that make these assets, and all upstream of them, in order."""
    wanted = set(assets)
    for step in reversed(STEPS):
        if wanted.intersection(step.assets):
            wanted.update(step.inputs)
    return tuple(step for step in STEPS if wanted.intersection(step.assets))
