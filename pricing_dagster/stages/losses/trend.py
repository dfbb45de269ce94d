"""Trend, steps and seasons in frequency and severity, net of changes in the mix of business."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Z90, Floats, Ints, Mask
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.parallel import each
from pricing_dagster.core.periods import Months, in_years, month_start
from pricing_dagster.stages.features.spec import FeatureSpec
from pricing_dagster.stages.folds.book import BASES, Basis, Book
from pricing_dagster.stages.losses.course import LASTING_MONTHS, STEPS_A_YEAR, Course, Prior, Series, fit_course
from pricing_dagster.stages.losses.peril import TARGETS, Target
from pricing_dagster.stages.losses.projection import lagged, new_cover, priced_date
from pricing_dagster.stages.losses.schemas import SEASONS, STEPS, TREND, TREND_POINTS
from pricing_dagster.stages.losses.series import Totals, as_series, cells_of, observe, together
from pricing_dagster.stages.losses.settings import Losses, Selection

# Before the data: most yearly trends are mild, and some are not. Each is (weight, mean, standard deviation).
PRIORS = {
    "frequency": Prior(((0.8, 0.0, 0.03), (0.2, 0.0, 0.15))),
    "severity": Prior(((0.75, 0.0, 0.08), (0.25, 0.0, 0.2))),
}
PERIL_SPREAD = 0.03  # of a peril's trend around the book's
_CLEAR_STEP = 0.8  # the chance at which a step in the whole book is looked for in each peril
_SHARED_STEP_ODDS = 2.0
_WITHIN_YEAR = 0.5  # where rows give only a year, lapses and growth tilt the claims of its months
_UNFINISHED = 0.8
_SHORT_TERM = 11  # months


@dataclass(frozen=True)
class Timing:
    """`lag` is the years from a row's own dates to its accidents: half a term for policy years, and otherwise 0.

    `open_year` is a last policy year whose terms are only partly earned.
    """

    term_months: float
    lag: float = 0.0
    by_year: bool = False
    open_year: int | None = None


@dataclass(frozen=True)
class _Fit:
    """`series` is None where there is nothing to fit."""

    course: Course
    series: Series | None = None
    ages: Ints | None = None


def fit_trend(
    book: Book,
    capped_claims: pl.DataFrame,
    development: pl.DataFrame,
    coded: Mapping[Basis, tuple[FeatureSpec, Ints]],
    timing: Timing,
    settings: Losses,
) -> tuple[pl.DataFrame, ...]:
    """`trend`, `trend_points`, `steps` and `seasons`."""
    if not book.is_dated and any(selection.what.endswith(("trend", "step")) for selection in settings.selections):
        raise SettingsError(
            "review.yaml: a trend or step under losses.selections needs policies with dates or a year. Give them, or "
            "remove it."
        )
    perils = development["peril"].unique(maintain_order=True).to_list()
    priced = priced_date(book.valuation_date, settings, timing.term_months) if book.is_dated else None

    def totals(job: tuple[Basis, str]) -> dict[Target, Totals]:
        if priced is None:
            return {}
        basis, peril = job
        own = {"basis": basis, "peril": peril}
        return observe(book, capped_claims.filter(**own), development.filter(**own), basis, *coded[basis])

    observed = dict(zip(product(BASES, perils), each(totals, product(BASES, perils)), strict=True))

    def fits(job: tuple[Basis, Target]) -> dict[str, _Fit]:
        basis, target = job
        if priced is None:
            return dict.fromkeys(perils, _Fit(Course()))
        months = lagged(book.months, timing.lag, timing.open_year)
        # What matters of the judged basis is how well it reaches the holdout.
        holdout = np.average(months.time, weights=book.holdout @ book.monthly_exposure)
        until = in_years(priced) if basis == "release" else float(holdout)
        own = {peril: observed[basis, peril].get(target) for peril in perils}
        prior = replace(PRIORS[target], within_year=_WITHIN_YEAR * (timing.by_year and target == "frequency"))
        return _fit_perils(book, months, own, development.filter(basis=basis), target, prior, until, settings)

    fitted = dict(zip(product(BASES, TARGETS), each(fits, product(BASES, TARGETS)), strict=True))
    cover = new_cover(book.valuation_date, settings, timing.term_months) if priced else None
    trend, points, steps, seasons = [], [], [], []
    for basis, target, peril in product(BASES, TARGETS, perils):
        key = {"basis": basis, "peril": peril, "target": target}
        fit = fitted[basis, target][peril]
        trend.append(key | _trend_row(book, fit, peril, target, settings) | _when(priced, timing))
        if cover:
            declared = settings.steps_of(target, peril)
            points += [key | point for point in _points(book, fit, declared)]
            steps += [key | step for step in _steps(book, fit.course, declared, *cover)]
            weight = _cover_by_season(book, timing, *cover)
            if target == "severity":  # a month's claims weigh its severity, so that cost averages 1 too
                weight = weight * np.exp(fitted[basis, "frequency"][peril].course.seasons)
            seasons += [key | season for season in _seasons(fit.course, weight)]
    return TREND.from_rows(trend), TREND_POINTS.from_rows(points), STEPS.from_rows(steps), SEASONS.from_rows(seasons)


def unfinished_year(book: Book) -> int | None:
    """The last year, if its rows hold much less cover each than those of the year before."""
    rows = book.by_period(np.bincount(book.block, minlength=book.block_count).astype(float))
    cover = (book.by_period(book.block_exposure) / np.maximum(rows, 1))[rows > 0]
    is_unfinished = len(cover) > 1 and cover[-1] < _UNFINISHED * cover[-2]
    return int(book.term_starts.dt.year().to_numpy().max()) if is_unfinished else None


def _when(priced: date | None, timing: Timing) -> dict[str, Any]:
    return {
        "priced_date": priced,
        "term_months": timing.term_months,
        "lag_years": timing.lag,
        "open_year": timing.open_year,
    }


def _fit_perils(
    book: Book,
    months: Months,
    totals: Mapping[str, Totals | None],
    development: pl.DataFrame,
    target: Target,
    prior: Prior,
    until: float,
    settings: Losses,
) -> dict[str, _Fit]:
    """The whole book is fitted first, and what it shows is each peril's prior."""

    def fit(own: Totals, cells: Ints, prior: Prior, declared: list[Selection]) -> _Fit:
        series, ages = as_series(own, cells)
        if len(ages) < 2 or series.ratio.max() <= 0:
            return _Fit(_unmeasured(book, prior, until))
        prior = replace(prior, step_odds=prior.step_odds * _may_step(book, declared))
        return _Fit(fit_course(series, months, prior, until), series, ages)

    declared = {peril: settings.steps_of(target, peril) for peril in totals}
    net = {peril: _net_of(book, own, declared[peril]) for peril, own in totals.items() if own}
    if net and len(totals) > 1:
        whole = fit(together(list(net.values())), cells_of(book, development, target), prior, [])
        prior = _following(book, whole.course, prior) if whole.series else prior
    return {
        peril: fit(net[peril], cells_of(book, development.filter(peril=peril), target), prior, declared[peril])
        if peril in net
        else _Fit(_unmeasured(book, prior, until))
        for peril in totals
    }


