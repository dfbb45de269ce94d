"""The chain ladder, and triangles that a reserving team supplies."""

from pathlib import Path

import numpy as np
import polars as pl

from pricing_dagster.arrays import Floats
from pricing_dagster.errors import DataError
from pricing_dagster.ingest.cells import read_table
from pricing_dagster.losses.schemas import SUPPLIED_TRIANGLE

c = pl.col


def link_ratios(cumulative: Floats) -> Floats:
    """Volume-weighted factors from each age to the next. Origins are rows, and the future is NaN."""
    known = ~np.isnan(cumulative[:, 1:] + cumulative[:, :-1])
    later, earlier = (np.where(known, values, 0).sum(axis=0) for values in (cumulative[:, 1:], cumulative[:, :-1]))
    return np.asarray(np.divide(later, earlier, out=np.ones(len(later)), where=(earlier > 0) & (later > 0)))


def to_ultimate(cumulative: Floats) -> Floats:
    """The cumulative development factor at each age, with no tail."""
    return np.asarray(np.r_[np.cumprod(link_ratios(cumulative)[::-1])[::-1], 1.0])


def triangle_factors(triangle: pl.DataFrame, measure: str) -> dict[int, float]:
    """{age in months: factor to ultimate}, or nothing if the triangle lacks this measure."""
    if not triangle[measure].count():
        return {}
    wide = triangle.sort("age").pivot("age", index="origin", values=measure).drop("origin")
    return dict(zip(map(int, wide.columns), to_ultimate(wide.to_numpy()).tolist(), strict=True))


def _age_in_months(rows: pl.DataFrame) -> pl.Expr:
    """The unit shows on the last diagonal, where each origin is a year younger than the one before."""
    development = c("development")
    least, spacing = rows.select(least=development.min(), spacing=development.unique().sort().diff().min()).row(0)
    if least >= 1900:
        return (development - c("origin") + 1) * 12
    latest = rows.group_by("origin").agg(development.max()).sort("origin")
    step = -development.diff() / c("origin").diff()
    in_a_year = latest.select(step.filter(step.is_in([1.0, 2.0, 4.0, 12.0])).mode().min()).item()
    months = 12 / in_a_year if in_a_year else 12 if (spacing or least) <= 1 else 1
    return (development + (spacing or 1) * (least == 0)) * months  # type: ignore[no-any-return]


def read_triangle(folder: Path, source: str | None) -> pl.DataFrame:
    """`development` may be the calendar year, the age in months, or the age in quarters or years, from 0 or 1."""
    if source is None:
        return SUPPLIED_TRIANGLE.from_rows([])
    required = dict.fromkeys(("origin", "development", "values"), "number")
    rows = read_table(folder, source, required, {"counts": "number", "peril": "text"})
    triangle = SUPPLIED_TRIANGLE.shaped(rows.with_columns(age=_age_in_months(rows), amounts="values"))
    triangle = triangle.sort("peril", "origin", "age")
    if triangle.select("peril", "origin", "age").is_duplicated().any() or triangle.select((c("age") < 1).any()).item():
        raise DataError(f"{source} must have one row for each origin year and development, none before its origin.")
    if triangle.select((c("amounts").last() < 0.5 * c("amounts").max()).over("peril", "origin").mean() > 0.5).item():
        raise DataError(f"{source} looks incremental: its values fall with age. Give cumulative amounts.")
    return triangle
