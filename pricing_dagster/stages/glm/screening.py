"""Score tests that find what smooth main effects leave: steps, jagged levels and interactions."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.special import chdtri

from pricing_dagster.core.arrays import Floats, total_by
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.rows import Rows, thinned
from pricing_dagster.stages.glm.solver import Solver
from pricing_dagster.stages.glm.terms import Margin, Term, level_term, margin, pair_term, step_term

MAX_PAIRS = 6
_STEP_TEST = 13.0  # squared z: the best of a feature's cut points passes by chance about once in a hundred
_SCREEN_COLUMNS = 4
_CUTS = 6  # the independent tests that all of a number's cut points amount to


def any_promise(rows: Rows, predicted: Floats, features: Sequence[Feature], by_chance: float = 0.15) -> bool:
    """Whether any feature shows a pattern, in its levels together or at its best cut point.

    `by_chance` is about how often noise alone does.
    """
    dispersion = rows.dispersion(predicted)
    score, information = rows.score(predicted) / dispersion, rows.information(predicted) / dispersion
    chance = by_chance / len(features)
    for feature, codes in zip(features, rows.codes, strict=True):
        slope, weight = (total_by(codes, values, feature.size) for values in (score, information))
        if feature.is_numeric:  # the codes up to each cut point against the rest
            slope, weight = slope.cumsum(), weight.cumsum() * (1 - weight.cumsum() / weight.sum())
            is_promising = (slope**2 / (weight + 1)).max() > chdtri(1, chance / _CUTS)
        else:
            trust = weight / (weight + 25)  # no level is trusted more than a 20% effect would be
            excess = trust @ (slope**2 / np.maximum(weight, 1e-12) - 1)
            is_promising = excess > np.sqrt(2 * trust @ trust * chdtri(1, 2 * chance))
        if is_promising:
            return True
    return False


def clearest_step(solver: Solver, features: Sequence[Feature]) -> list[Term]:
    """The one cut point of any number that most divides the rows, if it is clear."""
    score = solver.rows.score(solver.predicted) / solver.dispersion
    information = solver.rows.information(solver.predicted) / solver.dispersion
    found = []
    for index, (feature, codes) in enumerate(zip(features, solver.rows.codes, strict=True)):
        slope, weight = (total_by(codes, values, feature.size) for values in (score, information))
        if feature.is_numeric and np.count_nonzero(weight[1:]) > 2:
            steps, _ = _steps(np.zeros((feature.size, 1)), slope, weight)
            found += [((slope @ step) ** 2 / (weight @ step**2), step_term(index, codes, step)) for step in steps[:1]]
    return [max(found, key=lambda pair: pair[0])[1]] if found else []


def rough_terms(solver: Solver, features: Sequence[Feature]) -> list[Term]:
    """Steps in a numeric feature's effect, and values that differ from their neighbours."""
    score = solver.rows.score(solver.predicted) / solver.dispersion
    information = solver.rows.information(solver.predicted) / solver.dispersion
    found = []
    for term in solver.terms[1:]:
        index = term.features[0]
        if term.basis is None or len(term.shapes) == 1 or len(term.features) > 1 or not features[index].is_numeric:
            continue
        slope, weight = total_by(term.codes, score, term.size), total_by(term.codes, information, term.size)
        steps, slope = _steps(term.basis * np.sqrt(term.prior), slope, weight)
        found += [step_term(index, term.codes, step) for step in steps]
        # Variance-component score test, with each level trusted no more than a 10% effect would be.
        trust = weight / (weight + 100)
        excess = (trust * (slope**2 / np.maximum(weight, 1e-12) - 1)).sum()
        if excess > 4 * np.sqrt(2 * trust @ trust) and weight.sum() > 5 * np.count_nonzero(weight):
            found.append(level_term(index, term.codes, weight / weight.sum()))
    return found


