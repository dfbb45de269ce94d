"""The years of a review, counted back from the end of its experience."""

from collections.abc import Mapping
from datetime import date
from itertools import pairwise
from typing import Any

import polars as pl

from pricing_dagster.core.errors import NoExtractError
from pricing_dagster.core.periods import DAY, Quarter, month_start
from pricing_dagster.stages.ingest.schemas import PERIODS


def valuation_date(extract: Mapping[str, Any], quarter: Quarter) -> date:
    """The day a review of `quarter` is as at: the quarter's end, or the extract's if that is sooner."""
    last: date = extract["extract_date"]
    if last < quarter.start:
        raise NoExtractError(
            f"The extract runs to {last} ({extract['extract_date_from']}), before {quarter} begins. "
            f"Load a newer extract, or review {Quarter.of(last)}."
        )
    return min(last, quarter.end)


def by_year(periods: pl.DataFrame) -> pl.DataFrame:
    """Exposure, frequency, severity and loss ratio as reported, for each year with any exposure."""
    c = pl.col
    years = periods.group_by("label", maintain_order=True).agg(
        c("exposure", "premium", "claim_count", "claim_amount").sum()
    )
    return years.filter(c("exposure") > 0).with_columns(
        frequency=c("claim_count") / c("exposure"),
        severity=pl.when(c("claim_count") > 0).then(c("claim_amount") / c("claim_count")),
        loss_ratio=pl.when(c("premium") > 0).then(c("claim_amount") / c("premium")),
    )


def make_periods(
    time: str, first_day: date | None, last_day: date, valuation: date, buffer_months: int
) -> pl.DataFrame:
    """Years that end with `last_day`'s month. A year's last `buffer_months` are a window of their own."""
    if time == "none" or first_day is None:
        return PERIODS.from_rows([{"window": 0, "period": 0, "label": "all", "valuation_date": valuation}])
    ends = [date(valuation.year + 1, 1, 1) if time == "year" else month_start(last_day, 1)]
    while month_start(ends[0], -12) > first_day:
        ends.insert(0, month_start(ends[0], -12))
    rows: list[dict[str, Any]] = []
    for period, end in enumerate(ends):
        label = str(end.year - 1) if end.month == 1 else f"to {end - DAY:%Y-%m}"
        cuts = sorted({-12, -(buffer_months % 12) if time == "dates" else 0, 0})
        for since, until in pairwise(cuts):  # in months before the year's end
            dates = {
                "start_date": month_start(end, since),
                "end_date": month_start(end, until),
                "valuation_date": valuation,
            }
            rows.append({"window": len(rows), "period": period, "label": label, **dates})
    return PERIODS.from_rows(rows)
