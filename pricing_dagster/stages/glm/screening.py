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
_MAX_STEPS = 3  # in one feature, at one screening
# The information at which a level is half credible is 1 / the variance of the effects that are looked for.
_HALF_CREDIBLE_LEVEL = 25  # effects of 20%
_HALF_CREDIBLE_VALUE = 100  # effects of 10%
_JAGGED_TEST = 4  # standard errors
_LEAST_INFORMATION_A_VALUE = 5
_PAIR_FALSE_ALARMS = 0.1  # over all pairs
_ALL_BUT_CONSTANT = 0.999  # of the information, in one code
_PAIR_CLAIM_FREE_ROWS = 4  # for each claim
_PAIR_LEAST_ROWS = 10_000
_PAIR_LEVELS = 12  # the commonest levels of a factor, which have their own columns in a surface
# A number's cosines in a surface, by how much chi-squared the finer products add to the four plainest.
_WAVES_BY_DETAIL = ((40, 12), (5, 8))
_LEAST_WAVES = 5
_CHUNK = 4_096  # rows


def shows_pattern(rows: Rows, predicted: Floats, features: Sequence[Feature], by_chance: float = 0.15) -> bool:
    """Whether any feature shows a pattern, in its levels together or at its best cut point.

    `by_chance` is about how often noise alone does.
    """
    dispersion = rows.dispersion(predicted)
    score = rows.score(predicted) / dispersion
    information = rows.information(predicted) / dispersion
    chance = by_chance / len(features)
    for feature, codes in zip(features, rows.codes, strict=True):
        slope, weight = (total_by(codes, values, feature.size) for values in (score, information))
        if feature.is_numeric:  # the codes up to each cut point against the rest
            variance = weight.cumsum() * (1 - weight.cumsum() / weight.sum())
            is_significant = (slope.cumsum() ** 2 / (variance + 1)).max() > chdtri(1, chance / _CUTS)
        else:
            excess, variance = _between_levels(slope, weight, _HALF_CREDIBLE_LEVEL)
            is_significant = excess > np.sqrt(variance * chdtri(1, 2 * chance))
        if is_significant:
            return True
    return False


def _between_levels(slope: Floats, weight: Floats, half_credible: float) -> tuple[float, float]:
    """The score test of a variance component: sum Z (z^2 - 1) over levels with credibility Z, and its variance."""
    credibility = weight / (weight + half_credible)
    excess = credibility @ (slope**2 / np.maximum(weight, 1e-12) - 1)
    return float(excess), float(2 * credibility @ credibility)


def strongest_step(solver: Solver, features: Sequence[Feature]) -> list[Term]:
    """The one cut point of any number that most divides the rows, if it is significant."""
    score = solver.rows.score(solver.predicted) / solver.dispersion
    information = solver.rows.information(solver.predicted) / solver.dispersion
    found = []
    for index, (feature, codes) in enumerate(zip(features, solver.rows.codes, strict=True)):
        slope, weight = (total_by(codes, values, feature.size) for values in (score, information))
        if feature.is_numeric and np.count_nonzero(weight[1:]) > 2:
            steps, _ = _steps(np.zeros((feature.size, 1)), slope, weight)
            if steps:
                test = (slope @ steps[0]) ** 2 / (weight @ steps[0] ** 2)
                found.append((test, step_term(index, codes, steps[0])))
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
        slope = total_by(term.codes, score, term.size)
        weight = total_by(term.codes, information, term.size)
        steps, slope = _steps(term.basis * np.sqrt(term.prior), slope, weight)
        found += [step_term(index, term.codes, step) for step in steps]
        excess, variance = _between_levels(slope, weight, _HALF_CREDIBLE_VALUE)
        has_enough_data = weight.sum() > _LEAST_INFORMATION_A_VALUE * np.count_nonzero(weight)
        if has_enough_data and excess > _JAGGED_TEST * np.sqrt(variance):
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
    for _ in range(_MAX_STEPS):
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
    """The pairs whose interaction is most significant, of those not in the model. Monotone features take no part."""
    rows, predicted = thinned(solver.rows, solver.predicted, _PAIR_CLAIM_FREE_ROWS, _PAIR_LEAST_ROWS)
    information = rows.information(predicted)
    shares = [
        total_by(codes, information, feature.size) / information.sum()
        for feature, codes in zip(features, rows.codes, strict=True)
    ]
    free = [i for i, feature in enumerate(features) if not feature.monotone and shares[i].max() < _ALL_BUT_CONSTANT]
    if len(free) < 2:
        return []

    def side(index: int, count: int) -> Margin:
        return margin(features[index], shares[index], effects[index], count)

    columns = {index: _screen_columns(side(index, _SCREEN_COLUMNS), shares[index]) for index in free}
    plainest, four_plainest, every = _pair_tests(rows, information, rows.score(predicted), columns)
    excess = np.max([plainest, four_plainest, every], axis=0)
    fitted = {term.features for term in solver.terms}
    significant = [
        (excess[a, b], a, b)
        for a, b in combinations(range(len(free)), 2)
        if excess[a, b] > 0
        and (free[a], free[b]) not in fitted
        and features[free[b]].name not in features[free[a]].guidance.never_with
        and features[free[a]].name not in features[free[b]].guidance.never_with
    ]
    terms = []
    for _, a, b in sorted(significant, reverse=True)[:MAX_PAIRS]:
        pair = (free[a], free[b])
        detail = every[a, b] - four_plainest[a, b]
        waves = next((count for least, count in _WAVES_BY_DETAIL if detail > least), _LEAST_WAVES)
        sides = (side(index, waves if features[index].is_numeric else _PAIR_LEVELS) for index in pair)
        terms.append(pair_term(pair, solver.rows.codes, *sides))
    return terms


