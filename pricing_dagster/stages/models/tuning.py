"""An Optuna study of the trees, on folds that never see the holdout."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from catboost import CatBoost

from pricing_dagster.core.arrays import Floats
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.rows import Rows, thinned
from pricing_dagster.stages.models.regression import LEAST_FOR_TREES, fit_glm, tamed
from pricing_dagster.stages.models.trees import Residuals, tree_inputs

MAX_TREES = 300
CLEAR = 2.5  # standard errors; the best of many trials, each stopped at its best tree, often reaches 2 by luck
_PATIENCE = 5
_RUNGS = (3, 9, 27, 81)


@dataclass(frozen=True)
class Trial:
    """`gain` is the share of the additive model's validation deviance that the trees remove."""

    parameters: dict[str, Any]
    gain: float
    pruned: bool


@dataclass(frozen=True)
class Study:
    """`choice` is the best trial's parameters, or None where its gain could be luck."""

    trials: tuple[Trial, ...] = ()
    choice: dict[str, Any] | None = None
    clearness: float = 0.0


class _Fold:
    """The additive model is fitted and the rows are quantised once, for all trials."""

    def __init__(self, train: Rows, valid: Rows, features: Sequence[Feature]) -> None:
        additive = fit_glm(train, features).additive
        self.inputs = tree_inputs(train, features, additive)
        self.claims = train.claims
        sides = []
        for rows in (train, valid):
            relativity = np.exp(additive.log_relativity(rows.codes))
            rows = tamed(rows, relativity)
            sides.append((rows, rows.levelled_by_period(relativity)))
        self.dispersion = sides[0][0].dispersion(sides[0][1])
        self.valid, self.expected = sides[1]
        self.deviance = self.valid.deviance(self.expected)
        if self.inputs.features:
            self.train_set, self.valid_set = (
                Residuals.of(*thinned(*side, per_claim=3, least=2_000), self.inputs, features) for side in sides
            )
            self.train_set.pool.quantize(border_count=254)

    def changes(self, booster: CatBoost, trees: int) -> Floats:
        """Each validation row's fall in deviance, on all the rows and not the sample that trials watch."""
        correction = booster.predict(
            self.inputs.matrix(self.valid.codes), "RawFormulaVal", ntree_end=trees, thread_count=1
        )
        corrected = self.valid.levelled(self.expected * np.exp(correction))
        return np.asarray(
            2 * (self.valid.loss(np.log(self.expected), self.expected) - self.valid.loss(np.log(corrected), corrected))
        )


class _Watch:
    """Stops a fit that has stalled, or that trails the earlier trials at the same number of trees."""

    def __init__(self, fold: _Fold, trial: optuna.Trial | None) -> None:
        ratio, weight = fold.valid_set.pool.get_label(), fold.valid_set.pool.get_weight()
        mean = float(np.average(ratio, weights=weight))
        self.start = 1.0 if fold.valid.is_poisson else mean / 0.99 + 100
        self.scale = 2 * float(np.sum(weight)) / fold.deviance
        self.trial, self.gains, self.best, self.pruned = trial, [0.0], 0, False

    def after_iteration(self, info: Any) -> bool:
        (losses,) = info.metrics["validation"].values()
        self.gains.append((self.start - losses[-1]) * self.scale)
        trees = len(self.gains) - 1
        if self.gains[-1] > self.gains[self.best]:
            self.best = trees
        if self.trial and trees in _RUNGS:
            self.trial.report(self.gains[self.best], trees)
            self.pruned = self.trial.should_prune()
        return not self.pruned and trees - self.best < _PATIENCE + self.best // 4


def tune(splits: Sequence[tuple[Rows, Rows]], features: Sequence[Feature], trials: int, seed: int) -> Study:
    """Search for trees that improve on the additive model, given pairs of training and validation rows."""
    enough = [(train, valid) for train, valid in splits if train.claims >= LEAST_FOR_TREES and valid.claims >= 10]
    folds = [_Fold(train, valid, features) for train, valid in enough] if trials else []
    folds = [fold for fold in folds if fold.inputs.features and fold.deviance > 1e-9]
    if not folds:
        return Study()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    pruner = optuna.pruners.PercentilePruner(25, n_startup_trials=1)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    # CatBoost can hold a monotone direction only in symmetric trees.
    policies = ["SymmetricTree"] if any(feature.monotone for feature in features) else ["SymmetricTree", "Depthwise"]
    history: list[Trial] = []
    best: list[CatBoost] = []
    for _ in range(trials):
        asked = study.ask()
        trial, boosters = _run_trial(asked, folds, policies, seed)
        if not history or trial.gain > max(earlier.gain for earlier in history):
            best = boosters
        history.append(trial)
        study.tell(asked, state=optuna.trial.TrialState.PRUNED) if trial.pruned else study.tell(asked, trial.gain)
    winner = max(history, key=lambda trial: trial.gain)
    trees = winner.parameters["iterations"]
    if not trees:
        return Study(tuple(history))
    changes = np.concatenate([fold.changes(b, min(trees, b.tree_count_)) for fold, b in zip(folds, best, strict=False)])
    clearness = float(changes.sum() / max(np.sqrt(changes @ changes), 1e-12))
    choice = winner.parameters | {"claims": float(np.mean([fold.claims for fold in folds]))}
    return Study(tuple(history), choice if clearness > CLEAR else None, clearness)


def _run_trial(trial: optuna.Trial, folds: list[_Fold], policies: list[str], seed: int) -> tuple[Trial, list[CatBoost]]:
    parameters = {
        "depth": trial.suggest_int("depth", 2, 6),
        "learning_rate": trial.suggest_float("learning_rate", 0.2, 0.6, log=True),
        "l2_leaf_reg": trial.suggest_float("l2_leaf_reg", 10, 1000, log=True),
        "rsm": trial.suggest_float("rsm", 0.4, 1),
        "grow_policy": trial.suggest_categorical("grow_policy", policies),
        "random_strength": 0.3,
    }
    watches: list[_Watch] = []
    boosters = []
    for fold in folds:
        watches.append(_Watch(fold, None if watches else trial))
        booster = fold.train_set.booster(
            parameters | {"iterations": MAX_TREES, "use_best_model": False}, seed, fold.dispersion
        )
        boosters.append(booster.fit(fold.train_set.pool, eval_set=fold.valid_set.pool, callbacks=watches[-1:]))
        if watches[0].pruned:
            break
    longest = max(len(watch.gains) for watch in watches)
    gains = np.mean([np.pad(watch.gains, (0, longest - len(watch.gains)), mode="edge") for watch in watches], axis=0)
    return Trial(parameters | {"iterations": int(gains.argmax())}, float(gains.max()), watches[0].pruned), boosters
