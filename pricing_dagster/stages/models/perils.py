"""Tuning and fitting every peril on every basis and fold."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Mask, of_terms
from pricing_dagster.core.errors import DataError
from pricing_dagster.core.parallel import each
from pricing_dagster.stages.folds.book import BASES, parent_basis
from pricing_dagster.stages.losses.peril import Training
from pricing_dagster.stages.models.large import fit_large
from pricing_dagster.stages.models.pricing import Regression
from pricing_dagster.stages.models.regression import add_trees, balanced, fit_glm, with_large_losses
from pricing_dagster.stages.models.schemas import FREQUENCY_MODEL, FREQUENCY_TUNING
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.models.tuning import tune

_FEW_CLAIMS = 50  # with so few, a flat rate is more likely want of evidence than sameness, and a note says so


def tune_perils(target: str, judged: Training, settings: Models) -> pl.DataFrame:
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
                "parameters": json.dumps(trial.parameters),
                "gain": trial.gain,
                "pruned": trial.pruned,
                "clearness": found.clearness,
                "choice": json.dumps(found.choice) if trial is best and found.choice else None,
            }
            for number, trial in enumerate(found.trials)
        ]

    return FREQUENCY_TUNING.from_rows([row for rows in each(study, judged.perils) for row in rows])


def fit_perils(
    target: str,
    training: Mapping[str, Training],
    tuning: pl.DataFrame,
    adjusted: pl.DataFrame,
    large_losses: pl.DataFrame,
    seed: int,
    frequency: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """A balanced model for each peril on each basis and fold. Severity is balanced given `frequency`."""
    book = training["release"].book
    choices = {peril: json.loads(choice) for peril, choice in tuning.select("peril", "choice").drop_nulls().rows()}
    names = [*reversed(BASES), *(name for name, _, _ in reversed(book.folds()))]

    def fit(job: tuple[str, str]) -> dict[str, Any]:
        peril, name = job
        basis, blocks = parent_basis(name), book.training(name)
        data, rows = training[basis], training[basis].rows(peril, target, blocks)
        glm = fit_glm(rows, data.spec.features)
        model = add_trees(rows, data.spec.features, glm.additive, choices.get(peril), seed)
        claims_fitted = rows.claims
        large = None
        if target == "severity":
            large = fit_large(rows, data.perils[peril].priced_excess(blocks), glm, data.spec.features)
        del rows  # on a large book, two copies of the codes are worth avoiding
        loads = large_losses.filter(basis=basis)
        actual, load = _actuals(adjusted.filter(basis=basis), loads, blocks, target, name)[peril]
        terms, weight = book.terms_in(blocks)
        codes, glm_weight = of_terms(data.codes, terms), weight
        if frequency is not None:
            claims = Regression.from_row(frequency.filter(basis=name, peril=peril).row(0, named=True))
            weight, glm_weight = weight * claims.predict(codes), weight * claims.predict(codes, glm=True)
        model = replace(balanced(model, codes, weight, actual, glm_weight), load=load)
        model = with_large_losses(model, large, _excess_share(loads.filter(peril=peril)), codes, weight)
        note = None
        if model.kind == "flat" and claims_fitted < _FEW_CLAIMS:
            note = f"Its claims, {claims_fitted:.0f} in all, show no difference between risks, so the {target} is flat."
        totals = {"claims": claims_fitted, "actual": actual, "predicted": float(model.predict(codes) @ weight)}
        return {"basis": name, "peril": peril, "note": note, **totals, **model.to_row()}

    return FREQUENCY_MODEL.from_rows(each(fit, product(training["release"].perils, names)))


def _excess_share(loads: pl.DataFrame) -> float:
    """The share of a peril's price that pays for cost above the cap."""
    excess, catastrophe = loads.select("excess_load", "catastrophe_load").row(0)
    return float(excess / (1 + excess + max(catastrophe, 0)))


def _actuals(
    adjusted: pl.DataFrame, large_losses: pl.DataFrame, blocks: Mask, target: str, name: str
) -> dict[str, tuple[float, float]]:
    """For each peril, the total that its model must balance to, and its load."""
    learned = adjusted.filter(blocks[adjusted["block"].to_numpy()])
    count, cost = (
        np.array([learned.filter(peril=p)[column].to_numpy().sum() for p in large_losses["peril"]])
        for column in ("projected_count", "projected_cost")
    )
    count_load, cost_load = (1 + large_losses[f"set_aside_{kind}_load"].to_numpy() for kind in ("count", "cost"))
    if target == "frequency":
        return {peril: (count[i], count_load[i]) for i, peril in enumerate(large_losses["peril"])}
    load = 1 + large_losses["excess_load"].to_numpy() + large_losses["catastrophe_load"].to_numpy()
    # A peril that nets to a recovery, or is all catastrophe, has no price of its own. The others carry its cost.
    priced = (count > 0) & (cost > 0)
    unloaded = np.where(large_losses["capped"] > 0, 0, large_losses["excess"] + large_losses["catastrophe"]).sum() * (
        name in BASES
    )
    own, whole = cost[priced] @ load[priced], cost @ load + unloaded
    if min(own, whole) <= 0:
        if name in BASES:
            raise DataError(
                f"The claims that the {name} models learn from have no net cost. Check claims.amount, or load "
                "more years."
            )
        own = whole = 1.0
    return {
        peril: (cost[i] * priced[i], load[i] * whole / own * cost_load[i] / count_load[i])
        for i, peril in enumerate(large_losses["peril"])
    }
