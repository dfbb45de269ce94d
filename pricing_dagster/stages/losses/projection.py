"""From the level of any month to the level of the priced date: trend, steps and seasons as they were selected."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.periods import DAY, MONTH_DAYS, Months, Quarter, in_years, month_start
from pricing_dagster.stages.losses.settings import Losses


def effective_date(valuation: date, settings: Losses) -> date:
    effective = settings.effective_date or Quarter.of(valuation).shifted(2).start
    if effective < month_start(valuation, -12):
        raise SettingsError(
            f"review.yaml: losses.effective_date ({effective}) is long before the valuation date ({valuation}). "
            "Update or remove it."
        )
    return effective


def priced_date(valuation: date, settings: Losses, term_months: float) -> date:
    """The mean accident date under the new rates: half the rating period and half a term after they start."""
    effective = effective_date(valuation, settings)
    months, part = divmod((settings.rating_period_months + term_months) / 2, 1)
    return month_start(effective, int(months)) + timedelta(days=effective.day - 1 + round(part * MONTH_DAYS))


def new_cover(valuation: date, settings: Losses, term_months: float) -> tuple[Months, Floats]:
    """The months that the new rates will cover, and each one's share, if terms are written evenly."""
    effective = effective_date(valuation, settings)
    count = settings.rating_period_months + int(term_months) + 2
    months = Months.ending(month_start(effective, count) - DAY, count)
    since = (months.time - in_years(effective)) * 12
    in_force = np.maximum(np.minimum(since, settings.rating_period_months) - np.maximum(since - term_months, 0), 0)
    return months, in_force / in_force.sum()


def lagged(months: Months, lag: float, open_year: int | None) -> Months:
    """A policy year's accidents fall half a term after its own dates, or a third of that while it is unfinished."""
    is_open = np.floor(months.time) == open_year
    return replace(months, lag=np.where(is_open, lag / 3, lag))


@dataclass(frozen=True)
class Projection:
    """The tables `trend`, `steps` and `seasons`."""

    trend: pl.DataFrame
    steps: pl.DataFrame
    seasons: pl.DataFrame

    @classmethod
    def read(cls, table: Callable[[str], pl.DataFrame]) -> Projection:
        return cls(table("trend"), table("steps"), table("seasons"))

    def of(self, **which: str) -> Projection:
        """The rows of one basis, peril or target."""
        return Projection(self.trend.filter(**which), self.steps.filter(**which), self.seasons.filter(**which))

    def years(self, months: Months) -> Floats:
        """From each month's mean accident date to the priced date."""
        priced = self.trend["priced_date"][0]
        return np.asarray(in_years(priced) - self._lagged(months).time if priced else np.zeros(len(months.time)))

    def _lagged(self, months: Months) -> Months:
        return lagged(months, *self.trend.select(pl.col("lag_years").fill_null(0), "open_year").row(0))

    def season(self, months: Months, column: str = "factor") -> Floats:
        if self.seasons.is_empty():
            return np.full(len(months.time), float(column == "factor"))
        return np.asarray(self.seasons[column].to_numpy()[months.of_year])

    def underlying(self, months: Months) -> Floats:
        """For one basis, peril and target: each month's level over the priced date's, seasons aside."""
        past, future, future_years = self.trend.select(
            "selected", pl.coalesce("future", "selected"), pl.col("future_years").fill_null(0)
        ).row(0)
        years = self.years(months)
        level = (1 + past) ** -years * ((1 + past) / (1 + future)) ** np.minimum(years, future_years)
        taken = self.steps.filter(pl.col("weight") > 0)
        for day, change, weight in taken.filter(kind="step").select("date", "change", "weight").rows():
            level = level * (1 + change) ** months.share_from(day) / (1 + weight * change)
        for day, change in taken.filter(kind="turn").select("date", "change").rows():
            level = level * (1 + change) ** np.maximum(in_years(day) - months.time, 0)
        return np.asarray(level)

    def level(self, months: Months) -> Floats:
        return self.underlying(months) * self.season(months)
