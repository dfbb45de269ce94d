"""Log-linear trend in frequency and severity, net of changes in the mix of business."""

from collections.abc import Mapping
from datetime import date, timedelta
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.arrays import Floats, Ints, Mask, total_by
from pricing_dagster.errors import SettingsError
from pricing_dagster.features.spec import FeatureSpec
from pricing_dagster.folds.book import BASES, Book
from pricing_dagster.glm.fit import fit_additive
from pricing_dagster.glm.rows import thinned
from pricing_dagster.losses.development import known_shares
from pricing_dagster.losses.peril import TARGETS, PerilExperience
from pricing_dagster.losses.schemas import TREND, TREND_POINTS
from pricing_dagster.losses.settings import Losses
from pricing_dagster.parallel import each
from pricing_dagster.periods import YEAR_DAYS, Quarter, month_start

BOOK_SPREAD, PERIL_SPREAD = 0.10, 0.03  # before the data: of the book's yearly trend, and of a peril's around it
MOST = 0.15  # a steeper estimate is more likely a fault in the data than a trend that will go on
_LEAST_MOVING = 0.25  # under a cap so low that less than this still moves, noise would be multiplied too far
Z90 = 1.6449


def priced_date(valuation: date, settings: Losses) -> date:
    """The mean accident date under the new rates: half the rating period and half a term after they start."""
    effective = settings.effective_date or Quarter.of(valuation).shifted(2).start
    if effective < month_start(valuation, -12):
        raise SettingsError(
            f"review.yaml: losses.effective_date ({effective}) is long before the valuation date ({valuation}). "
            "Update or remove it."
        )
    months, half = divmod(settings.rating_period_months + settings.term_months, 2)
    return month_start(effective, months) + timedelta(days=effective.day - 1 + 15 * half)


def in_years(day: date) -> float:
    return 1970 + (day - date(1970, 1, 1)).days / YEAR_DAYS


def log_linear_trend(time: Floats, index: Floats, variance: Floats) -> tuple[float, float]:
    """The slope of ln(index) and its variance.

    Scatter beyond sampling noise is taken as each year's own luck. Two points cannot tell a trend
    from one odd year, so there the whole slope counts as doubt too.
    """
    design, level = np.column_stack([np.ones(len(time)), time - time.mean()]), np.log(index)

    def fit(weight: Floats) -> tuple[Floats, Floats]:
        covariance = np.linalg.inv(design.T @ (design * weight[:, None]))
        return covariance @ design.T @ (weight * level), covariance

    weight = 1 / variance
    line, covariance = fit(weight)
    if len(time) == 2:
        return float(line[1]), float(covariance[1, 1] + line[1] ** 2)
    scatter = weight @ (level - design @ line) ** 2 - (len(time) - 2)
    luck = max(0.0, scatter / (weight.sum() - np.trace(covariance @ design.T @ (design * weight[:, None] ** 2))))
    line, covariance = fit(1 / (variance + luck))
    return float(line[1]), float(covariance[1, 1])


