"""Tuning and fitting every peril on every basis and fold."""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, of_terms
from pricing_dagster.core.parallel import each
from pricing_dagster.stages.features.spec import Feature, FeatureSpec
from pricing_dagster.stages.folds.book import Basis, Book, parent_basis
from pricing_dagster.stages.folds.years import YearWeights
from pricing_dagster.stages.glm.convergence import not_converged
from pricing_dagster.stages.losses.peril import PerilExperience, Target
from pricing_dagster.stages.models.learner import Learner
from pricing_dagster.stages.models.pricing import Regression
from pricing_dagster.stages.models.schemas import FREQUENCY_MODEL, FREQUENCY_TUNING
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.models.totals import Total, totals
from pricing_dagster.stages.models.training import Fit, balance
from pricing_dagster.stages.models.tuning import Choice

_FEW_CLAIMS = 50  # with fewer, a flat rate may only mean too little data, and a note says so
# Does the work, unless it was already done on the same terms and features under this key.
Once = Callable[[Hashable, Callable[[], Any]], Any]


@dataclass(frozen=True)
class Training:
    """What one basis's models learn from. `current` has today's log relativities, if they are shrunk towards those."""

    book: Book
    spec: FeatureSpec
    controls: Sequence[Feature]
    codes: Ints
    perils: Mapping[str, PerilExperience]
    current: Sequence[Floats]
    settings: Models

    def learner(self, peril: str, target: Target, frequency: Regression | None = None) -> Learner:
        """A tariff is for the whole price. So severity is shrunk towards what `frequency` leaves of it."""
        centre = self.current if target == "frequency" else ()
        if frequency:
            centre = [whole - part for whole, part in zip(self.current, frequency.additive.effects, strict=False)]
        return Learner(
            peril=replace(self.perils[peril].without_level(), weighted_for="relativities"),
            target=target,
            features=[*self.spec.features, *self.controls],
            codes=self.codes,
            priced=len(self.spec.features),
            settings=self.settings.of(peril, target),
            centre=centre,
        )


def _key(learner: Learner) -> Hashable:
    return learner.experience, learner.settings.without_reasons, *(table.tobytes() for table in learner.centre)


def tune_perils(target: Target, judged: Training, once: Once) -> pl.DataFrame:
    """A study for each peril, on the folds that validate before the calibration period."""
    folds = [(train, valid) for _, train, valid in judged.book.folds("tuning")]

    def study(peril: str) -> list[dict[str, Any]]:
        learner = judged.learner(peril, target)
        found = once(("study", peril, _key(learner)), partial(learner.tune, folds))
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


@dataclass(frozen=True)
class HeldTrees:
    """A sealed review's table of these models and its features by basis, whose trees are used in place of new ones."""

    models: pl.DataFrame
    specs: Mapping[Basis, FeatureSpec]


@dataclass(frozen=True)
class Fitter:
    """Fits one target's models. Severity is balanced given the table of `frequency` models."""

    target: Target
    training: Mapping[Basis, Training]
    tuning: pl.DataFrame
    adjusted: pl.DataFrame
    large_losses: pl.DataFrame
    frequency: pl.DataFrame | None
    once: Once
    held: HeldTrees | None = None

    def fit_all(self, names: Sequence[str]) -> pl.DataFrame:
        """A balanced model for each peril, on each of these bases and folds."""
        jobs = product(self.training["release"].perils, names)
        return FREQUENCY_MODEL.from_rows(each(lambda job: self._row(*job), jobs))

    def _fit(self, learner: Learner, peril: str, name: str) -> Fit:
        blocks = learner.peril.book.training(name)
        chosen = self.tuning.filter(peril=peril)["choice"].drop_nulls()
        choice = Choice.from_json(chosen[0]) if len(chosen) and not self.held else None
        fit: Fit = self.once(("fit", peril, name, choice, _key(learner)), partial(learner.fit, blocks, choice))
        if self.held is None:
            return fit
        for row in self.held.models.filter(basis=name, peril=peril).to_dicts():
            trees = Regression.from_row(row).trees
            fit = replace(fit, trees=trees and learner.held(trees, self.held.specs[parent_basis(name)].features))
        return fit

    def _row(self, peril: str, name: str) -> dict[str, Any]:
        basis = parent_basis(name)
        data = self.training[basis]
        book = data.book
        blocks = book.training(name)
        frequency = frequency_estimate = None
        if self.frequency is not None:
            row = self.frequency.filter(basis=name, peril=peril).row(0, named=True)
            frequency = Regression.from_row(row)
            frequency_estimate = Regression.estimate_from_row(row)
        learner = data.learner(peril, self.target, frequency)
        fit = self._fit(learner, peril, name)

        loads = self.large_losses.filter(basis=basis)
        total = totals(self.adjusted.filter(basis=basis), loads, blocks, self.target, name)[peril]
        excess_share = _excess_share(loads.filter(peril=peril))
        priced_codes = data.codes[: learner.priced]
        terms, exposure = book.terms_in(blocks, YearWeights(book, "level").weighted_exposure())
        codes = of_terms(priced_codes, terms)
        estimate = None
        if data.settings.has_judgements_on(peril):
            # A judgement only says how risks differ. Balanced on past years, it would miss a drift in the mix of
            # what it does not price, so it takes the estimate's total on the year that it is used on.
            free = self.once(("estimate", learner.experience, peril, name), partial(learner.estimate, blocks))
            estimate = balance(free, codes, exposure, total.actual, frequency_estimate, excess_share).model
            estimate = replace(estimate, load=total.load)
            terms, exposure = book.terms_in(book.priced_by(name))
            codes = of_terms(priced_codes, terms)
            total = _expected(estimate, frequency_estimate, codes, exposure)
        balanced = balance(fit, codes, exposure, total.actual, frequency, excess_share)
        return {
            "basis": name,
            "peril": peril,
            "note": _note(fit, balanced.model, peril, self.target),
            "claims": fit.claims,
            "actual": total.actual,
            "predicted": balanced.total,
            "estimate": json.dumps(estimate.to_row()) if estimate else None,
            **replace(balanced.model, load=total.load).to_row(),
        }


def _expected(model: Regression, frequency: Regression | None, codes: Ints, exposure: Floats) -> Total:
    """A model's total over these risks, and its mean load on them."""
    expected = exposure * model.predict(codes) * (frequency.predict(codes) if frequency else 1)
    actual = float(expected.sum())
    return Total(actual, float(np.sum(expected * model.load_at(codes))) / actual if actual else model.load)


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
