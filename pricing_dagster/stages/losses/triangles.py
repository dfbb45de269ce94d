"""Triangles that a reserving team supplies."""

from pathlib import Path

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints
from pricing_dagster.core.errors import DataError, suggestion
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.ingest.cells import read_table
from pricing_dagster.stages.losses.ladder import Pattern, develop
from pricing_dagster.stages.losses.part_years import in_whole_years
from pricing_dagster.stages.losses.schemas import SUPPLIED_TRIANGLE

_ORIGIN = ("peril", "origin")
_FIRST_CALENDAR_YEAR = 1900  # a development this large is a year, and not an age
c = pl.col


def claim_ages(year_ages: Ints) -> Floats:
    """The mean age of an accident year's claims, when the year is so many months old."""
    return np.asarray(np.maximum(year_ages - 6, year_ages / 2))


def triangle_pattern(triangle: pl.DataFrame, measure: str, book: Book | None = None) -> tuple[Ints, Pattern]:
    """The accident year's ages, and the pattern at them. They go on by years to cover the book."""
    wide = triangle.sort("age").pivot("age", index="origin", values=measure).sort("origin")
    origins = wide.drop_in_place("origin").to_numpy()
    given = np.array(wide.columns, dtype=int)
    ages = np.r_[given, np.arange(given[-1] + 12, book.month_count + 12 if book else 0, 12)]
    cumulative = np.pad(wide.to_numpy(), ((0, 0), (0, len(ages) - len(given))), constant_values=np.nan)
    if book:
        cumulative = in_whole_years(book, origins, cumulative, claim_ages(ages))
    return ages, develop(cumulative, claim_ages(ages))


def triangle_by_peril(triangle: pl.DataFrame, perils: list[str], source: str | None) -> dict[str, pl.DataFrame]:
    """A peril's own rows, or else those that name no peril."""
    named = c("peril").str.to_lowercase()
    own = {peril: triangle.filter(named == peril.lower()) for peril in perils}
    without = [peril for peril in perils if own[peril].is_empty()]
    unused = triangle.filter(~named.is_in([peril.lower() for peril in perils]))["peril"]
    if without and len(unused):
        raise DataError(
            f"{source} has a triangle for {unused[0]!r}, which has no claims, and none for {without[0]!r}. Spell its "
            f"perils as the claims do, or remove those rows. {suggestion(unused[0], without)}"
        )
    return own | dict.fromkeys(without, triangle.filter(named.is_null()))


def _age_in_months(rows: pl.DataFrame) -> pl.Expr:
    """The unit shows on the last diagonal, where each origin is a year younger than the one before."""
    development = c("development")
    least, spacing = rows.select(least=development.min(), spacing=development.unique().sort().diff().min()).row(0)
    if least >= _FIRST_CALENDAR_YEAR:
        return (development - c("origin") + 1) * 12
    latest = rows.group_by("origin").agg(development.max()).sort("origin")
    step = -development.diff() / c("origin").diff()
    in_a_year = latest.select(step.filter(step.is_in([1.0, 2.0, 4.0, 12.0])).mode().min()).item()
    if not in_a_year:  # the diagonal does not show it, so ages are years if they go up by 1, and otherwise months
        in_a_year = 1 if (spacing or least) <= 1 else 12
    first_age = (spacing or 1) if least == 0 else 0  # ages that count from 0 name the start of each period
    age: pl.Expr = (development + first_age) * (12 / in_a_year)
    return age


def read_triangle(folder: Path, source: str | None) -> pl.DataFrame:
    """`development` may be the calendar year, the age in months, or the age in quarters or years, from 0 or 1."""
    if source is None:
        return SUPPLIED_TRIANGLE.from_rows([])
    rows = read_table(
        folder,
        source,
        {"origin": "number", "development": "number", "values": "number"},
        {"counts": "number", "peril": "text"},
        may_be_blank=["values"],
    )
    rows = rows.sort(*_ORIGIN, "development").rename({"values": "amounts"})
    # Saved as a rectangle, a triangle has blanks or zeros for the future.
    rows = rows.filter(c("amounts").is_not_null(), (c("amounts") != 0).cum_sum(reverse=True).over(_ORIGIN) > 0)
    if rows.is_empty():
        raise DataError(f"{source} has no values. Give cumulative amounts.")
    triangle = SUPPLIED_TRIANGLE.shaped(rows.with_columns(age=_age_in_months(rows)))
    if triangle.select("peril", "origin", "age").is_duplicated().any() or triangle.select((c("age") < 1).any()).item():
        raise DataError(f"{source} must have one row for each origin year and development, none before its origin.")
    has_halved = (c("amounts").last() < c("amounts").max() / 2).over(_ORIGIN)
    if triangle.select(has_halved.mean() > 0.5).item():
        raise DataError(f"{source} looks incremental: its values fall with age. Give cumulative amounts.")
    return _without_repeated_diagonals(triangle)


def _without_repeated_diagonals(triangle: pl.DataFrame) -> pl.DataFrame:
    """A rectangle may instead repeat each origin's latest value. Nothing at all moves on those later diagonals."""
    diagonal = c("origin") * 12 + c("age")
    has_moved = c("amounts").ne_missing(c("amounts").shift().over(_ORIGIN))
    marked = triangle.with_columns(has_moved=has_moved)
    return marked.filter(diagonal <= diagonal.filter("has_moved").max().over("peril")).drop("has_moved")
