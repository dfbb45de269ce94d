"""An Optuna study of the trees, on folds that never see the holdout."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import optuna
from catboost import CatBoost

from pricing_dagster.core.arrays import Floats
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.glm.rows import Rows, thinned
from pricing_dagster.stages.models.relativities import fit_glm, winsorize_severity
from pricing_dagster.stages.models.trees import LEAST_FOR_TREES, TWEEDIE_POWER, Residuals, TreeParameters, tree_inputs

MAX_TREES = 300
LEAST_Z_SCORE = 2.5  # the best of many trials, each stopped at its best tree, often reaches 2 by chance
_LEAST_TO_VALIDATE = 10  # claims
_CLAIM_FREE_ROWS = 3  # for each claim, in the samples that trials see
_LEAST_ROWS = 2_000
_BORDERS = 254  # CatBoost's most for one byte, and enough to keep every point of a feature apart
_PATIENCE = 5  # trees without a gain, and one more for every four up to the best
_PRUNING_POINTS = (3, 9, 27, 81)  # numbers of trees
_PERCENT_KEPT = 25  # of trials, at each of those


@dataclass(frozen=True)
class Trial:
    """`gain` is the share of the additive model's validation deviance that the trees remove."""

    parameters: TreeParameters
    gain: float
    pruned: bool


@dataclass(frozen=True)
class Choice:
    """The best trial's parameters, and the mean number of claims that its folds trained on."""

    parameters: TreeParameters
    claims: float

    def to_json(self) -> str:
        return json.dumps(asdict(self.parameters) | {"claims": self.claims})

    @classmethod
    def from_json(cls, text: str) -> Choice:
        saved = json.loads(text)
        claims = saved.pop("claims")
        return cls(TreeParameters(**saved), claims)


@dataclass(frozen=True)
class Study:
    """`z_score` is the best trial's gain in standard errors. `choice` is None where that could be chance."""

    trials: tuple[Trial, ...] = ()
    choice: Choice | None = None
    z_score: float = 0.0


def _with_expected(rows: Rows, additive: Additive) -> tuple[Rows, Floats]:
    relativity = np.exp(additive.log_relativity(rows.codes))
    rows = winsorize_severity(rows, relativity)
    return rows, rows.levelled_by_period(relativity)


class _Fold:
    """The additive model is fitted and the rows are quantised once, for all trials."""

    def __init__(self, train: Rows, valid: Rows, features: Sequence[Feature]) -> None:
        additive = fit_glm(train, features).additive
        self.inputs = tree_inputs(train, features, additive)
        self.claims = train.claims
        train, train_expected = _with_expected(train, additive)
        self.dispersion = train.dispersion(train_expected)
        self.valid, self.expected = _with_expected(valid, additive)
        self.deviance = self.valid.deviance(self.expected)

        def sample(rows: Rows, expected: Floats) -> Residuals:
            return Residuals.of(*thinned(rows, expected, _CLAIM_FREE_ROWS, _LEAST_ROWS), self.inputs, features)

        if self.inputs.features:
            self.train_set = sample(train, train_expected)
            self.valid_set = sample(self.valid, self.expected)
            self.train_set.pool.quantize(border_count=_BORDERS)

    def deviance_saved(self, booster: CatBoost, trees: int) -> Floats:
        """Each validation row's fall in deviance, on all the rows and not the sample that trials see."""
        matrix = self.inputs.matrix(self.valid.codes)
        correction = booster.predict(matrix, "RawFormulaVal", ntree_end=min(trees, booster.tree_count_), thread_count=1)
        corrected = self.valid.levelled(self.expected * np.exp(correction))
        before = self.valid.loss(np.log(self.expected), self.expected)
        return np.asarray(2 * (before - self.valid.loss(np.log(corrected), corrected)))


