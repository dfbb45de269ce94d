"""Tuning, fitting, predicting and explaining."""

import polars as pl

from pricing_dagster.stages.folds.book import BASES, Basis
from pricing_dagster.stages.losses.peril import Target, Training
from pricing_dagster.stages.models import schemas
from pricing_dagster.stages.models.predictions import explanations, policy_predictions
from pricing_dagster.stages.step import Context, Frames, step
from pricing_dagster.stages.tables import CODES, PERILS, PRICED

_TRAINING = (*PERILS, *CODES)


def _training(context: Context, basis: Basis) -> Training:
    perils = {name: own for name, own in context.table.perils(basis).items() if context.peril in (None, name)}
    return Training(context.table.book, context.table.spec(basis), context.table.codes(basis), perils)


def _tuned(context: Context, target: Target) -> pl.DataFrame:
    from pricing_dagster.stages.models.perils import tune_perils  # CatBoost and Optuna load only when needed

    return tune_perils(target, _training(context, "judged"), context.settings.models)


def _fitted(context: Context, target: Target, frequency: pl.DataFrame | None = None) -> pl.DataFrame:
    from pricing_dagster.stages.models.perils import fit_perils

    return fit_perils(
        target,
        {basis: _training(context, basis) for basis in BASES},
        context.table(f"{target}_tuning"),
        context.table("adjusted_experience"),
        context.table("large_losses"),
        context.settings.models.seed,
        frequency,
    )


@step([schemas.FREQUENCY_TUNING], _TRAINING, ["models"], by_peril=True)
def tune_frequency(context: Context) -> pl.DataFrame:
    return _tuned(context, "frequency")


@step([schemas.SEVERITY_TUNING], _TRAINING, ["models"], by_peril=True)
def tune_severity(context: Context) -> pl.DataFrame:
    return _tuned(context, "severity")


@step(
    [schemas.FREQUENCY_MODEL],
    [*_TRAINING, "large_losses", "frequency_tuning"],
    ["models.seed"],
    by_peril=True,
)
def fit_frequency(context: Context) -> pl.DataFrame:
    return _fitted(context, "frequency")


@step(
    [schemas.SEVERITY_MODEL],
    [*_TRAINING, "large_losses", "severity_tuning", "frequency_model"],
    ["models.seed"],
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
