"""Steps that tune, fit, predict and calibrate: models and intervals."""

import polars as pl

from pricing_dagster.folds.book import BASES
from pricing_dagster.graph.data_steps import Frames
from pricing_dagster.graph.step import Context, step
from pricing_dagster.graph.tables import CODES, PERILS, PRICED
from pricing_dagster.intervals.calibration import calibrate, fit_referral
from pricing_dagster.intervals.coverage import measure_coverage
from pricing_dagster.intervals.schemas import CONFORMAL_CALIBRATION, COVERAGE, REFERRAL
from pricing_dagster.losses.peril import Training
from pricing_dagster.models import schemas
from pricing_dagster.models.predictions import explanations, policy_predictions

_TRAINING = (*PERILS, *CODES)


def _training(c: Context, basis: str) -> Training:
    perils = {name: own for name, own in c.table.perils(basis).items() if c.peril in (None, name)}
    return Training(c.table.book, c.table.spec(basis), c.table.codes(basis), perils)


def _tuned(c: Context, target: str) -> pl.DataFrame:
    from pricing_dagster.models.perils import tune_perils  # CatBoost and Optuna load only when needed

    return tune_perils(target, _training(c, "judged"), c.settings.models)


def _fitted(c: Context, target: str, frequency: pl.DataFrame | None = None) -> pl.DataFrame:
    from pricing_dagster.models.perils import fit_perils

    training, t = {basis: _training(c, basis) for basis in BASES}, c.table
    losses = t("adjusted_experience"), t("large_losses")
    return fit_perils(target, training, t(f"{target}_tuning"), *losses, c.settings.models.seed, frequency)


@step("models", [schemas.FREQUENCY_TUNING], _TRAINING, ["models"], by_peril=True)
def tune_frequency(c: Context) -> pl.DataFrame:
    return _tuned(c, "frequency")


@step("models", [schemas.SEVERITY_TUNING], _TRAINING, ["models"], by_peril=True)
def tune_severity(c: Context) -> pl.DataFrame:
    return _tuned(c, "severity")


@step(
    "models",
    [schemas.FREQUENCY_MODEL],
    [*_TRAINING, "large_losses", "frequency_tuning"],
    ["models.seed"],
    by_peril=True,
)
def fit_frequency(c: Context) -> pl.DataFrame:
    return _fitted(c, "frequency")


@step(
    "models",
    [schemas.SEVERITY_MODEL],
    [*_TRAINING, "large_losses", "severity_tuning", "frequency_model"],
    ["models.seed"],
    by_peril=True,
)
def fit_severity(c: Context) -> pl.DataFrame:
    return _fitted(c, "severity", c.table("frequency_model"))


@step("models", [schemas.POLICY_PREDICTIONS], PRICED)
def predict_policies(c: Context) -> pl.DataFrame:
    return policy_predictions(c.table.holdout, c.table.release)


@step("models", [schemas.FEATURE_IMPORTANCE, schemas.FEATURE_CURVES, schemas.INTERACTIONS], PRICED)
def explain_models(c: Context) -> Frames:
    return explanations(c.table.release)


@step("intervals", [CONFORMAL_CALIBRATION, REFERRAL], PRICED, ["intervals"])
def calibrate_intervals(c: Context) -> Frames:
    (calibration,) = c.table.folds("calibration").values()
    referral = fit_referral(c.table.latest, c.settings.intervals.referral_share)
    return calibrate(calibration, c.table.holdout, c.settings.intervals), referral


@step("intervals", [COVERAGE], [*PRICED, "conformal_calibration"])
def check_coverage(c: Context) -> pl.DataFrame:
    return measure_coverage(c.table.holdout, c.table("conformal_calibration"))
