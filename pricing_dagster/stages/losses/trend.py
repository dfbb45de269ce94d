"""Trend, steps and seasons in frequency and severity, net of changes in the mix of business."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import date
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Z90, Floats, Ints
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.parallel import each
from pricing_dagster.core.periods import DAY, Months, in_years, month_start
from pricing_dagster.stages.features.spec import FeatureSpec
from pricing_dagster.stages.folds.book import BASES, Basis, Book
from pricing_dagster.stages.folds.years import YearWeights
from pricing_dagster.stages.losses.course import Course, Prior
from pricing_dagster.stages.losses.peril import TARGETS, Target
from pricing_dagster.stages.losses.peril_courses import Fitted, fit_courses, log_declared_level
from pricing_dagster.stages.losses.projection import lagged, new_cover, priced_date
from pricing_dagster.stages.losses.schemas import SEASONS, STEPS, TREND, TREND_POINTS
from pricing_dagster.stages.losses.series import Totals, observe
from pricing_dagster.stages.losses.settings import Losses, Selection

# Before the data: most yearly trends are mild, and some are not. Each is (weight, mean, standard deviation).
PRIORS = {
    "frequency": Prior(((0.8, 0.0, 0.03), (0.2, 0.0, 0.15))),
    "severity": Prior(((0.75, 0.0, 0.08), (0.25, 0.0, 0.2))),
}
_WITHIN_YEAR = 0.5  # where rows give only a year, lapses and growth tilt the claims of its months
_UNFINISHED = 0.8  # of the year before's cover for each row
_LEAST_INFORMATION = 2  # 1 / variance, for a point to be shown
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
    weight = YearWeights(book, "level").of_months

    def totals(job: tuple[Basis, str]) -> dict[Target, Totals]:
        if priced is None:
            return {}
        basis, peril = job
        own = {"basis": basis, "peril": peril}
        found = observe(book, capped_claims.filter(**own), development.filter(**own), basis, *coded[basis])
        weighted = {target: own.weighted(weight) for target, own in found.items()}
        return {target: own for target, own in weighted.items() if own.actual.any()}

    observed = dict(zip(product(BASES, perils), each(totals, product(BASES, perils)), strict=True))

    def fits(job: tuple[Basis, Target]) -> dict[str, Fitted]:
        basis, target = job
        if priced is None:
            return dict.fromkeys(perils, Fitted(Course()))
        months = lagged(book.months, timing.lag, timing.open_year)
        # What matters of the judged basis is how well it reaches the holdout.
        holdout = np.average(months.time, weights=book.holdout @ book.monthly_exposure)
        until = in_years(priced) if basis == "release" else float(holdout)
        own = {peril: observed[basis, peril].get(target) for peril in perils}
        prior = PRIORS[target]
        if timing.by_year and target == "frequency":
            prior = replace(prior, within_year=_WITHIN_YEAR)
        return fit_courses(book, months, own, development.filter(basis=basis), target, prior, until, settings)

    fitted = dict(zip(product(BASES, TARGETS), each(fits, product(BASES, TARGETS)), strict=True))
    cover = new_cover(book.valuation_date, settings, timing.term_months) if priced else None
    trend = []
    points = []
    steps = []
    seasons = []
    for basis, target, peril in product(BASES, TARGETS, perils):
        key = {"basis": basis, "peril": peril, "target": target}
        fit = fitted[basis, target][peril]
        trend.append(key | _trend_row(book, fit, peril, target, settings) | _when(book, priced, timing))
        if cover:
            declared = settings.steps_of(target, peril)
            points += [key | asdict(point) for point in _points(book, fit, declared)]
            steps += [key | step for step in _steps(book, fit.course, declared, *cover)]
            by_season = _cover_by_season(book, timing, *cover)
            if target == "severity":  # a month's claims weigh its severity, so that cost averages 1 too
                by_season = by_season * np.exp(fitted[basis, "frequency"][peril].course.seasons)
            seasons += [key | season for season in _seasons(fit.course, by_season)]
    return TREND.from_rows(trend), TREND_POINTS.from_rows(points), STEPS.from_rows(steps), SEASONS.from_rows(seasons)


def unfinished_year(book: Book) -> int | None:
    """The last year, if its rows hold much less cover each than those of the year before."""
    rows = book.by_period(np.bincount(book.block, minlength=book.block_count).astype(float))
    cover = (book.by_period(book.block_exposure) / np.maximum(rows, 1))[rows > 0]
    is_unfinished = len(cover) > 1 and cover[-1] < _UNFINISHED * cover[-2]
    return int(book.term_starts.dt.year().to_numpy().max()) if is_unfinished else None


def _when(book: Book, priced: date | None, timing: Timing) -> dict[str, Any]:
    return {
        "priced_date": priced,
        "future_years": in_years(priced) - in_years(book.valuation_date + DAY) if priced else 0.0,
        "term_months": timing.term_months,
        "lag_years": timing.lag,
        "open_year": timing.open_year,
    }


def log_linear_trend(time: Floats, index: Floats, variance: Floats) -> float:
    """The slope of ln(index) by weighted least squares."""
    return float(np.polyfit(time - time.mean(), np.log(index), 1, w=variance**-0.5)[0])


@dataclass(frozen=True)
class _Point:
    """The level in one year or quarter: a row of `trend_points`."""

    span: str
    number: int
    period: int
    label: str
    time: float
    index: float
    standard_error: float
    declared_level: float


def _trend_row(book: Book, fit: Fitted, peril: str, target: Target, settings: Losses) -> dict[str, Any]:
    course = fit.course
    years = [point for point in _points(book, fit, []) if point.span == "year"]
    time = np.array([point.time for point in years])
    index = np.array([point.index for point in years])
    error = np.array([point.standard_error for point in years])
    estimate = float(np.expm1(course.trend))
    selected, reason = settings.select(f"{target}_trend", peril, estimate, "past")
    future, future_reason = settings.select(f"{target}_trend", peril, estimate, "future")
    return {
        "years": len(years),
        "fitted": np.expm1(log_linear_trend(time, index, error**2)) if len(years) > 1 else None,
        "standard_error": course.trend_error,
        "estimate": estimate,
        "lower": np.expm1(course.trend - Z90 * course.trend_error),
        "upper": np.expm1(course.trend + Z90 * course.trend_error),
        "selected": selected,
        "reason": reason,
        "future": future,
        "future_reason": future_reason,
        "projection_error": course.projection_variance**0.5,
    }


def _points(book: Book, fit: Fitted, declared: list[Selection]) -> Iterator[_Point]:
    """The level of each year and of each quarter, net of mix and of seasons."""
    if fit.series is None or fit.ages is None:
        return
    series = fit.series
    weight = 1 / series.variance
    time = series.cover @ book.months.time
    declared_level = series.cover @ log_declared_level(book, declared)
    seasons = series.cover @ fit.course.seasons[book.months.of_year]
    ratio = series.ratio * np.exp(series.elasticity * (declared_level - seasons))
    ratio = ratio / np.average(ratio, weights=weight)
    period = book.period_of_month[fit.ages]
    for span, group in (("year", period), ("quarter", -((fit.ages - fit.ages[0]) // 3))):
        for number, at in enumerate(group == each_group for each_group in np.unique(group)):
            index = np.average(ratio[at], weights=weight[at])
            if index > 0 and weight[at].sum() >= _LEAST_INFORMATION:
                yield _Point(
                    span=span,
                    number=number,
                    period=period[at][0],
                    label=book.label(period[at][0]),
                    time=np.average(time[at], weights=weight[at]),
                    index=index ** (1 / series.elasticity),
                    standard_error=weight[at].sum() ** -0.5 / series.elasticity,
                    declared_level=np.exp(np.average(declared_level[at], weights=weight[at])),
                )


def _steps(
    book: Book, course: Course, declared: list[Selection], months: Months, cover: Floats
) -> list[dict[str, Any]]:
    """The steps that were found and those declared. A declared one's weight is the share of the new cover after it."""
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
    """Each calendar month's factor, scaled to average 1 over `weight`."""
    factor = np.exp(course.seasons)
    factor /= np.average(factor, weights=weight)
    return [{"month": month + 1, "factor": factor[month], "error": course.season_errors[month]} for month in range(12)]


def _cover_by_season(book: Book, timing: Timing, months: Months, cover: Floats) -> Floats:
    """Short terms may be bought more in some months. The latest year shows which, once its growth is taken out."""
    even = np.bincount(months.of_year, cover, 12)
    exposure = book.monthly_exposure.sum(axis=0)
    latest = exposure[:12]
    before = exposure[12:24]
    if timing.term_months >= _SHORT_TERM or len(before) < 12 or min(latest.sum(), before.sum()) <= 0:
        return even
    without_growth = latest * (latest.sum() / before.sum()) ** (np.arange(12) / 12)
    bought = even * np.bincount(book.months.of_year[:12], without_growth, 12)
    return np.asarray(bought if bought.any() else even)
