"""Fitting a tariff's relativities to prices, in bands that are already chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints
from pricing_dagster.core.errors import DataError
from pricing_dagster.stages.features.tariff.tables import Tariff
from pricing_dagster.stages.rates.design import Design

_MOST_ITERATIONS = 200
_TOLERANCE = 1e-3  # in a term's log price
_LONGEST_MOVE = 0.5  # the same, in one iteration
_ITERATIONS_A_HESSIAN = 3
# A slight pull to 1 settles what the data cannot, and gives one-way tables first claim on any effect.
_ONE_WAY_RIDGE = 1e-6
_TWO_WAY_RIDGE = 1e-2


def fit_relativities(
    tariff: Tariff,
    cells: Sequence[Ints],
    price: Floats,
    exposure: Floats,
    directions: Mapping[str, int],
    held: Mapping[int, Floats],
) -> Tariff:
    """The relativities at which the tariff's total equals the prices' in every band.

    This is the method of marginal totals (Bailey, Insurance Rates with Minimum Bias, 1963). Each table averages 1, as
    do its empty cells. A table with a declared direction is then made monotone by isotonic regression. The rest
    are fitted around the tables that are `held`.
    """
    free = [0 * cell if number in held else cell for number, cell in enumerate(cells)]
    design = Design(free, tariff.sizes, len(price))
    left = price / np.prod([relativities[cells[number]] for number, relativities in held.items()], axis=0)
    weight = exposure / exposure.sum()
    in_pair = np.arange(design.width) >= design.starts[len(tariff.factors)]
    ridge = 1e-8 + design.totals(weight) * np.where(in_pair, _TWO_WAY_RIDGE, _ONE_WAY_RIDGE)
    logs = _marginal_totals(design, left / float(np.average(left, weights=exposure)), weight, ridge)
    relativities = []
    for number, (log, share) in enumerate(zip(design.split(logs), design.split(design.totals(weight)), strict=True)):
        relativity = np.where(share > 0, np.exp(log) / (np.exp(log) @ share), 1.0)
        direction = directions.get(tariff.factors[number].feature) if number < len(tariff.factors) else None
        if direction:
            from scipy.optimize import isotonic_regression  # slow to import, and seldom needed

            ordinary = slice(tariff.factors[number].ordinary)
            weights = share[ordinary] + 1e-12
            relativity[ordinary] = isotonic_regression(
                relativity[ordinary], weights=weights, increasing=direction > 0
            ).x
        relativities.append(held.get(number, relativity))
    return rebased(replace(tariff, relativities=tuple(relativities)).rounded(), cells, price, exposure)


def _marginal_totals(design: Design, target: Floats, weight: Floats, ridge: Floats) -> Floats:
    """The b that solves X'W(target - exp(Xb)) = ridge x b, by Newton's method, as for a Poisson GLM."""
    logs = np.zeros(design.width)
    fitted = np.ones(len(target))
    length = 1.0
    for iteration in range(_MOST_ITERATIONS):
        if iteration % _ITERATIONS_A_HESSIAN == 0 or length < 1:
            inverse = np.linalg.inv(design.gram(weight * fitted) + np.diag(ridge))
        step = inverse @ (design.totals(weight * (target - fitted)) - ridge * logs)
        shift = design.times(step)
        largest = np.abs(shift).max()
        length = min(1.0, _LONGEST_MOVE / max(largest, 1e-12))
        logs = logs + length * step
        fitted = fitted * np.exp(length * shift)
        if largest < _TOLERANCE:
            return logs
    raise DataError(
        f"The rating tables could not be fitted to the prices: the fit did not converge in {_MOST_ITERATIONS} "
        "iterations. Look for extreme premiums or claims, or lower rates.max_bands or rates.max_interactions in "
        "review.yaml."
    )


def rebased(tariff: Tariff, cells: Sequence[Ints], price: Floats, exposure: Floats) -> Tariff:
    """The tariff with the base at which its total equals the prices'."""
    factor = float(price @ exposure / (tariff.rate(cells, len(price)) @ exposure))
    return replace(tariff, base=tariff.base * factor).rounded()
