"""How an asset's table is described, and the pandera check that follows from the description."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from pricing_dagster.core.errors import DataError

_RULES = "rules"


@dataclass(frozen=True)
class Column:
    dtype: Any
    description: str
    nullable: bool = False
    least: float | None = None
    one_of: tuple[str, ...] = ()


def text(description: str, **rules: Any) -> Column:
    return Column(pl.String, description, **rules)


def number(description: str, **rules: Any) -> Column:
    return Column(pl.Float64, description, **rules)


def integer(description: str, **rules: Any) -> Column:
    return Column(pl.Int32, description, **rules)


def day(description: str, **rules: Any) -> Column:
    return Column(pl.Date, description, **rules)


def flag(description: str, **rules: Any) -> Column:
    return Column(pl.Boolean, description, **rules)


BASIS = text("judged: learned before the holdout. release: learned from everything.", one_of=("judged", "release"))
PERIL = text("The peril.")
VERDICT = text("The outcome.", one_of=("pass", "warn", "fail", "insufficient_data", "not_applicable"))


@dataclass(frozen=True)
class Table:
    """An asset's name, purpose and columns. An open table also has columns that depend on the book."""

    name: str
    description: str
    columns: Mapping[str, Column]
    key: tuple[str, ...] = ()
    may_be_empty: bool = False
    is_open: bool = False
    rules: Mapping[str, pl.Expr] = field(default_factory=dict)

    @property
    def dtypes(self) -> dict[str, Any]:
        return {name: column.dtype for name, column in self.columns.items()}

    def from_rows(self, rows: list[dict[str, Any]]) -> pl.DataFrame:
        return pl.DataFrame(rows, schema=self.dtypes)

    def shaped(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The described columns in order and in their types, then an open table's others."""
        described = (pl.col(name).cast(dtype) for name, dtype in self.dtypes.items())
        return frame.select(*described, *(name for name in frame.columns if self.is_open and name not in self.columns))

    def validate(self, frame: pl.DataFrame) -> None:
        """Raise unless the frame is as described. The message counts failures and shows no rows."""
        import pandera.polars as pa
        from pandera.config import ValidationDepth, config_context
        from pandera.errors import SchemaError

        def holds(data: pa.PolarsData) -> bool:
            # One verdict from one pass: pandera would otherwise collect every failing row, rule by rule.
            return all(data.lazyframe.select(rule.all().alias(name) for name, rule in rules.items()).collect().row(0))

        rules = self._rules()
        checks = [pa.Check(holds, name=_RULES)] if rules else []
        columns = {name: pa.Column(column.dtype, nullable=True) for name, column in self.columns.items()}
        try:
            # PANDERA_* variables could switch the checks off.
            with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
                pa.DataFrameSchema(columns, checks, strict=not self.is_open).validate(frame)
        except SchemaError as error:
            breaks_a_rule = getattr(error.check, "name", "") == _RULES
            why = _first_broken(rules, frame) if breaks_a_rule else str(error).splitlines()[0]
            raise DataError(f"Table {self.name} failed its check: {why}.") from None

    def _rules(self) -> dict[str, pl.Expr]:
        rules = {} if self.may_be_empty else {"the table has rows": pl.len() > 0}
        if self.key:
            key = pl.col(self.key[0]) if len(self.key) == 1 else pl.struct(self.key)
            rules[f"one row for each {', '.join(self.key)}"] = key.is_first_distinct()
        for name, column in self.columns.items():
            cell = pl.col(name)
            if not column.nullable:
                rules[f"{name} is never empty"] = cell.is_not_null()
            if column.dtype == pl.Float64:
                rules[f"{name} is finite"] = cell.is_finite()
            if column.least is not None:
                rules[f"{name} is at least {column.least:g}"] = cell >= column.least
            if column.one_of:
                rules[f"{name} is one of {', '.join(column.one_of)}"] = cell.is_in(column.one_of)
        return rules | dict(self.rules)


def _first_broken(rules: Mapping[str, pl.Expr], frame: pl.DataFrame) -> str:
    broken = frame.select((~rule).sum().alias(name) for name, rule in rules.items()).row(0, named=True)
    return next(f"{rows:,} rows break '{name}'" for name, rows in broken.items() if rows)
