"""The released models applied to the whole book."""

import polars as pl

from pricing_dagster.stages.models import explain
from pricing_dagster.stages.models.schemas import FEATURE_CURVES, FEATURE_IMPORTANCE, INTERACTIONS, POLICY_PREDICTIONS
from pricing_dagster.stages.models.validation import Validation


def policy_predictions(judged: Validation, release: Validation) -> pl.DataFrame:
    def rows(basis: str, priced: Validation) -> pl.DataFrame:
        columns = {
            "basis": basis,
            "policy_row": priced.column("policy_row"),
            "exposure": priced.exposure,
            **priced.prices.columns(),
        }
        return POLICY_PREDICTIONS.shaped(
            pl.DataFrame(columns).with_columns(expected_claims=pl.col("frequency") * pl.col("exposure"))
        )

    return pl.concat([rows("judged", judged), rows("release", release)])


def explanations(release: Validation) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """`feature_importance`, `feature_curves` and `interactions`."""
    models = release.models
    sample = release.codes[:, explain.sample_by_exposure(release.exposure)]
    ranked = explain.importance(models, sample)
    totals = {
        "exposure": release.exposure,
        "claims": release.count,
        "observed": release.loaded,
        "modelled": release.expected_amount,
        "large_claims": (release.excess > 0).astype(float),
        "capped": release.expected_capped,
        "flat": release.flat_cost,
    }
    return (
        FEATURE_IMPORTANCE.from_rows(ranked),
        FEATURE_CURVES.from_rows(explain.curves(models, release.codes, sample, totals)),
        INTERACTIONS.from_rows(explain.interactions(models, sample, [row["feature"] for row in ranked])),
    )
