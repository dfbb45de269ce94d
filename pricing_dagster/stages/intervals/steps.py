"""Calibrating the intervals, and measuring their coverage."""

import polars as pl

from pricing_dagster.stages.intervals.calibration import calibrate, fit_referral
from pricing_dagster.stages.intervals.coverage import measure_coverage
from pricing_dagster.stages.intervals.schemas import CONFORMAL_CALIBRATION, COVERAGE, REFERRAL
from pricing_dagster.stages.step import Context, Frames, step
from pricing_dagster.stages.tables import PRICED


@step([CONFORMAL_CALIBRATION, REFERRAL], PRICED, ["intervals"])
def calibrate_intervals(context: Context) -> Frames:
    (calibration,) = context.table.folds("calibration").values()
    referral = fit_referral(context.table.latest, context.settings.intervals.referral_share)
    return calibrate(calibration, context.table.holdout, context.settings.intervals), referral


@step([COVERAGE], [*PRICED, "conformal_calibration"])
def check_coverage(context: Context) -> pl.DataFrame:
    return measure_coverage(context.table.holdout, context.table("conformal_calibration"))
