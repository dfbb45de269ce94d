"""Tuning and fitting every peril on every basis and fold."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Mask, of_terms
from pricing_dagster.core.errors import DataError
from pricing_dagster.core.parallel import each
from pricing_dagster.stages.folds.book import BASES, Basis, parent_basis
from pricing_dagster.stages.glm.convergence import not_converged
from pricing_dagster.stages.losses.peril import Target, Training
from pricing_dagster.stages.models.pricing import Regression
from pricing_dagster.stages.models.schemas import FREQUENCY_MODEL, FREQUENCY_TUNING
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.models.training import Fit, add_trees, balance, fit_relativities
from pricing_dagster.stages.models.tuning import Choice, tune

_FEW_CLAIMS = 50  # with fewer, a flat rate may only mean too little data, and a note says so


def tune_perils(target: Target, judged: Training, settings: Models) -> pl.DataFrame:
    """A study for each peril, on the folds that validate before the calibration period."""

    def study(peril: str) -> list[dict[str, Any]]:
        splits = [
            (judged.rows(peril, target, train), judged.rows(peril, target, valid))
            for _, train, valid in judged.book.folds("tuning")
        ]
        found = tune(splits, judged.spec.features, settings.trials, settings.seed)
        best = max(found.trials, key=lambda trial: trial.gain, default=None)
        return [
            {
                "peril": peril,
                "trial": number,
                "parameters": json.dumps(asdict(trial.parameters)),
                "gain": trial.gain,
                "pruned": trial.pruned,
                "clearness": found.z_score,
                "choice": found.choice.to_json() if trial is best and found.choice else None,
            }
            for number, trial in enumerate(found.trials)
        ]

    return FREQUENCY_TUNING.from_rows([row for rows in each(study, judged.perils) for row in rows])


def fit_perils(
    target: Target,
    training: Mapping[Basis, Training],
    tuning: pl.DataFrame,
    adjusted: pl.DataFrame,
    large_losses: pl.DataFrame,
    seed: int,
    frequency: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """A balanced model for each peril on each basis and fold. Severity is balanced given `frequency`."""
    book = training["release"].book
    chosen = tuning.select("peril", "choice").drop_nulls()
    choices = {peril: Choice.from_json(choice) for peril, choice in chosen.rows()}
    # The largest fits go first, so that the cores finish together.
    names = [*reversed(BASES), *(name for name, _, _ in reversed(book.folds()))]

    def train(job: tuple[str, str]) -> dict[str, Any]:
        peril, name = job
        basis = parent_basis(name)
        blocks = book.training(name)
        data = training[basis]
        rows = data.rows(peril, target, blocks)
        excess = data.perils[peril].priced_excess(blocks) if target == "severity" else None
        fit = fit_relativities(rows, data.spec.features, excess)
        fit = add_trees(fit, rows, data.spec.features, choices.get(peril), seed)
        del rows  # on a large book, two copies of the codes are worth avoiding

        loads = large_losses.filter(basis=basis)
        total = _totals(adjusted.filter(basis=basis), loads, blocks, target, name)[peril]
        frequency_model = None
        if frequency is not None:
            frequency_model = Regression.from_row(frequency.filter(basis=name, peril=peril).row(0, named=True))
        terms, exposure = book.terms_in(blocks)
        excess_share = _excess_share(loads.filter(peril=peril))
        codes = of_terms(data.codes, terms)
        model, weight = balance(fit, codes, exposure, total.actual, frequency_model, excess_share)
        return {
            "basis": name,
            "peril": peril,
            "note": _note(fit, model, peril, target),
            "claims": fit.claims,
            "actual": total.actual,
            "predicted": float(model.predict(codes) @ weight),
            **replace(model, load=total.load).to_row(),
        }

    return FREQUENCY_MODEL.from_rows(each(train, product(training["release"].perils, names)))


def _note(fit: Fit, model: Regression, peril: str, target: Target) -> str | None:
    notes = []
    if not fit.converged:
        notes.append(not_converged(f"The {target} model for {peril}"))
    if model.kind == "flat" and fit.claims < _FEW_CLAIMS:
        notes.append(f"Its claims, {fit.claims:.0f} in all, show no difference between risks, so the {target} is flat.")
    return " ".join(notes) or None


def _excess_share(loads: pl.DataFrame) -> float:
    """The share of a peril's price that pays for cost above the cap."""
    excess, catastrophe = loads.select("excess_load", "catastrophe_load").row(0)
    return float(excess / (1 + excess + max(catastrophe, 0)))


@dataclass(frozen=True)
class _Total:
    """What a model must balance to, and the load that returns the cost that it does not see."""

    actual: float
    load: float


def _totals(
    adjusted: pl.DataFrame, large_losses: pl.DataFrame, blocks: Mask, target: Target, name: str
) -> dict[str, _Total]:
    """Each peril's, for the basis or fold of this `name`."""
    learned = adjusted.filter(blocks[adjusted["block"].to_numpy()])
    perils = large_losses["peril"].to_list()
    count = np.array([learned.filter(peril=peril)["projected_count"].to_numpy().sum() for peril in perils])
    cost = np.array([learned.filter(peril=peril)["projected_cost"].to_numpy().sum() for peril in perils])
    count_load = 1 + large_losses["set_aside_count_load"].to_numpy()
    cost_load = 1 + large_losses["set_aside_cost_load"].to_numpy()
    if target == "frequency":
        return {peril: _Total(count[i], count_load[i]) for i, peril in enumerate(perils)}
    load = 1 + large_losses["excess_load"].to_numpy() + large_losses["catastrophe_load"].to_numpy()
    # A peril that nets to a recovery, or is all catastrophe, has no price of its own. The others carry its cost.
    is_priced = (count > 0) & (cost > 0)
    priced_cost = cost[is_priced] @ load[is_priced]
    whole_cost = cost @ load
    if name in BASES:
        taken_out = large_losses["excess"] + large_losses["catastrophe"]
        whole_cost += np.where(large_losses["capped"] > 0, 0, taken_out).sum()
    if min(priced_cost, whole_cost) <= 0:
        if name in BASES:
            raise DataError(
                f"The claims that the {name} models learn from have no net cost. Check claims.amount, or load "
                "more years."
            )
        priced_cost = whole_cost = 1.0
    load = load * whole_cost / priced_cost * cost_load / count_load
    return {peril: _Total(cost[i] if is_priced[i] else 0.0, load[i]) for i, peril in enumerate(perils)}