def _may_step(book: Book, declared: list[Selection]) -> Mask:
    """No step is looked for near a declared one, or at all if one without a date rules them out."""
    allowed = np.ones(book.month_count, dtype=bool)
    for step in declared:
        if step.date is None:
            return ~np.ones_like(allowed)
        if step.date <= book.valuation_date:
            allowed &= np.abs(book.months.time - in_years(step.date)) > LASTING_MONTHS / 12
    return allowed


def _declared_level(book: Book, declared: list[Selection]) -> Floats:
    """The logarithm of each month's level, over that before any declared step."""
    taken = (np.log1p(step.value) * book.months.share_from(step.date) for step in declared if step.date)
    return np.asarray(sum(taken, np.zeros(book.month_count)))


def _net_of(book: Book, totals: Totals, declared: list[Selection]) -> Totals:
    level = totals.cover @ np.exp(totals.moving * _declared_level(book, declared))
    level = np.divide(level, totals.cover.sum(axis=1), out=np.ones(len(level)), where=level > 0)
    return replace(totals, actual=totals.actual / level)


def _following(book: Book, whole: Course, prior: Prior) -> Prior:
    (usual, _, _), unusual = prior.trends
    odds = np.full(book.month_count, STEPS_A_YEAR / 12)
    odds[[step.age for step in whole.steps if step.chance > _CLEAR_STEP and not step.is_turn]] = _SHARED_STEP_ODDS
    spread = float(np.hypot(PERIL_SPREAD, whole.trend_error))
    return replace(prior, trends=((usual, whole.trend, spread), unusual), step_odds=odds)


