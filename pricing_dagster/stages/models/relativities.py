"""The additive model of frequency or of severity, made robust to a few very large costs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pricing_dagster.core.arrays import Floats, weighted_quantile
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.glm.fit import fit_additive, fit_residual_effects, fit_size, flat
from pricing_dagster.stages.glm.rows import Rows

LEAST_TO_COMPARE = 2  # rows with a claim
_LIGHT_QUANTILE = (0.998,)
_USUAL_CLAIM_QUANTILES = (0.95, 0.98, 0.995, 1.0)
_LEAST_TAIL = 0.01  # of rows winsorized, for the cost taken off to be worth a model of its own


def winsorize_severity(rows: Rows, predicted: Floats, quantiles: Sequence[float] = _LIGHT_QUANTILE) -> Rows:
    """Cap actual over expected, so that no one claim decides a relativity. Frequency rows are left as they are.

    The limit L is at whichever of `quantiles` estimates relativities most precisely: for the ratio r, it has the
    greatest E[r; r <= L]^2 / var(min(r, L)). The cost taken off returns when the model is balanced.
    """
    if rows.is_poisson:
        return rows
    ratio = rows.observed / predicted

    def precision(limit: float) -> float:
        sensitivity = np.average(ratio * (ratio <= limit), weights=rows.weight)
        return float(sensitivity**2 / (np.var(np.minimum(ratio, limit)) + 1e-12))

    limit = max(weighted_quantile(ratio, rows.weight, np.array(quantiles)), key=precision)
    return replace(rows, observed=np.where(ratio > limit, limit * predicted, rows.observed))


@dataclass(frozen=True)
class Glm:
    """The relativities of the `usual` claim, and what the `tail` that winsorizing took off adds. Frequency has none."""

    usual: Additive
    tail: Additive | None = None
    converged: bool = True

    @property
    def additive(self) -> Additive:
        return self.usual if self.tail is None else replace(self.usual.plus(self.tail), variances=self.usual.variances)


def fit_glm(rows: Rows, features: Sequence[Feature], size: Additive | None = None) -> Glm:
    """However few the claims, a feature is priced as far as they bear it out. `size` saves severity one fit."""
    if np.count_nonzero(rows.observed) < LEAST_TO_COMPARE:
        return Glm(flat(features))
    if rows.is_poisson:
        frequency = fit_additive(rows, features)
        return Glm(frequency, converged=frequency.converged)
    # A cost is extreme only for its own risk, so each risk's usual claim is estimated before any cost is winsorized.
    size = size or fit_size(rows, features)
    winsorized = winsorize_severity(rows, np.exp(size.log_relativity(rows.codes)), _USUAL_CLAIM_QUANTILES)
    is_guided = any(feature.guidance.always_with or feature.guidance.smoothing for feature in features)
    usual = fit_additive(winsorized, features, detail=is_guided or not size.is_flat)
    converged = size.converged and usual.converged
    if np.mean(winsorized.observed < rows.observed) < _LEAST_TAIL:
        return Glm(usual, converged=converged)
    # Large claims may fall on some risks more than others. Where that is significant, it is priced.
    offset = usual.log_relativity(rows.codes)
    tail = fit_residual_effects(winsorize_severity(rows, np.exp(offset)), features, offset, step=True)
    return Glm(usual, None if tail.is_flat else tail, converged and tail.converged)
