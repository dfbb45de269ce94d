"""Which risks bring the cost above the cap."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pricing_dagster.arrays import Floats
from pricing_dagster.features.spec import Feature
from pricing_dagster.glm.additive import Additive
from pricing_dagster.glm.fit import fit_if_promising
from pricing_dagster.glm.rows import Rows, thinned
from pricing_dagster.losses.noise import as_events

LEAST_LARGE = 3
# The excess goes as the usual claim to the power 1 + one of these. Before the data, it is as likely to be the same
# for every risk (-1), in proportion to the usual claim (0), or anything else.
_POWERS = np.linspace(-1, 1.5, 51)
_ANY_POWER = np.exp(-(_POWERS**2) / 2)
_POWER_PRIOR = _ANY_POWER / _ANY_POWER.sum() + np.isclose(_POWERS, -1) + np.isclose(_POWERS, 0)


def fit_large(claims: Rows, excess: Floats, severity: Additive, features: Sequence[Feature]) -> Additive | None:
    """Each risk's excess for each unit of its capped cost, relative to the book's. None where all are alike.

    The chance of a large loss and its size are fitted as their product, by Poisson quasi-likelihood. Large losses
    are few, and evidence that was split between two models would be shrunk twice.
    """
    if np.count_nonzero(excess) < LEAST_LARGE:
        return None
    log_size = severity.log_relativity(claims.codes)
    events = as_events(excess / np.exp(log_size))
    rows = Rows(True, claims.codes, events / claims.weight, claims.weight, np.zeros(len(claims), dtype=int))
    rows, size = thinned(rows, np.exp(log_size), per_claim=20, least=3_000)
    power = _power_of_size(rows, np.log(size))
    offset = power * np.log(size)
    by_feature = fit_if_promising(rows, features, offset)
    large = severity.scaled(power).plus(by_feature)
    # What is uncertain in the usual claim is counted with the severity model.
    return None if large.is_flat else replace(large, variances=by_feature.variances)


def _power_of_size(rows: Rows, log_size: Floats) -> float:
    """The posterior mean."""
    fitted = (rows.levelled(np.exp(power * log_size)) for power in _POWERS)
    losses = np.array([rows.loss(np.log(predicted), predicted).sum() for predicted in fitted])
    return float(np.average(_POWERS, weights=_POWER_PRIOR * np.exp(losses.min() - losses)))