def _steps(curve: Floats, slope: Floats, weight: Floats) -> tuple[list[Floats], Floats]:
    """Up to three cut points, each judged on what the curve could not mimic, and the scores left after them."""
    cuts = np.triu(np.ones((len(weight), len(weight))))[2:].T
    cuts[1:] -= weight[1:] @ cuts[1:] / weight[1:].sum()
    weighted = curve * weight[:, None]
    absorbed = weighted @ np.linalg.solve(curve.T @ weighted + np.eye(curve.shape[1]), weighted.T @ cuts)
    leftover = cuts * weight[:, None] - absorbed
    steps = []
    for _ in range(3):
        variance = np.einsum("ij,ij->j", cuts, leftover) + 1
        test = (slope @ cuts) ** 2 / variance
        best = int(test.argmax())
        if test[best] < _STEP_TEST:
            break
        steps.append(cuts[:, best])
        slope = slope - leftover[:, best] * (slope @ cuts[:, best]) / variance[best]
        leftover = leftover - np.outer(leftover[:, best], cuts[:, best] @ leftover) / variance[best]
    return steps, slope


def pair_terms(solver: Solver, features: Sequence[Feature], effects: Sequence[Floats]) -> list[Term]:
    """The pairs whose interaction is clearest, of those not in the model. Monotone features take no part."""
    rows, predicted = thinned(solver.rows, solver.predicted, per_claim=4, least=10_000)
    information, score = rows.information(predicted), rows.score(predicted)
    shares = [
        total_by(codes, information, f.size) / information.sum() for f, codes in zip(features, rows.codes, strict=True)
    ]
    free = [i for i, feature in enumerate(features) if not feature.monotone and shares[i].max() < 0.999]
    if len(free) < 2:
        return []
    columns = [_screen_columns(margin(features[i], shares[i], effects[i], _SCREEN_COLUMNS), shares[i]) for i in free]
    products, variance = np.zeros((2, len(free) * _SCREEN_COLUMNS, len(free) * _SCREEN_COLUMNS))
    # Half what the model expects and half what the rows show, so that one large claim is not an interaction.
    noise = (information * (score @ score) / information.sum() + score**2) / 2
    for start in range(0, len(rows), 4_096):
        part = slice(start, start + 4_096)
        design = np.hstack([table.take(rows.codes[i, part], axis=0) for i, table in zip(free, columns, strict=True)])
        products += design.T @ (design * score[part, None].astype(np.float32))
        design *= design * np.sqrt(noise[part, None]).astype(np.float32)
        variance += design.T @ design
    shape = (len(free), _SCREEN_COLUMNS) * 2
    tests, counted = (products**2 / np.maximum(variance, 1e-9)).reshape(shape), (variance > 1e-9).reshape(shape)
    chance = 0.1 / (len(free) * (len(free) - 1) / 2)
    # The plainest product alone, the four plainest, or all of them: whichever most exceeds chance.
    margins = [
        tests[:, :k, :, :k].sum(axis=(1, 3)) - chdtri(np.maximum(counted[:, :k, :, :k].sum(axis=(1, 3)), 1), chance)
        for k in (1, 2, _SCREEN_COLUMNS)
    ]
    excess, fitted = np.max(margins, axis=0), {term.features for term in solver.terms}
    clear = [(excess[a, b], free[a], free[b]) for a, b in combinations(range(len(free)), 2) if excess[a, b] > 0]
    best = sorted((pair for pair in clear if pair[1:] not in fitted), reverse=True)[:MAX_PAIRS]
    terms = []
    for _, a, b in best:
        detail = margins[2][free.index(a), free.index(b)] - margins[1][free.index(a), free.index(b)]
        count = 12 if detail > 40 else 8 if detail > 5 else 5
        sides = (margin(features[i], shares[i], effects[i], count if features[i].is_numeric else 12) for i in (a, b))
        terms.append(pair_term((a, b), solver.rows.codes, *sides))
    return terms


def _screen_columns(side: Margin, share: Floats) -> Floats:
    """A margin's columns for each code, made uncorrelated so that their tests add up."""
    columns = side.columns[side.band]
    result = np.zeros((len(share), _SCREEN_COLUMNS), dtype=np.float32)
    for number, column in enumerate(columns.T):
        left = column - result @ (result.T @ (share * column))
        if share @ left**2 > 1e-4:
            result[:, number] = left / np.sqrt(share @ left**2)
    return result