def fit_trend(
    book: Book,
    capped_claims: pl.DataFrame,
    development: pl.DataFrame,
    coded: Mapping[str, tuple[FeatureSpec, Ints]],
    settings: Losses,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`trend` and `trend_points`."""
    if not book.is_dated and any(selection.what.endswith("trend") for selection in settings.selections):
        raise SettingsError(
            "review.yaml: a trend under losses.selections needs policies with dates or a year. Give them, or remove it."
        )
    perils, exposure = development["peril"].unique(maintain_order=True).to_list(), book.monthly_exposure
    times = book.block_times if book.is_dated else np.zeros(book.block_count)

    def points(job: tuple[str, str, str]) -> list[dict[str, Any]]:
        basis, target, peril = job
        counts, costs = known_shares(development.filter(basis=basis, peril=peril), exposure)
        experience = PerilExperience(book, capped_claims.filter(basis=basis, peril=peril), counts, costs / counts)
        found = _points(experience, target, book.training(basis), times, *coded[basis]) if book.is_dated else []
        return [{"basis": basis, "peril": peril, "target": target, **point} for point in found]

    every = TREND_POINTS.from_rows(
        [point for found in each(points, product(BASES, TARGETS, perils)) for point in found]
    )
    priced = priced_date(book.valuation_date, settings) if book.is_dated else None
    rows = []
    for basis, target in product(BASES, TARGETS):
        for peril, row in zip(
            perils, _shrunk([every.filter(basis=basis, target=target, peril=peril) for peril in perils]), strict=True
        ):
            selected, reason = settings.select(f"{target}_trend", peril, row["estimate"])
            rows.append(
                {
                    "basis": basis,
                    "peril": peril,
                    "target": target,
                    **row,
                    "selected": selected,
                    "reason": reason,
                    "priced_date": priced,
                }
            )
    return TREND.from_rows(rows), every


def share_below_cap(amount: Floats, capped: Floats) -> float:
    """How much capped cost rises when every claim costs 1% more: a claim already at the cap does not move.

    The excess is a load on capped cost, so the trend that is applied must be that of whole claims.

    >>> share_below_cap(np.array([100.0, 700, 5_000]), np.array([100.0, 700, 200]))
    0.8
    """
    return max(float(capped[capped >= amount].sum() / capped.sum()), _LEAST_MOVING)


def _points(
    experience: PerilExperience, target: str, blocks: Mask, times: Floats, spec: FeatureSpec, codes: Ints
) -> list[dict[str, Any]]:
    """Each year's actual over what its own mix of risks would lead one to expect."""
    book, rows = experience.book, experience.rows(target, blocks, codes)
    if rows.claims < 20 or len(np.unique(book.period_of_block[blocks & (book.block_exposure > 0)])) < 2:
        return []
    # The model only has to say how the mix moved, and half a million claim-free terms are plenty for that.
    sample = thinned(rows, np.ones(len(rows)), per_claim=1, least=500_000)[0] if rows.is_poisson else rows
    mix = fit_additive(sample, spec.features, detail=False)
    relativity = np.exp(mix.log_relativity(rows.codes))
    dispersion = rows.dispersion(rows.levelled(relativity))
    if target == "frequency":
        actual, moving = experience.by_block(experience.count), 1.0
        expected = book.by_block(book.exposure * np.exp(mix.log_relativity(codes))[book.term]) * experience.count_factor
    else:
        paid = experience.paid(blocks)
        at, moving = experience.block[paid], share_below_cap(experience.amount[paid], experience.capped[paid])
        actual, expected = (
            total_by(at, values, book.block_count) for values in (rows.weight * rows.observed / relativity, rows.weight)
        )
    actual, expected, timed = (book.by_period(values * blocks) for values in (actual, expected, expected * times))
    claims = expected * rows.claims / expected.sum()
    return [
        {
            "period": period,
            "label": book.label(period),
            "time": timed[period] / expected[period],
            "index": (actual[period] / expected[period] / (actual.sum() / expected.sum())) ** (1 / moving),
            "standard_error": np.sqrt(dispersion / claims[period]) / moving,
        }
        for period in np.flatnonzero((claims >= 3) & (actual > 0)).tolist()
    ]


def _shrunk(perils: list[pl.DataFrame]) -> list[dict[str, Any]]:
    """Each peril's trend, drawn towards the book's and the book's towards nothing, as far as its noise warrants."""
    fits = [
        log_linear_trend(p["time"].to_numpy(), p["index"].to_numpy(), p["standard_error"].to_numpy() ** 2)
        if p.height > 1
        else (0.0, 1e6)
        for p in perils
    ]
    slope, variance = np.array(fits).T
    prior = BOOK_SPREAD**2 + PERIL_SPREAD**2 * np.eye(len(perils))
    gain = prior @ np.linalg.inv(prior + np.diag(variance))
    mean, spread = np.clip(gain @ slope, np.log1p(-MOST), np.log1p(MOST)), np.sqrt(np.diag(prior - gain @ prior))
    return [
        {
            "years": points.height,
            "fitted": np.expm1(slope[i]) if points.height > 1 else None,
            "standard_error": min(np.sqrt(variance[i]), np.hypot(BOOK_SPREAD, PERIL_SPREAD))
            if points.height > 1
            else spread[i],
            "estimate": np.expm1(mean[i]),
            "lower": np.expm1(mean[i] - Z90 * spread[i]),
            "upper": np.expm1(mean[i] + Z90 * spread[i]),
        }
        for i, points in enumerate(perils)
    ]
