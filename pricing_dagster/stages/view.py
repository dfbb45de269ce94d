"""What a table shows of itself in the UI and in MLflow. Never a policy's row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.store.tracker import Logged

Figures = Callable[[Columns], Mapping[str, object]]
Formats = Mapping[Callable[[float], str], Sequence[str]]
Reader = Callable[[str], pl.DataFrame]


@dataclass(frozen=True)
class View:
    """`figures` reads the table itself. The rest read, by name, any table that its step reads or makes.

    `rows` is shown whole, so it must be small. `chart` is a kind of exhibit. Figures in `formats` are shown as text.
    """

    headline: Callable[[Reader], str] | None = None
    figures: Figures | None = None
    formats: Formats = field(default_factory=dict)
    rows: Callable[[Reader], pl.DataFrame] | None = None
    chart: str | None = None
    logged: Callable[[Reader], Logged] | None = None


def whole(name: str) -> Callable[[Reader], pl.DataFrame]:
    return lambda table: table(name)


def first_row(rows: Columns) -> Mapping[str, object]:
    return rows.frame().row(0, named=True)


def sums(*names: str) -> Figures:
    return lambda rows: {name: rows[name].sum() for name in names}


def counts(column: str) -> Figures:
    return lambda rows: dict(rows[column].value_counts().sort(column).rows())


def released(figures: Figures) -> Figures:
    return lambda rows: figures(rows.where("basis", "release"))


def as_metrics(prefix: str, figures: Mapping[str, object]) -> Logged:
    return Logged(metrics={f"{prefix}_{name}": value for name, value in figures.items() if isinstance(value, float)})
