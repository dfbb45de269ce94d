"""What the models stage's tables show."""

import json
from functools import partial

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.words import safe_name
from pricing_dagster.stages.folds.book import BASES
from pricing_dagster.stages.view import Reader, View, counts, released, whole
from pricing_dagster.store.tracker import Logged, NestedRun


def _best_trial(rows: Columns) -> dict[str, object]:
    return {"best_gain": rows["gain"].max(), "models_with_trees": rows["choice"].count()}


def _trials(target: str, table: Reader) -> Logged:
    """A nested run for each trial, and each peril's choice."""
    tuning = table(f"{target}_tuning")
    nested = [
        NestedRun(
            name=f"{row['peril']} {target} trial {row['trial']}",
            tags={"study": f"{row['peril']} {target}", "pruned": str(row["pruned"])},
            params={name: str(value) for name, value in json.loads(row["parameters"]).items()},
            metrics={"gain": row["gain"]},
        )
        for row in tuning.to_dicts()
    ]
    choices = tuning.group_by("peril", maintain_order=True).agg(pl.col("choice").drop_nulls().first())
    params = {
        f"{target}.{number}_{safe_name(peril)}.trees": choice or "none"
        for number, (peril, choice) in enumerate(choices.rows())
    }
    return Logged(params=params, nested=nested)


def _model_files(target: str, table: Reader) -> Logged:
    """The judged and released models, with the features that they expect."""
    files = {f"feature_spec/{basis}.json": spec.encode() for basis, spec in table("feature_spec").rows()}
    for basis in BASES:
        for number, row in enumerate(table(f"{target}_model").filter(basis=basis).to_dicts()):
            stem = f"{target}_model/{basis}/{number}_{safe_name(row['peril'])}"
            trees = row.pop("trees")
            files[f"{stem}.json"] = json.dumps(row | {"additive": json.loads(row["additive"])}).encode()
            if trees:
                files[f"{stem}.cbm"] = trees
    return Logged(files=files)


def _mean_prices(rows: Columns) -> dict[str, object]:
    return {f"mean_{name}": rows[name].mean() for name in ("frequency", "severity", "pure_premium")}


VIEWS = {
    "frequency_tuning": View(figures=_best_trial, logged=partial(_trials, "frequency")),
    "severity_tuning": View(figures=_best_trial, logged=partial(_trials, "severity")),
    "frequency_model": View(figures=released(counts("kind")), logged=partial(_model_files, "frequency")),
    "severity_model": View(figures=released(counts("kind")), logged=partial(_model_files, "severity")),
    "policy_predictions": View(figures=released(_mean_prices)),
    "feature_importance": View(rows=whole("feature_importance"), chart="importance"),
    "interactions": View(rows=whole("interactions")),
}
