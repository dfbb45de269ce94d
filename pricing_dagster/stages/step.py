"""A step: the tables and settings that it reads, and the tables that it makes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from pricing_dagster.core.columns import Tabular
from pricing_dagster.core.periods import Quarter
from pricing_dagster.core.schema import Table
from pricing_dagster.stages.tables import Tables

if TYPE_CHECKING:
    from pricing_dagster.project.settings import Settings
    from pricing_dagster.stages.audit.history import History

Frames = tuple[Tabular, ...]
WhatIf = Callable[[Mapping[str, Any]], Callable[[str], pl.DataFrame]]


@dataclass(frozen=True)
class Shortcuts:
    """What a what-if may leave undone: every model but the released ones, and trees, if it keeps those of a review."""

    release_only: bool = False
    trees_of: Tables | None = None

    @property
    def key(self) -> Hashable:
        return self.release_only, self.trees_of and self.trees_of.edition


@dataclass(frozen=True)
class Context:
    """What a step may use. Only a step that `reads_outside` may touch `folder`, `today`, `history` or `what_if`.

    `what_if` takes changes to review.yaml, and gives a reader of the tables that they would bring.

    `transforms` and `gates` are the text of the project's own Python files, which go with the settings that name them.
    """

    table: Tables
    settings: Settings
    transforms: str | None
    gates: str | None
    quarter: Quarter
    folder: Path
    today: date
    history: History
    peril: str | None
    what_if: WhatIf
    shortcuts: Shortcuts = Shortcuts()


Build = Callable[[Context], pl.DataFrame | Sequence[Tabular]]


@dataclass(frozen=True)
class Step:
    """A step that `reads_outside` the graph is built on every run, and replay takes its tables as given.

    One that goes `by_peril` makes a single table, which is the tables of its parts one after another.
    """

    outputs: tuple[Table, ...]
    inputs: tuple[str, ...]
    settings: tuple[str, ...]
    build: Build
    reads_outside: bool = False
    by_peril: bool = False
    peril: str | None = None

    @property
    def name(self) -> str:
        return self.build.__name__ if self.peril is None else f"{self.build.__name__}[{self.peril}]"

    @property
    def stage(self) -> str:
        """The package whose `steps.py` defines it."""
        return self.build.__module__.split(".")[-2]

    @property
    def assets(self) -> list[str]:
        return [table.name for table in self.outputs]

    @property
    def takes_shortcuts(self) -> bool:
        """The steps that go by peril are those that tune and fit."""
        return self.by_peril

    def for_peril(self, peril: str) -> Step:
        (table,) = self.outputs
        return replace(self, outputs=(replace(table, name=f"{table.name}_by_peril"),), peril=peril)


def step(
    outputs: Sequence[Table],
    inputs: Sequence[str] = (),
    settings: Sequence[str] = (),
    *,
    reads_outside: bool = False,
    by_peril: bool = False,
) -> Callable[[Build], Step]:
    """Declare a step. `settings` are dotted keys of `review.yaml`, or properties that give a part of one."""
    distinct = tuple(dict.fromkeys(inputs))
    return lambda build: Step(tuple(outputs), distinct, tuple(settings), build, reads_outside, by_peril)