def required_pair_terms(solver: Solver, features: Sequence[Feature], effects: Sequence[Floats]) -> list[Term]:
    """The interactions that an actuary asks for, unless one of the two features never varies."""
    guided = [index for index, feature in enumerate(features) if feature.guidance.always_with]
    sides = {}
    for index in guided:
        feature = features[index]
        share = total_by(solver.rows.codes[index], solver.rows.information(solver.predicted), feature.size)
        if np.count_nonzero(share) > 1:
            count = _LEAST_WAVES if feature.is_numeric else _PAIR_LEVELS
            sides[index] = margin(feature, share / share.sum(), effects[index], count)
    return [
        pair_term((first, second), solver.rows.codes, sides[first], sides[second])
        for first, second in combinations(sides, 2)
        if features[second].name in features[first].guidance.always_with
    ]


def _pair_tests(rows: Rows, information: Floats, score: Floats, columns: dict[int, Floats]) -> list[Floats]:
    """For each pair of the features in `columns`, chi-squared less its critical value.

    There are three such matrices: for the plainest product of their columns, the four plainest, and all.
    """
    count = len(columns)
    products, variance = np.zeros((2, count * _SCREEN_COLUMNS, count * _SCREEN_COLUMNS))
    # Half what the model expects and half what the rows show, so that one large claim is not an interaction.
    noise = (information * (score @ score) / information.sum() + score**2) / 2
    for start in range(0, len(rows), _CHUNK):
        part = slice(start, start + _CHUNK)
        design = np.hstack([table.take(rows.codes[index, part], axis=0) for index, table in columns.items()])
        products += design.T @ (design * score[part, None].astype(np.float32))
        design *= design * np.sqrt(noise[part, None]).astype(np.float32)
        variance += design.T @ design
    shape = (count, _SCREEN_COLUMNS, count, _SCREEN_COLUMNS)
    tests = (products**2 / np.maximum(variance, 1e-9)).reshape(shape)
    is_tested = (variance > 1e-9).reshape(shape)
    chance = _PAIR_FALSE_ALARMS / (count * (count - 1) / 2)

    def excess(order: int) -> Floats:
        freedom = np.maximum(is_tested[:, :order, :, :order].sum(axis=(1, 3)), 1)
        return np.asarray(tests[:, :order, :, :order].sum(axis=(1, 3)) - chdtri(freedom, chance))

    return [excess(1), excess(2), excess(_SCREEN_COLUMNS)]


def _screen_columns(side: Margin, share: Floats) -> Floats:
    """A margin's columns for each code, made uncorrelated so that their tests add up."""
    columns = side.columns[side.band]
    result = np.zeros((len(share), _SCREEN_COLUMNS), dtype=np.float32)
    for number, column in enumerate(columns.T):
        left = column - result @ (result.T @ (share * column))
        if share @ left**2 > 1e-4:
            result[:, number] = left / np.sqrt(share @ left**2)
    return result
