"""A step: the tables and settings that it reads, and the tables that it makes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import polars as pl

from pricing_dagster.audit.record import NUMERICAL_LIBRARIES
from pricing_dagster.columns import Columns, Tabular, in_memory
from pricing_dagster.graph.tables import Tables
from pricing_dagster.packing import release_memory
from pricing_dagster.parallel import one_blas_thread
from pricing_dagster.periods import Quarter
from pricing_dagster.project.folder import Choices
from pricing_dagster.project.settings import Settings
from pricing_dagster.schema import Table
from pricing_dagster.storage.hashing import json_hash
from pricing_dagster.storage.store import Store


@dataclass(frozen=True)
class Context:
    """What a step may use. Only a step that `reads_outside` may touch `folder`, `today` or `store`."""

    table: Tables
    settings: Settings
    transforms: str | None
    quarter: Quarter
    folder: Path
    today: date
    store: Store
    peril: str | None


Build = Callable[[Context], pl.DataFrame | Sequence[Tabular]]


@dataclass(frozen=True)
class Step:
    """A step that `reads_outside` the graph is built on every run, and replay takes its tables as given.

    One that goes `by_peril` makes a single table, which is the tables of its parts one after another.
    """

    group: str
    outputs: tuple[Table, ...]
    inputs: tuple[str, ...]
    keys: tuple[str, ...]
    build: Build
    reads_outside: bool = False
    by_peril: bool = False
    peril: str | None = None

    @property
    def name(self) -> str:
        return self.build.__name__ if self.peril is None else f"{self.build.__name__}[{self.peril}]"

    @property
    def assets(self) -> list[str]:
        return [table.name for table in self.outputs]

    def for_peril(self, peril: str) -> "Step":
        (table,) = self.outputs
        return replace(self, outputs=(replace(table, name=f"{table.name}_by_peril"),), peril=peril)

    def settings_hash(self, choices: Choices) -> str:
        values = choices.settings.model_dump(mode="json")
        chosen = {key: _at(values, key) for key in self.keys}
        return json_hash([chosen, self._transforms(choices), self.peril])

    def _transforms(self, choices: Choices) -> str | None:
        return choices.transforms if "features" in self.keys else None

    def context(self, table: Tables, choices: Choices, quarter: Quarter, today: date, store: Store) -> Context:
        settings = cast(Settings, _Declared(choices.settings, self.keys))
        return Context(table, settings, self._transforms(choices), quarter, choices.folder, today, store, self.peril)

    def run(self, context: Context) -> dict[str, Tabular]:
        """Only a large table may come back packed."""
        with one_blas_thread():
            built = self.build(context)
        release_memory()
        tables = dict(zip(self.assets, [built] if isinstance(built, pl.DataFrame) else built, strict=True))
        small = {name: in_memory(table).rechunk() for name, table in tables.items() if not Columns.of(table).is_large}
        return tables | small


def _at(values: Any, key: str) -> Any:
    for part in key.split("."):
        values = values[part]
    return values


class _Declared:
    """Settings that show only the declared keys. A step that read others could be reused after they changed."""

    def __init__(self, section: Any, keys: tuple[str, ...]) -> None:
        self._section, self._keys = section, keys

    def __getattr__(self, name: str) -> Any:
        if name in self._keys:
            return getattr(self._section, name)
        if inner := tuple(key.removeprefix(f"{name}.") for key in self._keys if key.startswith(f"{name}.")):
            return _Declared(getattr(self._section, name), inner)
        raise AttributeError(f"the step does not declare the setting {name}")


def step(
    group: str,
    outputs: Sequence[Table],
    inputs: Sequence[str] = (),
    keys: Sequence[str] = (),
    *,
    reads_outside: bool = False,
    by_peril: bool = False,
) -> Callable[[Build], Step]:
    return lambda build: Step(
        group, tuple(outputs), tuple(dict.fromkeys(inputs)), tuple(keys), build, reads_outside, by_peril
    )


@cache
def code_hash() -> str:
    """Of the whole package and its numerical libraries. Any upgrade rebuilds everything, which is the safe side."""
    package = Path(__file__).parents[1]
    sources = {
        path.relative_to(package).as_posix(): sha256(path.read_bytes()).hexdigest() for path in package.rglob("*.py")
    }
    return json_hash([sources, [version(name) for name in NUMERICAL_LIBRARIES]])
