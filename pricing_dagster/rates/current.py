"""Premium at current rates. It never comes from the model, or inadequate rates could not show."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import polars as pl

from pricing_dagster.arrays import Floats
from pricing_dagster.columns import Columns
from pricing_dagster.errors import DataError, SettingsError
from pricing_dagster.features.spec import FeatureSpec
from pricing_dagster.folds.book import Book
from pricing_dagster.rates.settings import RateChange, Rates
from pricing_dagster.rates.tariff import Tariff


def parallelogram(year: int, changes: Sequence[RateChange], term_months: int) -> float:
    """The on-level factor for a calendar year's earned premium, if terms were written evenly through time."""

    def written_since(day: date) -> float:
        since, term = day.year - year + (day.month - 1 + (day.day - 1) / 30.4375) / 12, term_months / 12
        # The share of cover in force at time t that was written since then rises in a line from 0 to 1 over a term.
        area = [max(t, 0) ** 2 / (2 * term) - max(t - term, 0) ** 2 / (2 * term) for t in (1 - since, -since)]
        return area[0] - area[1]

    level = average = 1.0
    for change in sorted(changes, key=lambda change: change.date):
        average += level * change.change * written_since(change.date)
        level *= 1 + change.change
    return level / average


def supplied_tariff(table: pl.DataFrame, spec: FeatureSpec) -> Tariff | None:
    if table.is_empty():
        return None
    tariff = Tariff.from_frame(table, "relativity")
    kinds = {feature.name: feature.is_numeric for feature in spec.features}
    for factor in (factor for factor in tariff.factors if kinds.get(factor.feature) != (factor.levels is None)):
        section = "numeric" if factor.levels is None else "categorical"
        raise SettingsError(
            f"review.yaml: rates.current_tariff has a table for {factor.feature!r}. List it under features.{section}."
        )
    return tariff


def current_rates(
    book: Book, features: Columns, supplied: Tariff | None, by_year: bool, settings: Rates, term_months: int
) -> Floats | None:
    """Each term's annual premium at today's rates, or None for a book with neither premium nor a tariff."""
    if supplied:
        return supplied.rate(supplied.cells(features), features.height)
    if not book.has_premium:
        return None
    everything = book.training("release")
    rate = book.premium_by_term(everything) / book.by_term(book.exposure, everything)
    if rate @ book.by_term(book.exposure, book.latest) <= 0:
        raise DataError(
            "The latest year's premium adds up to nothing. Correct policies.premium in review.yaml, or remove it."
        )
    if not settings.rate_changes:
        return rate
    if not book.is_dated:
        raise SettingsError(
            "review.yaml: rates.rate_changes needs policies with dates or a year. Give them, or remove it."
        )
    start = book.experience["from_date"].gather(book.first_row)
    if by_year:
        factors = {year: parallelogram(year, settings.rate_changes, term_months) for year in start.dt.year().unique()}
        return np.asarray(rate * start.dt.year().replace_strict(factors).to_numpy())
    return np.asarray(
        rate
        * np.prod([np.where(start < change.date, 1 + change.change, 1) for change in settings.rate_changes], axis=0)
    )