def _unmeasured(book: Book, prior: Prior, until: float) -> Course:
    """With nothing to fit, the usual trend, and the doubt that there was before the data."""
    trend = prior.trends[0][1]
    variance = sum(weight * (spread**2 + (mean - trend) ** 2) for weight, mean, spread in prior.trends)
    years = until - np.average(book.months.time, weights=book.monthly_exposure.sum(axis=0))
    return Course(trend, variance**0.5, variance * years**2)


def log_linear_trend(time: Floats, index: Floats, variance: Floats) -> float:
    """The slope of ln(index) by weighted least squares."""
    return float(np.polyfit(time - time.mean(), np.log(index), 1, w=variance**-0.5)[0])


def _trend_row(book: Book, fit: _Fit, peril: str, target: Target, settings: Losses) -> dict[str, Any]:
    course = fit.course
    years = [point for point in _points(book, fit, []) if point["span"] == "year"]
    time, index, error = (np.array([point[name] for point in years]) for name in ("time", "index", "standard_error"))
    estimate = float(np.expm1(course.trend))
    selected, reason = settings.select(f"{target}_trend", peril, estimate)
    return {
        "years": len(years),
        "fitted": np.expm1(log_linear_trend(time, index, error**2)) if len(years) > 1 else None,
        "standard_error": course.trend_error,
        "estimate": estimate,
        "lower": np.expm1(course.trend - Z90 * course.trend_error),
        "upper": np.expm1(course.trend + Z90 * course.trend_error),
        "selected": selected,
        "reason": reason,
        "projection_error": course.projection_variance**0.5,
    }


def _points(book: Book, fit: _Fit, declared: list[Selection]) -> Iterator[dict[str, Any]]:
    """The level of each year and of each quarter, net of mix and of seasons."""
    if fit.series is None or fit.ages is None:
        return
    series = fit.series
    weight = 1 / series.variance
    time = series.cover @ book.months.time
    declared_level = series.cover @ _declared_level(book, declared)
    seasons = series.cover @ fit.course.seasons[book.months.of_year]
    ratio = series.ratio * np.exp(series.moving * (declared_level - seasons))
    ratio = ratio / np.average(ratio, weights=weight)
    period = book.period_of_month[fit.ages]
    for span, group in (("year", period), ("quarter", -((fit.ages - fit.ages[0]) // 3))):
        for number, at in enumerate(group == each_group for each_group in np.unique(group)):
            index = np.average(ratio[at], weights=weight[at])
            if index > 0 and weight[at].sum() >= 2:
                yield {
                    "span": span,
                    "number": number,
                    "period": period[at][0],
                    "label": book.label(period[at][0]),
                    "time": np.average(time[at], weights=weight[at]),
                    "index": index ** (1 / series.moving),
                    "standard_error": weight[at].sum() ** -0.5 / series.moving,
                    "declared_level": np.exp(np.average(declared_level[at], weights=weight[at])),
                }


def _steps(
    book: Book, course: Course, declared: list[Selection], months: Months, cover: Floats
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [
        {
            "kind": "turn" if step.is_turn else "step",
            "date": month_start(book.valuation_date, -step.age),
            "change": np.expm1(step.size),
            "chance": step.chance,
            "weight": float(step.is_lasting),
        }
        for step in course.steps
    ]
    for step in declared:
        weight = round(float(cover @ months.share_from(step.date)), 12) if step.date else 0.0
        if step.date and not weight:
            raise SettingsError(
                f"review.yaml: the {step.what} of {step.date} comes after all the cover that the new rates will buy. "
                "Correct its date, or remove it."
            )
        rows.append({"kind": "step", "date": step.date, "change": step.value, "weight": weight, "reason": step.reason})
    return sorted(rows, key=lambda row: str(row["date"]))


def _seasons(course: Course, weight: Floats) -> list[dict[str, Any]]:
    factor = np.exp(course.seasons)
    factor /= np.average(factor, weights=weight)
    return [{"month": month + 1, "factor": factor[month], "error": course.season_errors[month]} for month in range(12)]


def _cover_by_season(book: Book, timing: Timing, months: Months, cover: Floats) -> Floats:
    """Short terms may be bought more in some months. The latest year shows which, once its growth is taken out."""
    even = np.bincount(months.of_year, cover, 12)
    exposure = book.monthly_exposure.sum(axis=0)
    latest, before = exposure[:12], exposure[12:24]
    if timing.term_months >= _SHORT_TERM or len(before) < 12 or min(latest.sum(), before.sum()) <= 0:
        return even
    steady = latest * (latest.sum() / before.sum()) ** (np.arange(12) / 12)
    bought = even * np.bincount(book.months.of_year[:12], steady, 12)
    return np.asarray(bought if bought.any() else even)
