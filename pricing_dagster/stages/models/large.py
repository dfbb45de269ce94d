"""Which risks bring the cost above the cap."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pricing_dagster.core.arrays import Floats
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.glm.fit import fit_residual_effects, fit_size, flat
from pricing_dagster.stages.glm.rows import Rows, thinned
from pricing_dagster.stages.glm.screening import shows_pattern
from pricing_dagster.stages.losses.noise import as_events
from pricing_dagster.stages.models.relativities import Glm

LEAST_LARGE = 3
_SMALL_CLAIM_ROWS = 20  # for each large loss, in the sample that is fitted
_LEAST_ROWS = 3_000
_SIZE_BY_CHANCE = 0.01  # sizes have so long a tail that a weaker test often finds a pattern in noise
# The excess goes as the usual claim to the power 1 + one of these. Before the data, it is as likely to be the same
# for every risk (-1), in proportion to the usual claim (0), or anything else.
_POWERS = np.linspace(-1, 4, 51)
_ANY_POWER = np.exp(-(_POWERS**2) / 2)
_POWER_PRIOR = _ANY_POWER / _ANY_POWER.sum() + np.isclose(_POWERS, -1) + np.isclose(_POWERS, 0)
# Risks with a heavier tail under the cap have more still above it, as that tail is only a part of capped cost.
_TAIL_PRIOR = np.exp(-((_POWERS - 2) ** 2) / 2)


def fit_large(claims: Rows, excess: Floats, severity: Glm, features: Sequence[Feature]) -> Additive:
    """Each risk's excess for each unit of its capped cost, relative to the book's. Flat where all are alike.

    Large losses are few, so their chance and size are fitted as one product: evidence that is split between two
    models is shrunk twice. Where size alone clearly differs by risk, it is also fitted apart, and the better is kept.
    """
    is_large = excess > 0
    if is_large.sum() < LEAST_LARGE:
        return flat(features)
    claims = replace(claims, period=np.zeros(len(claims), dtype=int))
    excess = excess / np.exp(severity.additive.log_relativity(claims.codes))
    sizes = [flat(features)]
    losses = replace(claims, observed=excess, weight=np.ones(len(claims))).take(is_large)
    winsorized = replace(losses, observed=as_events(losses.observed))
    if shows_pattern(winsorized, winsorized.levelled(np.ones(len(losses))), features, _SIZE_BY_CHANCE):
        sizes.append(fit_size(losses, features))
    candidates = [_with_chance(size, claims, excess, severity, features) for size in sizes]
    whole = replace(claims, is_poisson=True, observed=excess / claims.weight)
    best = min(candidates, key=lambda large: whole.deviance(whole.levelled(np.exp(large.log_relativity(whole.codes)))))
    return replace(best, converged=all(candidate.converged for candidate in candidates))


def _with_chance(size: Additive, claims: Rows, excess: Floats, severity: Glm, features: Sequence[Feature]) -> Additive:
    """Poisson quasi-likelihood, with each loss counted by how far it exceeds what `size` gives its risk."""
    events = as_events(excess / np.exp(size.log_relativity(claims.codes)))
    rows = replace(claims, is_poisson=True, observed=events / claims.weight)
    rows, _ = thinned(rows, np.exp(severity.additive.log_relativity(claims.codes)), _SMALL_CLAIM_ROWS, _LEAST_ROWS)
    implied = flat(features)
    for part, prior in ((severity.tail, _TAIL_PRIOR), (severity.usual, _POWER_PRIOR)):
        if part is not None:
            power = _power(rows, implied.log_relativity(rows.codes), part.log_relativity(rows.codes), prior)
            implied = implied.plus(part.scaled(power))
    by_feature = size.plus(fit_residual_effects(rows, features, implied.log_relativity(rows.codes)))
    # What is uncertain in the usual claim is counted with the severity model.
    return replace(implied.plus(by_feature), variances=by_feature.variances)


def _power(rows: Rows, offset: Floats, log_size: Floats, prior: Floats) -> float:
    """The posterior mean of p, over a grid, where large losses go as exp(offset + p x log_size)."""
    fitted = (rows.levelled(np.exp(offset + power * log_size)) for power in _POWERS)
    losses = np.array([rows.loss(np.log(predicted), predicted).sum() for predicted in fitted])
    return float(np.average(_POWERS, weights=prior * np.exp(losses.min() - losses)))
