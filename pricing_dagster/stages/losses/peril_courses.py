"""Each peril's course through time, with the whole book's as its prior and the declared steps taken out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, Mask
from pricing_dagster.core.periods import Months, in_years
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.losses.course import LASTING_MONTHS, STEPS_A_YEAR, Course, Prior, Series, fit_course
from pricing_dagster.stages.losses.peril import Target
from pricing_dagster.stages.losses.series import Totals, as_series, cells_of, together
from pricing_dagster.stages.losses.settings import Losses, Selection

PERIL_SPREAD = 0.03  # of a peril's trend around the book's
_LIKELY_STEP = 0.8  # the chance at which a step in the whole book is looked for in each peril
_SHARED_STEP_ODDS = 2.0


@dataclass(frozen=True)
class Fitted:
    """`series` is None where there is nothing to fit."""

    course: Course
    series: Series | None = None
    ages: Ints | None = None


def fit_courses(
    book: Book,
    months: Months,
    totals: Mapping[str, Totals | None],
    development: pl.DataFrame,
    target: Target,
    prior: Prior,
    until: float,
    settings: Losses,
) -> dict[str, Fitted]:
    """The whole book is fitted first, and what it shows is each peril's prior."""

    def fit(own: Totals, cells: Ints, prior: Prior, declared: list[Selection]) -> Fitted:
        series, ages = as_series(own, cells)
        if len(ages) < 2 or series.ratio.max() <= 0:
            return Fitted(_unmeasured(book, prior, until))
        prior = replace(prior, step_odds=prior.step_odds * _may_step(book, declared))
        return Fitted(fit_course(series, months, prior, until), series, ages)

    declared = {peril: settings.steps_of(target, peril) for peril in totals}
    net = {peril: _net_of_declared(book, own, declared[peril]) for peril, own in totals.items() if own}
    if net and len(totals) > 1:
        whole = fit(together(list(net.values())), cells_of(book, development, target), prior, [])
        prior = _peril_prior(book, whole.course, prior) if whole.series else prior
    return {
        peril: fit(net[peril], cells_of(book, development.filter(peril=peril), target), prior, declared[peril])
        if peril in net
        else Fitted(_unmeasured(book, prior, until))
        for peril in totals
    }


def _may_step(book: Book, declared: list[Selection]) -> Mask:
    """No step is looked for near a declared one, or at all if one without a date rules them out."""
    allowed = np.ones(book.month_count, dtype=bool)
    for step in declared:
        if step.date is None:
            return np.zeros_like(allowed)
        if step.date <= book.valuation_date:
            allowed &= np.abs(book.months.time - in_years(step.date)) > LASTING_MONTHS / 12
    return allowed


def log_declared_level(book: Book, declared: list[Selection]) -> Floats:
    """The logarithm of each month's level, over that before any declared step."""
    taken = (np.log1p(step.value) * book.months.share_from(step.date) for step in declared if step.date)
    return np.asarray(sum(taken, np.zeros(book.month_count)))


def _net_of_declared(book: Book, totals: Totals, declared: list[Selection]) -> Totals:
    level = totals.cover @ np.exp(totals.elasticity * log_declared_level(book, declared))
    level = np.divide(level, totals.cover.sum(axis=1), out=np.ones(len(level)), where=level > 0)
    return replace(totals, actual=totals.actual / level)


def _peril_prior(book: Book, whole: Course, prior: Prior) -> Prior:
    """A peril's usual trend is centred on the whole book's, and the book's likely steps are likely for it too."""
    usual, unusual = prior.trends
    odds = np.full(book.month_count, STEPS_A_YEAR / 12)
    odds[[step.age for step in whole.steps if step.chance > _LIKELY_STEP and not step.is_turn]] = _SHARED_STEP_ODDS
    spread = float(np.hypot(PERIL_SPREAD, whole.trend_error))
    return replace(prior, trends=((usual[0], whole.trend, spread), unusual), step_odds=odds)


def _unmeasured(book: Book, prior: Prior, until: float) -> Course:
    """With nothing to fit, the usual trend, and the doubt that there was before the data."""
    trend = prior.trends[0][1]
    variance = sum(weight * (spread**2 + (mean - trend) ** 2) for weight, mean, spread in prior.trends)
    years = until - np.average(book.months.time, weights=book.monthly_exposure.sum(axis=0))
    return Course(trend, variance**0.5, variance * years**2)
