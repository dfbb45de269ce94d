"""What trains, tunes, calibrates and judges."""

import polars as pl

from pricing_dagster.core.errors import SettingsError
from pricing_dagster.stages.folds.schemas import CV_FOLDS, FOLD_BLOCKS, YEAR_WEIGHTS
from pricing_dagster.stages.folds.split import make_folds
from pricing_dagster.stages.step import Context, Frames, step


@step([CV_FOLDS, FOLD_BLOCKS], ["experience", "used_claims", "periods", "year_weights"], ["folds", "policies"])
def split_folds(context: Context) -> Frames:
    return make_folds(
        context.table.columns("experience"),
        context.table("used_claims"),
        context.table("periods"),
        context.settings.policies.time,
        context.settings.folds,
        context.table("year_weights").filter(level=0)["year"].to_list(),
    )


@step([YEAR_WEIGHTS], ["used_claims", "periods"], ["losses.years"])
def weigh_years(context: Context) -> pl.DataFrame:
    years = context.settings.losses.years
    if years and context.table("periods")["start_date"].null_count():
        raise SettingsError("review.yaml: losses.years needs policies with dates or a year. Give them, or remove it.")
    by_start = context.table.columns("used_claims")["date"].has_nulls()
    return YEAR_WEIGHTS.from_rows(
        [
            {"year": each.year, "relativities": each.weight, "level": each.weight * each.level, "by_start": by_start}
            for each in years
        ]
    )
