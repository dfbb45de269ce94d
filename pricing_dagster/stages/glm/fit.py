"""Fitting the additive model: smooth effects first, then the detail that screening finds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pricing_dagster.core.arrays import Floats, total_by
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.additive import Additive, Interaction
from pricing_dagster.stages.glm.rows import Rows
from pricing_dagster.stages.glm.screening import (
    pair_terms,
    required_pair_terms,
    rough_terms,
    shows_pattern,
    strongest_step,
)
from pricing_dagster.stages.glm.selection import keep_credible, weak_among_screened
from pricing_dagster.stages.glm.solver import VARIANCE_UPDATES, Solver
from pricing_dagster.stages.glm.terms import STRAIGHT_SHAPES, Term, main_term

_FIRST_UPDATES = 3  # of the variances, fewer while the curvature is still that of a flat rate
_SCREENINGS = 2
_EVIDENCE_TO_SCREEN_AGAIN = 50
# A variance that the data take to zero would stay there under any factor.
_LEAST_TO_ROUGHEN = 1e-3
_LEAST_REQUIRED_VARIANCE = 5e-4
_STRAIGHT_VARIANCE = 0.01  # so that a curve which may not bend becomes a line, and not flat
_ROOT = 3  # the cube root of a gamma variable is all but normal (Wilson and Hilferty, 1931)


def flat(features: Sequence[Feature]) -> Additive:
    """The model in which every relativity is 1."""
    zeros = tuple(np.zeros(feature.size) for feature in features)
    return Additive(zeros, zeros)


def fit_additive(rows: Rows, features: Sequence[Feature], *, detail: bool = True) -> Additive:
    """Relativities that average 1 over the rows, feature by feature. The level is the caller's to set.

    Without `detail` there are only main effects. The caller reports a result that has not `converged`.
    """
    solver = Solver(rows)
    _fit_main_effects(solver, features)
    if detail:
        _fit_required_pairs(solver, features)
        for _ in range(_SCREENINGS):
            effects = _main_effects(solver.terms, features)
            found = rough_terms(solver, features) + pair_terms(solver, features, effects)
            if not _fit_detail(solver, found, len(features)):
                break
        _apply_guidance(solver, features)
    return _tabulate(solver, features)


def fit_residual_effects(rows: Rows, features: Sequence[Feature], offset: Floats, *, step: bool = False) -> Additive:
    """Main effects on top of an offset that seldom leaves any. A quick test saves most of the fits.

    Large costs are too noisy for a curve to bend sharply, so it would spread a small segment's over its neighbours.
    The `step` that most divides the rows can be tried first.
    """
    if not shows_pattern(rows, rows.levelled_by_period(np.exp(offset)), features):
        return flat(features)
    solver = Solver(rows, offset)
    if step:
        _fit_detail(solver, strongest_step(solver, features), len(features))
    _fit_main_effects(solver, features)
    _apply_guidance(solver, features)
    return _tabulate(solver, features)


def fit_size(claims: Rows, features: Sequence[Feature]) -> Additive:
    """The relative size of each risk's usual claim, from cube roots, which a few large claims hardly move.

    Where cost = size x noise, the mean of its cube root is in proportion to the cube root of size.
    """
    roots = replace(claims, observed=claims.observed ** (1 / _ROOT))
    return fit_additive(roots, features, detail=False).scaled(_ROOT)


def _fit_main_effects(solver: Solver, features: Sequence[Feature]) -> None:
    rows = solver.rows
    candidates = (main_term(i, feature, rows.codes[i], rows.weight) for i, feature in enumerate(features))
    terms = [term for term in candidates if term is not None]
    solver.terms += terms
    solver.measure()
    solver.sweep(updates=_FIRST_UPDATES)
    solver.sweep()
    _estimate_variances(solver)
    solver.refresh_curvature()
    keep_credible(solver, [term for term in terms if features[term.features[0]].guidance.smoothing >= 0])
    solver.measure()
    solver.settle()


def _estimate_variances(solver: Solver) -> None:
    """A fixed number of updates, as a variance that is heading for zero would never settle."""
    solver.measure()
    solver.sweep(updates=VARIANCE_UPDATES)
    solver.sweep(updates=VARIANCE_UPDATES)


def _fit_required_pairs(solver: Solver, features: Sequence[Feature]) -> None:
    terms = required_pair_terms(solver, features, _main_effects(solver.terms, features))
    if terms:
        solver.terms += terms
        _estimate_variances(solver)
        solver.settle()


def _apply_guidance(solver: Solver, features: Sequence[Feature]) -> None:
    """Move the variances from their estimates, as an actuary asks. A line or a logarithm is smooth already."""
    is_moved = False
    for term in solver.terms[1:]:
        first = features[term.features[0]].guidance
        if len(term.features) == 1 and first.smoothing:
            straight = STRAIGHT_SHAPES if len(term.variances) > 1 else 0
            least = _LEAST_TO_ROUGHEN if first.smoothing < 0 else 0
            term.variances[straight:] = np.maximum(term.variances[straight:], least) / 10**first.smoothing
            term.variances[:straight] = np.maximum(term.variances[:straight], _STRAIGHT_VARIANCE)
            is_moved = True
        elif features[term.features[-1]].name in first.always_with:
            term.variances = np.maximum(term.variances, _LEAST_REQUIRED_VARIANCE)
            is_moved = True
    if is_moved:
        solver.measure()
        solver.settle()


def _fit_detail(solver: Solver, found: list[Term], feature_count: int) -> bool:
    """Fit the terms that screening found, keep those with enough evidence, and say whether to screen again."""
    if not found:
        return False
    solver.terms += found
    _estimate_variances(solver)
    weak = weak_among_screened(solver, found, feature_count)
    if weak:
        solver.drop(weak)
        solver.measure()
    solver.settle()
    return sum(term.evidence for term in found) > _EVIDENCE_TO_SCREEN_AGAIN


def _main_effects(terms: list[Term], features: Sequence[Feature]) -> list[Floats]:
    effects = [np.zeros(feature.size) for feature in features]
    for term in terms:
        if len(term.features) == 1:
            effects[term.features[0]] += term.table(term.coefficients)
    return list(effects)


def _tabulate(solver: Solver, features: Sequence[Feature]) -> Additive:
    """The fit as tables. A level that the rows never showed is priced as average."""
    for block in solver.blocks:
        block.record_uncertainty(solver.dispersion)
    rows = solver.rows
    weights = [total_by(codes, rows.weight, feature.size) for feature, codes in zip(features, rows.codes, strict=True)]
    variances = [np.zeros(feature.size) for feature in features]
    for term in solver.terms:
        if len(term.features) == 1:
            variances[term.features[0]] += term.uncertainty
    ordered = _hold_monotone(solver, features, weights)
    effects = []
    for index, (feature, effect) in enumerate(zip(features, _main_effects(solver.terms, features), strict=True)):
        effect = ordered.get(index, effect)
        if effect.any():
            effect = effect - np.log(np.average(np.exp(effect), weights=weights[index]))
        effects.append(np.where(feature.never_shown(weights[index]), 0.0, effect))
    interactions = (
        Interaction(
            (term.features[0], term.features[1]),
            (term.bands[0], term.bands[1]),
            term.table(term.coefficients).reshape(-1, term.columns),
        )
        for term in solver.terms
        if len(term.features) == 2
    )
    return Additive(tuple(effects), tuple(variances), tuple(interactions), solver.converged)


def _hold_monotone(solver: Solver, features: Sequence[Feature], weights: list[Floats]) -> dict[int, Floats]:
    """Replace each declared feature's curve by the nearest that keeps its direction, and refit the rest around it."""
    ordered = {}
    for index, effect in enumerate(_main_effects(solver.terms, features)):
        if features[index].monotone and effect.any():
            from scipy.optimize import isotonic_regression  # slow to import, and seldom needed

            increasing = features[index].monotone > 0
            curve = isotonic_regression(effect[1:], weights=weights[index][1:] + 1e-9, increasing=increasing).x
            ordered[index] = np.r_[effect[0], curve]
            solver.drop([term for term in solver.terms if term.features == (index,)])
            solver.add_offset(ordered[index].take(solver.rows.codes[index]))
    if ordered:
        solver.measure()
        solver.settle()
    return ordered
