"""The indicated rate change: projected losses on today's book, against premium at current rates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Z90, Floats
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.stages.models.validation import Validation
from pricing_dagster.stages.rates.drift import Drift
from pricing_dagster.stages.rates.schemas import INDICATION, SENSITIVITY
from pricing_dagster.stages.rates.settings import ASSUMED, Expenses, Rates

c = pl.col


def indicated_change(loss_ratio: float, expenses: Expenses) -> float:
    """(loss and adjustment expense ratio + fixed) / (1 - variable - profit) - 1."""
    needed = loss_ratio * (1 + expenses.claims_handling) + expenses.fixed + expenses.reinsurance
    return needed / (1 - expenses.variable - expenses.profit) - 1


def credibility(claims: float, standard: float) -> float:
    return min(1.0, (claims / standard) ** 0.5)


@dataclass(frozen=True)
class Basis:
    """What turns a loss ratio into a rate change. A target loss ratio is expenses that take all the rest."""

    expenses: Expenses
    weight: float
    complement: float

    def change(self, loss_ratio: float) -> float:
        return self.weight * indicated_change(loss_ratio, self.expenses) + (1 - self.weight) * self.complement


def stated_target(settings: Rates, today: float) -> float | None:
    if settings.points_below_today is None:
        return settings.target_loss_ratio
    if (target := today - settings.points_below_today / 100) <= 0.01:
        raise SettingsError(
            f"review.yaml: rates.points_below_today leaves no loss ratio, as today's is {today:.1%}. Lower it."
        )
    return target


def loss_ratio_to_aim_at(indication: Mapping[str, Any], settings: Rates) -> float | None:
    """That which the indicated change gives, credibility included, unless a target overrides the expenses."""
    if indication["change"] is None or settings.expenses:
        return indication["target_loss_ratio"]  # type: ignore[no-any-return]
    return float(indication["loss_ratio"] / (1 + indication["change"]))


@dataclass(frozen=True)
class _Peril:
    """One peril's history, and its projected cost on the latest year's exposure."""

    name: str
    cost: float
    history: pl.DataFrame
    loads: dict[str, Any]
    trends: dict[str, dict[str, Any]]
    development: pl.DataFrame
    monthly_exposure: Floats

    def total(self, column: str) -> float:
        return float(self.history[column].to_numpy().sum())

    def load(self, prefix: str = "") -> float:
        return float(1 + self.loads[f"{prefix}excess_load"] + self.loads[f"{prefix}catastrophe_load"])

    def retrended(self, **yearly: float) -> float:
        """The factor on its cost, were these the trends."""
        ratio = np.prod([(1 + trend) / (1 + self.trends[target]["selected"]) for target, trend in yearly.items()])
        projected = self.history["projected_cost"].to_numpy()
        return (
            float(projected @ ratio ** self.history["years"].to_numpy() / projected.sum())
            if projected.sum() > 0
            else 1.0
        )

    @property
    def unknown_share(self) -> float:
        return 1 - self.total("capped_cost") / self.total("ultimate_cost") if self.total("ultimate_cost") > 0 else 0.0

    @property
    def variance(self) -> float:
        """Of the logarithm of its cost: the sampling of claims, and doubt about trend and steps.

        A trend selected where none could be measured is taken as given.
        """
        in_doubt = (row for row in self.trends.values() if row["years"] > 1 or row["reason"] is None)
        return float(self.loads["relative_variance"] + sum(row["projection_error"] ** 2 for row in in_doubt))

    def development_error(self) -> float:
        """What Mack's errors in the link ratios and the tail add to the logarithm of its cost.

        Young months are developed most and sway the trend most, so each month counts by its influence on the line.
        """
        weight = self.monthly_exposure * self.development["cost_share"].to_numpy()
        weight = weight / weight.sum()
        age = np.arange(len(weight)) / 12
        older = age - weight @ age
        spread = weight @ older**2
        years = np.average(self.history["years"].to_numpy(), weights=self.history["exposure"].to_numpy())
        is_estimated = self.trends["severity"]["reason"] is None and spread > 0
        influence = weight * (1 - older * years / spread) if is_estimated else weight
        # A link's error is shared by every month that has not yet passed it.
        variance = self.development["cost_error"].to_numpy() ** 2
        by_link = np.maximum(variance - np.r_[variance[1:], 0], 0)
        return float(np.sqrt(by_link @ influence.cumsum() ** 2))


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
    perils = [
        _Peril(
            name,
            float(cost),
            adjusted.filter(basis="release", peril=name),
            large_losses.filter(basis="release", peril=name).row(0, named=True),
            {row["target"]: row for row in trend.filter(basis="release", peril=name).to_dicts()},
            development.filter(basis="release", peril=name),
            latest.book.monthly_exposure.sum(axis=0),
        )
        for name, cost in zip(latest.models.perils, costs, strict=True)
    ]
    groups = [(None, perils), *((peril.name, [peril]) for peril in perils)]
    rows = [
        {
            "peril": name,
            "projected_cost": sum(p.cost for p in group),
            "claims": sum(p.total("claim_count") for p in group),
        }
        for name, group in groups
    ]
    shared = {
        "exposure": latest.exposure.sum(),
        "assumed": settings.target_is_assumed and current is not None,
        "cost_drift": drift.cost,
        "premium_drift": drift.premium,
    }
    rows = [row | shared for row in rows]
    if current is None:
        return INDICATION.from_rows(rows), SENSITIVITY.from_rows([])
    rates, book = current.rates, latest.book
    premium = float(rates[latest.terms] @ latest.exposure) * drift.premium
    today = float(costs.sum()) / premium
    target = stated_target(settings, today)
    expenses = settings.expenses or Expenses.model_construct(variable=1 - (target or ASSUMED["target_loss_ratio"]))
    basis = Basis(expenses, credibility(rows[0]["claims"], settings.credibility_standard), settings.complement)  # type: ignore[arg-type]
    for row, share, (_, group) in zip(rows, [1.0, *_premium_shares(perils, settings)], groups, strict=True):
        if share > 0:
            row |= _figures(group, premium * share, current.error**2 + drift.variance, basis)
    change = basis.change(today)
    rows[0] |= _drivers(perils, float(rates[book.term] @ book.exposure), today, change) | {
        "target_loss_ratio": target or today / (1 + change)
    }
    return INDICATION.from_rows(rows), SENSITIVITY.from_rows(_sensitivities(perils, premium, basis, settings))


def _premium_shares(perils: list[_Peril], settings: Rates) -> Floats:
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


def _figures(perils: list[_Peril], premium: float, premium_variance: float, basis: Basis) -> dict[str, Any]:
    cost = sum(peril.cost for peril in perils)
    shares = np.array([peril.cost for peril in perils]) / max(cost, 1e-300)
    # Perils often share one triangle, so their errors of development are added as one.
    development = shares @ [peril.development_error() for peril in perils]
    reach = np.exp(Z90 * np.sqrt(shares**2 @ [peril.variance for peril in perils] + development**2 + premium_variance))
    return {
        "premium": premium,
        "loss_ratio": cost / premium,
        "uncredited_change": indicated_change(cost / premium, basis.expenses),
        "credibility": basis.weight,
        "change": basis.change(cost / premium),
        # The complement is a convention and not evidence, so it does not narrow the interval.
        "lower": min(basis.change(cost / premium), indicated_change(cost / premium / reach, basis.expenses)),
        "upper": max(basis.change(cost / premium), indicated_change(cost / premium * reach, basis.expenses)),
    }


def _drivers(perils: list[_Peril], past_premium: float, today: float, change: float) -> dict[str, float]:
    """Five factors whose product is 1 + the change. Each step adds one adjustment to the loss ratio before it."""
    spread = 1 + perils[0].loads["set_aside_cost_load"]

    def ratio(costs: Any) -> float:
        return float(sum(costs) * spread / past_premium)

    reported = ratio(p.total("capped_cost") * p.load("estimated_") for p in perils)
    developed = ratio(p.total("ultimate_cost") * p.load("estimated_") for p in perils)
    trended = ratio(
        p.total("projected_cost")
        * p.load("estimated_")
        * p.retrended(**{t: row["estimate"] for t, row in p.trends.items()})
        for p in perils
    )
    model = today / ratio(p.total("projected_cost") * p.load() for p in perils)
    factors = {
        "experience": reported,
        "development": developed / reported,
        "trend": trended / developed,
        "model": model,
    }
    return factors | {"selections": (1 + change) / (trended * model)}


def _sensitivities(perils: list[_Peril], premium: float, basis: Basis, settings: Rates) -> list[dict[str, Any]]:
    def change(factor: Any = lambda peril: 1, using: Basis = basis) -> float:
        return using.change(sum(peril.cost * factor(peril) for peril in perils) / premium)

    def trend(target: str, step: float) -> float:
        return change(lambda p: p.retrended(**{target: p.trends[target]["selected"] + step}))

    def load(name: str, step: float) -> float:
        return change(lambda p: 1 + step * p.loads[name] / p.load())

    def expense(name: str, step: float) -> float:
        return change(
            using=replace(
                basis, expenses=basis.expenses.model_copy(update={name: getattr(basis.expenses, name) + step})
            )
        )

    moves: list[tuple[str, str, Any]] = [
        ("Frequency trend", "1 point a year", lambda sign: trend("frequency", sign * 0.01)),
        ("Severity trend", "1 point a year", lambda sign: trend("severity", sign * 0.01)),
        (
            "Development",
            "a quarter of the cost not yet known",
            lambda sign: change(lambda p: 1 + sign * p.unknown_share / 4),
        ),
        ("Large-loss load", "a quarter of the load", lambda sign: load("excess_load", sign / 4)),
        ("Catastrophe load", "a quarter of the load", lambda sign: load("catastrophe_load", sign / 4)),
    ]
    if settings.expenses:
        names = {
            "claims_handling": "Claims handling",
            "fixed": "Fixed expenses and reinsurance",
            "variable": "Variable expenses and profit",
        }
        moves += [
            (label, "1 point", lambda sign, name=name: expense(name, sign * 0.01)) for name, label in names.items()
        ]
    else:
        moves.append(("Target loss ratio", "1 point", lambda sign: expense("variable", -sign * 0.01)))
    return [
        {"selection": name, "step": step, "if_lower": move(-1), "if_higher": move(1)}
        for name, step, move in moves
        if abs(move(1) - move(-1)) > 1e-12
    ]
