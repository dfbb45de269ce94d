"""Severity through time, where each row is the total of many claims and so hides its large losses from the cap.

A row's total, in units of its usual claim, is its n ordinary claims and a Poisson number k of large losses. Given k it
is taken as gamma, with mean n + k x size and variance n x scatter + k x (size x 0.7)^2. The mixture is fitted by
maximum likelihood, and each date's level by EM (Dempster, Laird and Rubin, 1977). No cost leaves the price.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.special import chdtri, gammaln, logsumexp, ndtri

from pricing_dagster.core.arrays import Floats, total_by
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.convergence import warn_not_converged
from pricing_dagster.stages.glm.fit import fit_additive, fit_size
from pricing_dagster.stages.glm.rows import Rows

_CELL_CLAIMS = 3  # for each row, on average. With fewer, the cap finds a large loss.
_LEAST_ROWS = 5  # for each date, on average, to say which stand out
_SIZE_SPREAD = 0.7  # of large losses, over their mean
_COUNTS = np.arange(10)[:, None]  # of large losses in a row
_MANY = 3.0  # large losses expected, past which a row's total is one gamma
_START_SIZES = (15.0, 60.0, 250.0)
_START_SHARES = (0.1, 0.5)  # large losses' cost over ordinary claims'
_RANGES = ((1e-3, 100), (1e-6, 0.02), (8, 1e5), (0.05, 20))  # of scatter, chance, size and level
_SAMPLE = 1_000  # rows, which are plenty for the mixture's four numbers
_LEAST_GAIN = 5.0  # the log-likelihood that large losses must add
_LEAST_FREE = 0.5  # of claims, in rows with no large loss. With less, too little shows what is ordinary.
_DRIFT_FALSE_ALARMS = 0.005
_NO_SCATTER = 1e-3  # as where every claim is a fixed benefit
_NO_CHANCE = 1e-12
_ROUNDS = 4
_EM_STEPS = 10
_DIFFERENCE_STEP = 0.01  # for a numerical derivative


@dataclass(frozen=True)
class OrdinaryCost:
    """Each row's relativity and its date's level, and that level's relative variance for each claim."""

    relativity: Floats
    level: Floats
    dispersion: float


@dataclass(frozen=True)
class _Mixture:
    """The variance of an ordinary claim, and the chance and the size of a large loss."""

    scatter: float
    chance: float
    size: float

    def parts(self, ratio: Floats, claims: Floats) -> tuple[Floats, Floats, Floats]:
        """For each number of large losses and each row: ln(density), the gamma's shape, and total over mean."""
        expected_losses = self.chance * claims
        is_many = expected_losses > _MANY
        losses = np.where(is_many, expected_losses, _COUNTS)
        mean = claims + losses * self.size
        # Where their number is not given, its own Poisson variance adds 1 for each.
        each_loss = self.size**2 * np.where(is_many, _SIZE_SPREAD**2 + 1, _SIZE_SPREAD**2)
        shape = mean**2 / (claims * self.scatter + losses * each_loss)
        prior = np.where(
            is_many, -np.log(len(_COUNTS)), _COUNTS * np.log(expected_losses) - expected_losses - gammaln(_COUNTS + 1)
        )
        over_mean = ratio * claims / mean
        return prior + shape * (np.log(shape * over_mean) - over_mean) - gammaln(shape), shape, over_mean

    def likelihood(self, ratio: Floats, claims: Floats) -> float:
        return float(logsumexp(self.parts(ratio, claims)[0], axis=0).sum())

    def expected(self, ratio: Floats, claims: Floats) -> tuple[Floats, Floats]:
        """Each row's ratio once its likely large losses are allowed for, and the weight that it then deserves."""
        density, shape, over_mean = self.parts(ratio, claims)
        weight = np.exp(density - logsumexp(density, axis=0)) * shape
        return (weight * over_mean).sum(axis=0) / weight.sum(axis=0), weight.sum(axis=0)

    def dispersion(self, ratio: Floats, claims: Floats) -> float:
        """The sandwich variance of a level, for each claim: sum(score^2) / (sum of its slopes)^2 x claims."""

        def score(scale: float) -> Floats:
            ordinary, weight = self.expected(ratio * scale, claims)
            return np.asarray(weight * (ordinary - 1))

        slope = (score(1 + _DIFFERENCE_STEP) - score(1 - _DIFFERENCE_STEP)).sum() / (2 * _DIFFERENCE_STEP)
        return float((score(1) ** 2).sum() * claims.sum() / max(slope, 1e-9) ** 2)


