"""The indicated rate change: projected losses on today's book, against premium at current rates.

This is the loss ratio method (Werner and Modlin, Basic Ratemaking, chapter 8).
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Z90, Floats
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.stages.folds.years import YearWeights
from pricing_dagster.stages.models.validation import Validation
from pricing_dagster.stages.rates.drift import Drift
from pricing_dagster.stages.rates.peril_cost import PerilCost
from pricing_dagster.stages.rates.schemas import INDICATION, SENSITIVITY
from pricing_dagster.stages.rates.settings import ASSUMED, Expenses, Rates

_POINT = 0.01
_QUARTER = 0.25
_LEAST_TARGET = 0.01


def indicated_change(loss_ratio: float, expenses: Expenses) -> float:
    """(loss and adjustment expense ratio + fixed) / (1 - variable - profit) - 1."""
    needed = loss_ratio * (1 + expenses.claims_handling) + expenses.fixed + expenses.reinsurance
    return needed / (1 - expenses.variable - expenses.profit) - 1


def credibility(claims: float, standard: float) -> float:
    """Limited fluctuation credibility, by the square root rule: min(1, sqrt(claims / standard))."""
    return min(1.0, (claims / standard) ** 0.5)


@dataclass(frozen=True)
class Basis:
    """What turns a loss ratio into a rate change. A target loss ratio T stands as variable expenses of 1 - T."""

    expenses: Expenses
    weight: float
    complement: float

    def change(self, loss_ratio: float) -> float:
        """Z x the indicated change + (1 - Z) x the complement, where the credibility Z is `weight`."""
        return self.weight * indicated_change(loss_ratio, self.expenses) + (1 - self.weight) * self.complement


def stated_target(settings: Rates, today: float) -> float | None:
    """The target loss ratio that review.yaml gives, outright or in points below `today`'s."""
    if settings.points_below_today is None:
        return settings.target_loss_ratio
    target = today - settings.points_below_today / 100
    if target <= _LEAST_TARGET:
        raise SettingsError(
            f"review.yaml: rates.points_below_today leaves no loss ratio, as today's is {today:.1%}. Lower it."
        )
    return target


def basis_of(settings: Rates, today: float, claims: float) -> Basis:
    """For a book with this many claims, and a loss ratio of `today` at current rates."""
    target = stated_target(settings, today) or ASSUMED["target_loss_ratio"]
    expenses = settings.expenses or Expenses.model_construct(variable=1 - target)
    return Basis(expenses, credibility(claims, settings.credibility_standard), settings.complement)


def loss_ratio_to_aim_at(indication: Mapping[str, Any], settings: Rates) -> float | None:
    """The loss ratio after the indicated change, credibility included, unless a target overrides the expenses."""
    if indication["change"] is None or settings.expenses:
        return indication["target_loss_ratio"]  # type: ignore[no-any-return]
    return float(indication["loss_ratio"] / (1 + indication["change"]))


@dataclass(frozen=True)
class Premium:
    """Each term's annual premium at current rates, the standard error of their level, and the drift in the mix."""

    rates: Floats
    error: float
    drift: Drift