class _EarlyStopping:
    """A CatBoost callback. It stops a fit that has stalled, or that trails earlier trials with as many trees."""

    def __init__(self, fold: _Fold, trial: optuna.Trial | None) -> None:
        weight = fold.valid_set.pool.get_weight()
        # CatBoost's loss before the first tree, where every ratio y is predicted to be 1. For Poisson that is 1, and
        # for Tweedie with power p it is y / (p - 1) + 1 / (2 - p).
        self.first_loss = 1.0
        if not fold.valid.is_poisson:
            mean_ratio = float(np.average(fold.valid_set.pool.get_label(), weights=weight))
            self.first_loss = mean_ratio / (TWEEDIE_POWER - 1) + 1 / (2 - TWEEDIE_POWER)
        self.gain_per_loss = 2 * float(np.sum(weight)) / fold.deviance
        self.trial = trial
        self.gains = [0.0]  # by number of trees
        self.best = 0
        self.pruned = False

    def after_iteration(self, info: Any) -> bool:
        """Whether to go on."""
        (losses,) = info.metrics["validation"].values()
        self.gains.append((self.first_loss - losses[-1]) * self.gain_per_loss)
        trees = len(self.gains) - 1
        if self.gains[-1] > self.gains[self.best]:
            self.best = trees
        if self.trial and trees in _PRUNING_POINTS:
            self.trial.report(self.gains[self.best], trees)
            self.pruned = self.trial.should_prune()
        return not self.pruned and trees - self.best < _PATIENCE + self.best // 4


def tune(splits: Sequence[tuple[Rows, Rows]], features: Sequence[Feature], trials: int, seed: int) -> Study:
    """Search for trees that improve on the additive model, given pairs of training and validation rows.

    With d each validation row's fall in deviance, the best trial is chosen if sum(d) / sqrt(sum(d^2)) is large enough.
    """
    folds = [
        _Fold(train, valid, features)
        for train, valid in splits
        if trials and train.claims >= LEAST_FOR_TREES and valid.claims >= _LEAST_TO_VALIDATE
    ]
    folds = [fold for fold in folds if fold.inputs.features and fold.deviance > 1e-9]
    if not folds:
        return Study()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    pruner = optuna.pruners.PercentilePruner(_PERCENT_KEPT, n_startup_trials=1)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    # CatBoost can hold a monotone direction only in symmetric trees.
    policies = ["SymmetricTree"] if any(feature.monotone for feature in features) else ["SymmetricTree", "Depthwise"]
    history: list[Trial] = []
    best_boosters: list[CatBoost] = []
    for _ in range(trials):
        asked = study.ask()
        trial, boosters = _run_trial(asked, folds, policies, seed)
        if not history or trial.gain > max(earlier.gain for earlier in history):
            best_boosters = boosters
        history.append(trial)
        if trial.pruned:
            study.tell(asked, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(asked, trial.gain)
    best = max(history, key=lambda trial: trial.gain).parameters
    if not best.iterations:
        return Study(tuple(history))
    fitted = zip(folds, best_boosters, strict=False)  # a pruned trial has only the first fold's
    saved = np.concatenate([fold.deviance_saved(booster, best.iterations) for fold, booster in fitted])
    z_score = float(saved.sum() / max(np.sqrt(saved @ saved), 1e-12))
    choice = Choice(best, float(np.mean([fold.claims for fold in folds])))
    return Study(tuple(history), choice if z_score > LEAST_Z_SCORE else None, z_score)


def _run_trial(trial: optuna.Trial, folds: list[_Fold], policies: list[str], seed: int) -> tuple[Trial, list[CatBoost]]:
    """Only the first fold can prune a trial. Its number of trees is the best for the folds' mean gain."""
    parameters = TreeParameters(
        depth=trial.suggest_int("depth", 2, 6),
        learning_rate=trial.suggest_float("learning_rate", 0.2, 0.6, log=True),
        l2_leaf_reg=trial.suggest_float("l2_leaf_reg", 10, 1000, log=True),
        rsm=trial.suggest_float("rsm", 0.4, 1),
        grow_policy=trial.suggest_categorical("grow_policy", policies),
        random_strength=0.3,
        iterations=MAX_TREES,
    )
    stoppers: list[_EarlyStopping] = []
    boosters = []
    for fold in folds:
        stopper = _EarlyStopping(fold, None if stoppers else trial)
        stoppers.append(stopper)
        booster = fold.train_set.booster(parameters, seed, fold.dispersion)
        booster.fit(fold.train_set.pool, eval_set=fold.valid_set.pool, use_best_model=False, callbacks=[stopper])
        boosters.append(booster)
        if stopper.pruned:
            break
    longest = max(len(stopper.gains) for stopper in stoppers)
    gains = np.mean([np.pad(each.gains, (0, longest - len(each.gains)), mode="edge") for each in stoppers], axis=0)
    return Trial(replace(parameters, iterations=int(gains.argmax())), float(gains.max()), stoppers[0].pruned), boosters
