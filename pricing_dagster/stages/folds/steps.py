"""What trains, tunes, calibrates and judges."""

from pricing_dagster.stages.folds.schemas import CV_FOLDS, FOLD_BLOCKS
from pricing_dagster.stages.folds.split import make_folds
from pricing_dagster.stages.step import Context, Frames, step


@step([CV_FOLDS, FOLD_BLOCKS], ["experience", "used_claims", "periods"], ["folds", "policies"])
def split_folds(context: Context) -> Frames:
    return make_folds(
        context.table.columns("experience"),
        context.table("used_claims"),
        context.table("periods"),
        context.settings.policies.time,
        context.settings.folds,
    )