def indicate(
    latest: Validation,
    current: Premium | None,
    adjusted: pl.DataFrame,
    large_losses: pl.DataFrame,
    development: pl.DataFrame,
    trend: pl.DataFrame,
    settings: Rates,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`indication` and `sensitivity`."""
    drift = current.drift if current else Drift()
    costs = (latest.prices.frequencies * latest.prices.severities) @ latest.exposure * drift.cost
    monthly_exposure = latest.book.monthly_exposure.sum(axis=0)
    perils = [
        PerilCost.from_tables(name, float(cost), monthly_exposure, adjusted, large_losses, development, trend)
        for name, cost in zip(latest.models.perils, costs, strict=True)
    ]
    # The first row is the whole book's, and then each peril has one.
    groups: dict[str | None, list[PerilCost]] = {None: perils}
    groups.update((peril.name, [peril]) for peril in perils)
    rows: list[dict[str, object]] = [
        {
            "peril": name,
            "projected_cost": sum(peril.cost for peril in group),
            "claims": _claims(group),
            "exposure": latest.exposure.sum(),
            "assumed": settings.target_is_assumed and current is not None,
            "cost_drift": drift.cost,
            "premium_drift": drift.premium,
        }
        for name, group in groups.items()
    ]
    if current is None:
        return INDICATION.from_rows(rows), SENSITIVITY.from_rows([])

    premium = float(current.rates[latest.terms] @ latest.exposure) * drift.premium
    today = float(costs.sum()) / premium
    target = stated_target(settings, today)
    basis = basis_of(settings, today, _claims(perils))
    for row, share, group in zip(rows, [1.0, *_premium_shares(perils, settings)], groups.values(), strict=True):
        if share > 0:
            row |= _figures(group, premium * share, current.error**2 + drift.variance, basis)
    change = basis.change(today)
    past_rates = current.rates[latest.book.term]
    past_premium = float(past_rates @ latest.book.exposure)
    weighted_premium = float(past_rates @ YearWeights(latest.book, "level").weighted_exposure())
    rows[0] |= _drivers(perils, past_premium, weighted_premium, today, change)
    rows[0]["target_loss_ratio"] = target or today / (1 + change)
    return INDICATION.from_rows(rows), SENSITIVITY.from_rows(_sensitivities(perils, premium, basis, settings))


def _claims(perils: list[PerilCost]) -> float:
    """A year that is given less weight gives less credibility. No weight makes a claim count twice."""
    return sum(float(peril.history["claim_count"].dot(peril.history["weight"].clip(0, 1)) or 0) for peril in perils)


def _premium_shares(perils: list[PerilCost], settings: Rates) -> Floats:
    """Each peril's share of premium, or 0 where that is not known."""
    given = {name.casefold(): share for name, share in settings.peril_shares.items()}
    if given and set(given) != {peril.name.casefold() for peril in perils}:
        raise SettingsError(
            "review.yaml: rates.peril_shares must give a share for each of: "
            f"{', '.join(peril.name for peril in perils)}."
        )
    if not given:  # sharing premium by cost would give every peril the book's own loss ratio back
        return np.full(len(perils), float(len(perils) == 1))
    shares = np.array([given[peril.name.casefold()] for peril in perils])
    return np.asarray(shares / shares.sum())


def _figures(perils: list[PerilCost], premium: float, premium_variance: float, basis: Basis) -> dict[str, float]:
    """The change for these perils together, with a 90% interval that takes the loss ratio as lognormal."""
    cost = sum(peril.cost for peril in perils)
    loss_ratio = cost / premium
    change = basis.change(loss_ratio)
    shares = np.array([peril.cost for peril in perils]) / max(cost, 1e-300)
    # Perils often share one triangle, so their errors of development are taken as fully correlated.
    development = shares @ [peril.development_error() for peril in perils]
    variance = shares**2 @ [peril.variance for peril in perils] + development**2 + premium_variance
    factor = np.exp(Z90 * np.sqrt(variance))
    return {
        "premium": premium,
        "loss_ratio": loss_ratio,
        "uncredited_change": indicated_change(loss_ratio, basis.expenses),
        "credibility": basis.weight,
        "change": change,
        # The complement is a convention and not evidence, so it does not narrow the interval.
        "lower": min(change, indicated_change(loss_ratio / factor, basis.expenses)),
        "upper": max(change, indicated_change(loss_ratio * factor, basis.expenses)),
    }


def _drivers(
    perils: list[PerilCost], past_premium: float, weighted_premium: float, today: float, change: float
) -> dict[str, float]:
    """Five factors whose product is 1 + the change, and two parts of the last, which the bridge reads.

    Each step adds one adjustment to the loss ratio before it.
    """
    set_aside_load = 1 + perils[0].loads["set_aside_cost_load"]

    def loss_ratio(costs: Iterable[float], premium: float = past_premium) -> float:
        return float(sum(costs) * set_aside_load / premium)

    reported = loss_ratio(peril.total("capped_cost") * peril.estimated_load for peril in perils)
    developed = loss_ratio(peril.total("ultimate_cost") * peril.estimated_load for peril in perils)
    trended = loss_ratio(
        peril.total("projected_cost") * peril.estimated_load * peril.at_estimated_trends for peril in perils
    )
    at_selected_trends = loss_ratio(peril.total("projected_cost") * peril.estimated_load for peril in perils)
    selected = loss_ratio((peril.total("weighted_cost") * peril.load for peril in perils), weighted_premium)
    model = today / selected
    return {
        "experience": reported,
        "development": developed / reported,
        "trend": trended / developed,
        "model": model,
        "selections": (1 + change) / (trended * model),
        "selected_trend": at_selected_trends / trended,
        "selected_level": selected / at_selected_trends,
    }


def _sensitivities(perils: list[PerilCost], premium: float, basis: Basis, settings: Rates) -> list[dict[str, object]]:
    """The indicated change with each selection a step lower and a step higher. One with no effect is left out."""

    def with_costs(factor: Callable[[PerilCost], float]) -> float:
        return basis.change(sum(peril.cost * factor(peril) for peril in perils) / premium)

    def with_trend(target: str, step: float) -> float:
        return with_costs(lambda peril: peril.retrended(**{target: peril.trends[target]["selected"] + step}))

    def with_development(step: float) -> float:
        return with_costs(lambda peril: 1 + step * peril.unknown_share)

    def with_load(name: str, step: float) -> float:
        return with_costs(lambda peril: 1 + step * peril.loads[name] / peril.load)

    def with_expense(name: str, step: float) -> float:
        expenses = basis.expenses.model_copy(update={name: getattr(basis.expenses, name) + step})
        return replace(basis, expenses=expenses).change(sum(peril.cost for peril in perils) / premium)

    moves: list[tuple[str, str, float, Callable[[float], float]]] = [
        ("Frequency trend", "1 point a year", _POINT, partial(with_trend, "frequency")),
        ("Severity trend", "1 point a year", _POINT, partial(with_trend, "severity")),
        ("Development", "a quarter of the cost not yet known", _QUARTER, with_development),
        ("Large-loss load", "a quarter of the load", _QUARTER, partial(with_load, "excess_load")),
        ("Catastrophe load", "a quarter of the load", _QUARTER, partial(with_load, "catastrophe_load")),
    ]
    if settings.expenses:
        moves += [
            ("Claims handling", "1 point", _POINT, partial(with_expense, "claims_handling")),
            ("Fixed expenses and reinsurance", "1 point", _POINT, partial(with_expense, "fixed")),
            ("Variable expenses and profit", "1 point", _POINT, partial(with_expense, "variable")),
        ]
    else:
        moves.append(("Target loss ratio", "1 point", -_POINT, partial(with_expense, "variable")))
    return [
        {"selection": name, "step": in_words, "if_lower": change_after(-step), "if_higher": change_after(step)}
        for name, in_words, step, change_after in moves
        if abs(change_after(step) - change_after(-step)) > 1e-12
    ]
