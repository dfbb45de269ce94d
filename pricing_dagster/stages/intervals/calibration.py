"""Calibrating each interval on outcomes that its model never saw."""

from typing import Any

import numpy as np
import polars as pl
from scipy.special import chdtrc

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.stages.intervals.conformal import POWERS, conformal_bound, conformal_scores, steadied
from pricing_dagster.stages.intervals.schemas import CONFORMAL_CALIBRATION, REFERRAL
from pricing_dagster.stages.intervals.settings import Intervals
from pricing_dagster.stages.models.validation import Validation

BIN_SIZE = 150  # outcomes, to measure coverage on
BAND_SIZE = 300  # outcomes, to set a bound from
MOST_BANDS = 10
SIGNIFICANCE = 0.05  # at which coverage is taken to vary with risk
_MATERIAL_RANGE = 0.02  # of coverage, between bands
_LEAST_MISS = 0.15  # a claim's interval reaches at least this far either way
_WHOLE_YEAR = (0.9, 1.1)  # years of cover
_ENOUGH_WHOLE_YEARS = 1_000
_LONGEST_TERM = 5  # years
Outcomes = dict[tuple[str, str | None], tuple[Floats, Floats]]


def outcomes(valid: Validation) -> Outcomes:
    """Actual and predicted for each interval and peril, at the priced level."""
    claims = valid.claims
    prices = valid.prices
    single = claims.count == 1  # the mean of several claims varies less than one claim does
    found: Outcomes = {("claim_cost", None): (claims.cost[single], prices.severity[claims.at[single]])}
    if len(valid.models.perils) > 1:
        for number, peril in enumerate(valid.models.perils):
            own = single & (claims.peril == number)
            found["claim_cost", peril] = claims.cost[own], prices.severities[number][claims.at[own]]
    found["annual_loss", None] = _annual_losses(valid)
    return {key: (actual, steadied(predicted)) for key, (actual, predicted) in found.items()}


def _annual_losses(valid: Validation) -> tuple[Floats, Floats]:
    """A term and its renewal make one year. Part-years are left out where enough whole ones remain.

    The total of a cell or a fleet says nothing of one policy's year, and is always left out.
    """
    policy = np.unique(valid.column("policy"), return_inverse=True)[1]
    expected = valid.prices.pure_premium * valid.exposure
    actual = np.maximum(valid.amount, 0) * expected / valid.expected_amount
    actual, expected, years = (
        total_by(policy, values, int(policy.max()) + 1) for values in (actual, expected, valid.exposure)
    )
    whole = (years > _WHOLE_YEAR[0]) & (years < _WHOLE_YEAR[1])
    chosen = whole if whole.sum() >= _ENOUGH_WHOLE_YEARS else years <= _LONGEST_TERM
    return actual[chosen], expected[chosen]


def equal_bins(predicted: Floats, count: int) -> Ints:
    """Bins of about equal size, lowest first. Equal predictions share a bin, so there may be fewer."""
    if not len(predicted):
        return np.zeros(0, dtype=np.intp)
    edges = np.unique(np.quantile(predicted, np.arange(1, count) / count, method="higher"))
    return np.searchsorted(edges[edges > predicted.min()], predicted, side="right")


def needs_bands(scores: Floats, predicted: Floats, level: float) -> bool:
    """Whether one bound would cover some risks clearly and materially less than others, by a chi-squared test."""
    bins = equal_bins(predicted, min(MOST_BANDS, len(scores) // BIN_SIZE))
    size = np.bincount(bins)
    if len(size) < 2:
        return False
    coverage = np.bincount(bins, scores <= conformal_bound(scores, level)) / size
    chi_squared = size @ (coverage - np.average(coverage, weights=size)) ** 2 / (level * (1 - level))
    return bool(np.ptp(coverage) > _MATERIAL_RANGE and chdtrc(len(size) - 1, chi_squared) < SIGNIFICANCE)


def _missed_at_least(actual: Floats, predicted: Floats) -> Floats:
    """A fixed benefit can be predicted all but exactly, and the next model's level will still differ a little."""
    return np.where(np.abs(actual / predicted - 1) < _LEAST_MISS, predicted * (1 + _LEAST_MISS), actual)


def calibrate(calibration: Validation, holdout: Validation, settings: Intervals) -> pl.DataFrame:
    """Whether to calibrate by risk band is decided before the holdout, and holds for both bases."""
    rows: list[dict[str, Any]] = []
    banded: dict[tuple[str, str | None], bool] = {}
    for basis, valid in (("judged", calibration), ("release", holdout)):
        for (kind, peril), (actual, predicted) in outcomes(valid).items():
            # An annual interval starts at zero, so only losses above the prediction can fall outside it.
            scores = conformal_scores(
                _missed_at_least(actual, predicted) if kind == "claim_cost" else np.maximum(actual, predicted),
                predicted,
                settings.score,
                POWERS[kind],
            )
            if basis == "judged":
                # The chance of a year without a claim falls as risk rises, so no one bound suits annual losses.
                banded[kind, peril] = kind == "annual_loss" or needs_bands(scores, predicted, settings.level)
            band = equal_bins(predicted, min(MOST_BANDS, len(scores) // BAND_SIZE) if banded[kind, peril] else 1)
            fixed = {
                "basis": basis,
                "interval": kind,
                "peril": peril,
                "score": settings.score,
                "power": POWERS[kind],
                "level": settings.level,
            }
            for number in range(band.max(initial=0) + 1):
                in_band = band == number
                bound = conformal_bound(scores[in_band], settings.level)
                own = {
                    "band": number,
                    "band_from": predicted[in_band].min() if number else 0.0,
                    "size": int(in_band.sum()),
                    "bound": bound if np.isfinite(bound) else None,
                }
                rows.append(fixed | own)
    return CONFORMAL_CALIBRATION.from_rows(rows)


def fit_referral(latest: Validation, share: float) -> pl.DataFrame:
    """At power 2 every claim interval has the same relative width, so referral ranks doubt about the price itself."""
    uncertainty = latest.models.uncertainty(latest.codes, latest.prices)
    # A hair above the quantile, so that rounding cannot refer a risk that sits exactly on it.
    threshold = float(np.quantile(uncertainty, 1 - share, method="higher")) * (1 + 1e-9)
    return REFERRAL.from_rows([{"threshold": threshold, "share": float(np.mean(uncertainty > threshold))}])
