"""Running one step, which sees only the tables and settings that it declares."""

from datetime import date
from typing import Any, cast

import polars as pl

from pricing_dagster.core.columns import Columns, Tabular, in_memory
from pricing_dagster.core.packing import release_memory
from pricing_dagster.core.parallel import one_blas_thread
from pricing_dagster.core.periods import Quarter
from pricing_dagster.project.folder import Choices
from pricing_dagster.project.settings import Settings
from pricing_dagster.stages.audit.history import History
from pricing_dagster.stages.step import Context, Step, WhatIf
from pricing_dagster.stages.tables import Tables
from pricing_dagster.store.store import Store


class _Declared:
    """Settings that show only the declared keys. A step that read others could be reused after they changed."""

    def __init__(self, section: Any, keys: tuple[str, ...]) -> None:
        self._section = section
        self._keys = keys

    def __getattr__(self, name: str) -> Any:
        if name in self._keys:
            return getattr(self._section, name)
        inner = tuple(key.removeprefix(f"{name}.") for key in self._keys if key.startswith(f"{name}."))
        if not inner:
            raise AttributeError(f"the step does not declare the setting {name}")
        return _Declared(getattr(self._section, name), inner)


def own_files(step: Step, choices: Choices) -> tuple[str | None, str | None]:
    """The project's transforms and gates, each only for a step that declares the section which names it."""
    transforms = choices.transforms if "features" in step.settings else None
    gates = choices.gates if "governance" in step.settings else None
    return transforms, gates


def looks_outside(step: Step, choices: Choices) -> bool:
    """Whether only building the step can show that it is unchanged. A project's own gates may read any file."""
    _, own_gates = own_files(step, choices)
    return step.reads_outside or own_gates is not None


def context_of(
    step: Step, table: Tables, choices: Choices, quarter: Quarter, today: date, store: Store, what_if: WhatIf
) -> Context:
    settings = cast(Settings, _Declared(choices.settings, step.settings))
    transforms, gates = own_files(step, choices)
    return Context(
        table, settings, transforms, gates, quarter, choices.folder, today, History(store), step.peril, what_if
    )


def run_step(step: Step, context: Context) -> dict[str, Tabular]:
    """The step's tables by name. Only a large one may come back packed."""
    with one_blas_thread():
        built = step.build(context)
    release_memory()
    tables = dict(zip(step.assets, [built] if isinstance(built, pl.DataFrame) else built, strict=True))
    small = {name: in_memory(table).rechunk() for name, table in tables.items() if not Columns.of(table).is_large}
    return tables | small
