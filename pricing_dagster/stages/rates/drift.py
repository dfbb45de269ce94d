"""How the mix of risks is moving premium and cost, as it does where sums insured are indexed.

Trend is net of mix, so this is the rest of the way from the latest year's book to the one that the new rates will
insure. It counts only where it clearly moves cost and premium apart.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np

from pricing_dagster.core.arrays import Floats, total_by
from pricing_dagster.core.periods import in_years
from pricing_dagster.stages.losses.course import Prior, Series, fit_course
from pricing_dagster.stages.models.validation import Validation

_PRIOR = Prior(((0.7, 0.0, 0.01), (0.3, 0.0, 0.1)), years=((0.7, 0.0), (0.3, 0.01)))
_RECENT_MONTHS = 48
_LEAST_MONTHS = 18
_LEAST_ERROR = 0.001
_SIGNIFICANT = 3.0  # standard errors
_MATERIAL = 0.003  # of the loss ratio


@dataclass(frozen=True)
class Drift:
    """Factors on the latest year's cost and premium, and the variance of the logarithm of their ratio."""

    cost: float = 1.0
    premium: float = 1.0
    variance: float = 0.0


def with_premium_trend(drift: Drift, yearly: float, valuation: date, trend: Mapping[str, Any]) -> Drift:
    """A declared trend goes on from the valuation date to the mean start date under the new rates."""
    years = in_years(trend["priced_date"]) - trend["term_months"] / 24 - in_years(valuation)
    return replace(drift, premium=drift.premium * (1 + yearly) ** years)


def fit_drift(release: Validation, rates: Floats, cover: Floats, trend: Mapping[str, Any], by_year: bool) -> Drift:
    """`cover` is each term's as written. `trend` is any row of that table, for the priced date and the term."""
    book = release.book
    if not book.is_dated:
        return Drift()
    months = book.month_count
    age = book.age_of(book.term_starts)
    terms = np.bincount(age, minlength=months)
    ages = np.flatnonzero(terms > 1)
    ages = ages[ages < age.min() + _RECENT_MONTHS]
    if len(ages) < 3 or np.ptp(ages) < _LEAST_MONTHS:
        return Drift()
    start_to_accident = 0.5 + trend["lag_years"] if by_year else trend["term_months"] / 24
    until = in_years(trend["priced_date"]) - start_to_accident
    latest = total_by(age, rates * book.by_term(book.exposure, book.latest), months)

    def projected(top: Floats, bottom: Floats) -> tuple[float, float]:
        """The log change in a ratio of totals, from the latest year's terms to the new ones, and its variance."""
        tops, bottoms = (np.maximum(total_by(age, values, months), 1e-300) for values in (top, bottom))
        squares = total_by(age, (top / tops[age] - bottom / bottoms[age]) ** 2, months)
        # A month of few terms can look steady by chance, so none counts as steadier than the book's own terms.
        variance = np.maximum(squares[ages], np.median(squares[ages] * terms[ages]) / terms[ages]) + _LEAST_ERROR**2
        course = fit_course(Series((tops / bottoms)[ages], variance, np.eye(months)[ages]), book.months, _PRIOR, until)
        return float(np.average(course.to_come(book.months, until), weights=latest)), course.projection_variance

    premium = rates * cover
    gap, variance = projected(release.prices.pure_premium * cover, premium)
    if abs(gap) < max(_MATERIAL, _SIGNIFICANT * variance**0.5):
        return Drift()
    growth, _ = projected(premium, cover)
    return Drift(float(np.exp(gap + growth)), float(np.exp(growth)), variance)
