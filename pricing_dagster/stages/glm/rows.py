"""The rows of one regression, and the Poisson and gamma quantities of each."""

from dataclasses import dataclass, replace

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, Mask, total_by

_LEAST_GAMMA_DISPERSION = 1e-4  # as where every claim is a fixed benefit
_EMPTY_PERIOD_DIVISOR = 100  # a period with no claims is given the overall level divided by this
_WORTH_SAMPLING = 1.5  # times the sample's size
_STRATA_PER_LOG_UNIT = 512


@dataclass(frozen=True)
class Rows:
    """Claims a year weighted by exposure (Poisson), or mean cost weighted by claims (gamma).

    A Poisson rate weighted by exposure has the same likelihood as a count with ln(exposure) as its
    offset. `period` numbers the years, whose levels are fitted so that no feature stands in for time.
    """

    is_poisson: bool
    codes: Ints
    observed: Floats
    weight: Floats
    period: Ints

    def __len__(self) -> int:
        return len(self.observed)

    @property
    def claims(self) -> float:
        return float(self.observed @ self.weight if self.is_poisson else self.weight.sum())

    def take(self, keep: Mask | Ints | slice) -> Rows:
        at = keep if isinstance(keep, slice) or keep.dtype != bool else np.flatnonzero(keep)
        codes = self.codes[:, at] if isinstance(at, slice) else self.codes.take(at, axis=1)
        return Rows(self.is_poisson, codes, self.observed[at], self.weight[at], self.period[at])

    def information(self, predicted: Floats) -> Floats:
        """Fisher weights: expected claims, or for severity the claims themselves."""
        return self.weight * predicted if self.is_poisson else self.weight

    def score(self, predicted: Floats) -> Floats:
        """The slope of the log-likelihood in the log of each prediction."""
        residual = self.weight * (self.observed - predicted)
        return np.asarray(residual if self.is_poisson else residual / predicted)

    def loss(self, log_predicted: Floats, predicted: Floats) -> Floats:
        """Half of each row's deviance, less the part that no prediction changes."""
        if self.is_poisson:
            return np.asarray(self.weight * (predicted - self.observed * log_predicted))
        return self.weight * (self.observed / predicted + log_predicted)

    def deviance(self, predicted: Floats) -> float:
        """Twice the log-likelihood by which the predictions fall short of a perfect fit."""
        saturated = self.loss(np.log(np.where(self.observed > 0, self.observed, 1)), self.observed)
        return 2 * float((self.loss(np.log(predicted), predicted) - saturated).sum())

    def dispersion(self, predicted: Floats) -> float:
        """sum(score^2) / sum(information): a ratio of sums, which tiny exposures cannot upset."""
        score = self.score(predicted)
        least = 1.0 if self.is_poisson else _LEAST_GAMMA_DISPERSION
        return max(float(score @ score / self.information(predicted).sum()), least)

    def level(self, predicted: Floats) -> float:
        """The factor on the predictions that fits these rows best."""
        return float(1 + self.score(predicted).sum() / self.information(predicted).sum())

    def levelled(self, predicted: Floats) -> Floats:
        return predicted * self.level(predicted)

    def levelled_by_period(self, relativity: Floats) -> Floats:
        """Predictions with each period at its own level, so that what is left is about the features."""
        periods = int(self.period.max()) + 1
        score = total_by(self.period, self.score(relativity), periods)
        information = total_by(self.period, self.information(relativity), periods)
        overall = 1 + score.sum() / information.sum()
        level = 1 + score / np.maximum(information, 1e-300)
        return np.asarray(relativity * np.maximum(level, overall / _EMPTY_PERIOD_DIVISOR)[self.period])


def sample_in_proportion(size: Floats, count: float) -> tuple[Ints, Floats]:
    """About `count` rows, at even steps through their running size, and the rows each stands for."""
    chance = np.minimum(size * (count / size.sum()), 1.0)
    running = np.cumsum(chance)
    reached = np.searchsorted(running, np.arange(0.5, running[-1]))
    kept = reached[np.diff(reached, prepend=-1) > 0]
    return kept, 1 / chance[kept]


def sampled(information: Floats, count: int) -> tuple[Ints, Floats]:
    """About `count` rows, or all if there are not many more, and the information that each stands for."""
    if len(information) <= _WORTH_SAMPLING * count:
        return np.arange(len(information)), information
    kept, stands_for = sample_in_proportion(information, count)
    return kept, information[kept] * stands_for


def thinned(rows: Rows, predicted: Floats, per_claim: float, least: int) -> tuple[Rows, Floats]:
    """Every claimant and a reweighted sample of the claim-free, who each carry little information.

    With k claim-free rows a claim, the variance of anything fitted rises by about 1/k.
    """
    claimants = np.flatnonzero(rows.observed > 0)
    others = np.flatnonzero(rows.observed == 0)
    count = max(per_claim * len(claimants), least)
    if count >= len(others):
        return rows, predicted
    # Alike rows are put together first, so that even steps make a stratified sample.
    others = others[np.argsort((np.log(predicted[others]) * _STRATA_PER_LOG_UNIT).astype(np.int16), kind="stable")]
    kept, stands_for = sample_in_proportion(rows.information(predicted)[others], count)
    at = np.concatenate([claimants, others[kept]])
    fewer = rows.take(at)
    return replace(fewer, weight=fewer.weight * np.r_[np.ones(len(claimants)), stands_for]), predicted[at]