def _fit_mixture(ratio: Floats, claims: Floats, start: _Mixture | None) -> tuple[_Mixture, float]:
    """With the factor on the level, as large losses lower that of ordinary claims."""
    from scipy.optimize import minimize  # slow to import, and seldom needed

    sample = np.random.default_rng(0).permutation(len(ratio))[:_SAMPLE]
    ratio = ratio[sample]
    claims = claims[sample]

    def loss(logs: Floats) -> float:
        *numbers, level = np.exp(logs)
        return -_Mixture(*numbers).likelihood(ratio / level, claims)

    guesses = [(1.0, share / size, size, 1 / (1 + share)) for size, share in product(_START_SIZES, _START_SHARES)]
    guess = np.log([start.scatter, start.chance, start.size, 1.0]) if start else min(np.log(guesses), key=loss)
    bounds = [(math.log(least), math.log(most)) for least, most in _RANGES]
    *numbers, level = np.exp(minimize(loss, guess, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6}).x)
    return _Mixture(*numbers), float(level)


def _drifts_apart(rows: Rows, ratio: Floats) -> bool:
    """Whether any feature's levels inflate at different rates, which the mixture would put down to large losses.

    A score test, on ranks so that large losses hardly count.
    """
    residual = (ratio - 1) * np.sqrt(rows.weight)
    rank = residual.argsort().argsort()
    score = ndtri((rank + 0.5) / len(rows))
    time = rows.period - rows.period.mean()
    for codes in rows.codes:
        level = np.unique(codes, return_inverse=True)[1]
        centred = time - (np.bincount(level, time) / np.bincount(level))[level]
        spread = np.bincount(level, centred**2)
        tests = np.bincount(level, centred * score)[spread > 0] ** 2 / spread[spread > 0]
        if len(tests) > 1 and tests.sum() > chdtri(len(tests), _DRIFT_FALSE_ALARMS / len(rows.codes)):
            return True
    return False


def are_cells(rows: Rows) -> bool:
    """Whether severity rows hold so many claims each that a large loss could hide in one."""
    return rows.claims >= _CELL_CLAIMS * len(rows)


def without_hidden_losses(rows: Rows, features: Sequence[Feature]) -> OrdinaryCost | None:
    """`rows` hold whole cost, and their `period` is their date. None unless they are cells that show large losses."""
    dates, date = np.unique(rows.period, return_inverse=True)
    claims = rows.weight
    if not are_cells(rows) or len(rows) < _LEAST_ROWS * len(dates):
        return None

    def by_date(values: Floats, weight: Floats) -> Floats:
        return np.asarray(total_by(date, weight * values, len(dates)) / total_by(date, weight, len(dates)))[date]

    relativity = np.exp(fit_size(rows, features).log_relativity(rows.codes))
    expected = rows.levelled_by_period(relativity)
    plain = rows.observed / expected
    plain_scatter = rows.deviance(expected) / len(rows)
    if plain_scatter < _NO_SCATTER:
        return None
    level = np.exp(by_date(np.log(rows.observed / relativity), claims))
    mixture = None
    for _ in range(_ROUNDS):
        mixture, factor = _fit_mixture(rows.observed / relativity / level, claims, mixture)
        level = level * factor
        ordinary, weight = mixture.expected(rows.observed / relativity / level, claims)
        without_losses = replace(rows, observed=ordinary * level * relativity, weight=weight * mixture.scatter)
        mix = fit_additive(without_losses, features, detail=False)
        relativity = np.exp(mix.log_relativity(rows.codes))
        level = by_date(without_losses.observed / relativity, weight)
        for _ in range(_EM_STEPS):
            level = level * by_date(*mixture.expected(rows.observed / relativity / level, claims))

    assert mixture is not None
    ratio = rows.observed / relativity / level
    no_losses = _Mixture(plain_scatter, chance=_NO_CHANCE, size=1.0)
    is_significant = mixture.likelihood(ratio, claims) > no_losses.likelihood(plain, claims) + _LEAST_GAIN
    if not is_significant or np.average(np.exp(-mixture.chance * claims), weights=claims) < _LEAST_FREE:
        return None
    if _drifts_apart(rows, ratio):
        return None
    if not mix.converged:
        warn_not_converged("The model of the cells' mix of risks, which trend is measured net of,")
    return OrdinaryCost(relativity, level, mixture.dispersion(ratio, claims) * len(rows) / (len(rows) - len(dates)))
