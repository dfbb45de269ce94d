"""Tuning, fitting, predicting and explaining."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from pricing_dagster.stages.features.build import file_columns
from pricing_dagster.stages.features.coding import as_found, feature_of, with_coding
from pricing_dagster.stages.features.spec import FeatureSpec, apply_spec
from pricing_dagster.stages.features.tariff.tables import Tariff
from pricing_dagster.stages.folds.book import BASES, Basis
from pricing_dagster.stages.losses.peril import Target, require_perils
from pricing_dagster.stages.models import current_tariff, schemas
from pricing_dagster.stages.models.predictions import explanations, policy_predictions
from pricing_dagster.stages.models.study import study_factors
from pricing_dagster.stages.step import Context, Frames, step
from pricing_dagster.stages.tables import BOOK, CODES, PERILS, PRICED

if TYPE_CHECKING:
    from pricing_dagster.stages.models.perils import Once, Training

_TRAINING = (*PERILS, *CODES, "controls", "current_relativities")
_FITTING = ["models.for_fitting"]


@step(
    [schemas.CURRENT_RELATIVITIES],
    [*BOOK, *CODES, "supplied_tariff"],
    ["models.towards_current_tariff"],
)
def read_current_relativities(context: Context) -> pl.DataFrame:
    table = context.table
    rows = []
    for basis in BASES if context.settings.models.towards_current_tariff else ():
        supplied = table("supplied_tariff")
        tariff = Tariff.from_frame(supplied, "relativity") if supplied.height else None
        effects = current_tariff.current_relativities(table.book, table.spec(basis), table.codes(basis), tariff)
        rows.append({"basis": basis, "effects": current_tariff.to_json(effects)})
    return schemas.CURRENT_RELATIVITIES.from_rows(rows)


def _training(context: Context, basis: Basis) -> Training:
    from pricing_dagster.stages.models.perils import Training  # CatBoost and Optuna load only when needed

    table = context.table
    settings = context.settings.models.for_fitting
    require_perils("models", settings.perils_named, table.peril_names)
    perils = {name: own for name, own in table.perils(basis).items() if context.peril in (None, name)}
    columns = table.columns("controls").without("policy_row")
    controls = tuple(with_coding(feature_of(columns[name]), settings.codings.get(name)) for name in columns.columns)
    codes = table.codes(basis)
    if controls:
        codes = np.vstack([codes, apply_spec(FeatureSpec(controls), columns)])
    current = current_tariff.from_table(table("current_relativities"), basis)
    return Training(table.book, table.spec(basis), controls, codes, perils, current, settings)


def _once(context: Context) -> Once:
    """So that a what-if refits only the models whose judgements or claims it changes."""
    return lambda key, work: context.table.once(key, (*BOOK, *CODES, "controls"), work)


def _tuned(context: Context, target: Target) -> pl.DataFrame:
    from pricing_dagster.stages.models.perils import tune_perils

    held = context.shortcuts.trees_of
    if held:
        return held(f"{target}_tuning")
    return tune_perils(target, _training(context, "judged"), _once(context))


def _fitted(context: Context, target: Target, frequency: pl.DataFrame | None = None) -> pl.DataFrame:
    from pricing_dagster.stages.models.perils import Fitter, HeldTrees

    table = context.table
    held = context.shortcuts.trees_of
    # The largest fits go first, so that the cores finish together.
    names = [*reversed(BASES), *(name for name, _, _ in reversed(table.book.folds()))]
    if context.shortcuts.release_only:
        names = ["release"]
    fitter = Fitter(
        target=target,
        training={basis: _training(context, basis) for basis in BASES if basis in names},
        tuning=table(f"{target}_tuning"),
        adjusted=table("adjusted_experience"),
        large_losses=table("large_losses"),
        frequency=frequency,
        once=_once(context),
        held=HeldTrees(held(f"{target}_model"), {basis: held.spec(basis) for basis in BASES}) if held else None,
    )
    return fitter.fit_all(names)


@step([schemas.FREQUENCY_TUNING], _TRAINING, _FITTING, by_peril=True)
def tune_frequency(context: Context) -> pl.DataFrame:
    return _tuned(context, "frequency")


@step([schemas.SEVERITY_TUNING], _TRAINING, _FITTING, by_peril=True)
def tune_severity(context: Context) -> pl.DataFrame:
    return _tuned(context, "severity")


@step([schemas.FREQUENCY_MODEL], [*_TRAINING, "large_losses", "frequency_tuning"], _FITTING, by_peril=True)
def fit_frequency(context: Context) -> pl.DataFrame:
    return _fitted(context, "frequency")


@step(
    [schemas.SEVERITY_MODEL],
    [*_TRAINING, "large_losses", "severity_tuning", "frequency_model"],
    _FITTING,
    by_peril=True,
)
def fit_severity(context: Context) -> pl.DataFrame:
    return _fitted(context, "severity", context.table("frequency_model"))


@step([schemas.POLICY_PREDICTIONS], PRICED)
def predict_policies(context: Context) -> pl.DataFrame:
    return policy_predictions(context.table.holdout, context.table.release)


@step([schemas.FEATURE_IMPORTANCE, schemas.FEATURE_CURVES, schemas.INTERACTIONS], PRICED)
def explain_models(context: Context) -> Frames:
    return explanations(context.table.release)


@step(
    [schemas.FACTOR_RELATIVITIES, schemas.ACTUAL_OVER_EXPECTED],
    [*PRICED, "raw_policies", "feature_importance"],
    ["models"],
)
def study_models(context: Context) -> Frames:
    table = context.table
    settings = context.settings.models
    columns = file_columns(table.columns("raw_policies"), table.columns("features")["policy_row"])
    candidates = [as_found(columns[name]) for name in dict.fromkeys(settings.candidates)]
    return study_factors(table.release, table("feature_importance")["feature"].to_list(), candidates, settings)
