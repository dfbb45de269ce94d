"""The cap on a claim, which follows the size of the risk."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.glm.convergence import warn_not_converged
from pricing_dagster.stages.glm.fit import fit_size
from pricing_dagster.stages.glm.rows import Rows
from pricing_dagster.stages.losses.noise import scatter

CAPPED_SHARE = 0.005
LEAST_CAPPED = 5
LEAST_ROWS = 100
LEAST_MULTIPLE = 2  # of the mean. Where claims all cost much the same, none is large.


@dataclass(frozen=True)
class Cap:
    """`amount` is the cap on an average risk, and `size` each risk's usual claim relative to that risk's.

    `scatter` is the variance of a claim over its risk's usual one.
    """

    amount: float | None = None
    size: Additive | None = None
    scatter: float = 0.0

    def at(self, codes: Ints) -> Floats:
        """Each risk's cap. No cap is an infinite one."""
        amount = np.full(codes.shape[1], self.amount or np.inf)
        return amount * np.exp(self.size.log_relativity(codes)) if self.size else amount

    def to_row(self) -> dict[str, Any]:
        size = json.dumps(self.size.to_dict()) if self.size else None
        return {"cap": self.amount, "size_model": size, "scatter": self.scatter}

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Cap:
        size = Additive.from_dict(json.loads(row["size_model"])) if row["size_model"] else None
        return cls(row["cap"], size, row["scatter"])


def capped(amount: Floats, count: Floats, cap: Floats | float) -> Floats:
    """A row of several claims is capped at the cap for each."""
    return np.asarray(np.minimum(amount, cap * np.maximum(count, 1)))


def default_cap(cost: Floats, count: Floats) -> float:
    """The cost that one claim in 200 exceeds (five at least), rounded up to two figures.

    `cost` is each row's mean. The mean of n claims has 1 / sqrt(n) of one claim's standard deviation.

    >>> default_cap(np.full(500, 1_250.0), np.ones(500))
    2500.0
    """
    mean = float(np.average(cost, weights=count))
    as_one_claim = mean + (cost - mean) * np.sqrt(count)
    share = 1 - max(CAPPED_SHARE, LEAST_CAPPED / len(cost))
    cap = max(float(np.quantile(as_one_claim, share, method="inverted_cdf")), LEAST_MULTIPLE * mean)
    unit = 10.0 ** (math.floor(math.log10(cap)) - 1)
    return float(f"{math.ceil(round(cap / unit, 9)) * unit:.2g}")


def fit_cap(claims: Rows, features: Sequence[Feature]) -> Cap:
    """A claim that is ordinary for a warehouse is a large loss for a shop, so each is measured against its risk."""
    if not len(claims):
        return Cap()
    size = fit_size(claims, features)
    if not size.converged:
        warn_not_converged("The model of each risk's usual claim, which sets its cap,")
    relativity = np.exp(size.log_relativity(claims.codes))
    spread = scatter(claims.observed / claims.levelled_by_period(relativity), claims.weight)
    if len(claims) < LEAST_ROWS:
        return Cap(scatter=spread)
    return Cap(default_cap(claims.observed / relativity, claims.weight), None if size.is_flat else size, spread)
