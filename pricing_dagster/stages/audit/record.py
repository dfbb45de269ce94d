"""What a review's audit record holds."""

import json
import platform
from collections.abc import Callable, Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import weighted_quantile
from pricing_dagster.core.columns import Columns
from pricing_dagster.stages.audit.formats import METHODS
from pricing_dagster.stages.governance.verdicts import verdicts
from pricing_dagster.stages.intervals.summary import coverage_summary
from pricing_dagster.stages.rates.settings import ASSUMED
from pricing_dagster.store.chain import Entry
from pricing_dagster.store.store import AssetVersion

# The first few can change a number, and so count as code when deciding what to reuse.
NUMERICAL_LIBRARIES = ("polars", "numpy", "scipy", "catboost", "optuna", "piqp")
_OTHER_LIBRARIES = ("pricing_dagster", "dagster", "mlflow", "deltalake", "pandera", "pyarrow")
_TOTALS = {
    "policy_rows": "policies",
    "exposure": "exposure",
    "claim_count": "claim_count",
    "claim_amount": "claim_amount",
    "premium": "premium",
}


def libraries() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: version(name) for name in (*NUMERICAL_LIBRARIES, *_OTHER_LIBRARIES)
    }


def results(table: Callable[[str], pl.DataFrame], predictions: Columns) -> dict[str, Any]:
    """The figures that `pricing run --json` prints, and that page one of the pack shows."""
    read = dict(table("reconciliation").select("measure", "read").rows())
    judged = table("performance").filter(basis="judged", model="model").row(0, named=True)
    holdout = table("cv_folds").row(-1, named=True)
    indication, action = table("indication").row(0, named=True), table("rate_action").row(0, named=True)
    prices = predictions.where("basis", "release")
    spread = weighted_quantile(
        prices["pure_premium"].to_numpy(), prices["exposure"].to_numpy(), np.array([0.25, 0.5, 0.75, 0.95])
    )
    figures = {
        "valuation_date": table("periods")["valuation_date"][0],
        "priced_date": table("trend")["priced_date"][0],
        "totals": {
            name: round(read[measure]) if name in ("policies", "claim_count") else read[measure]
            for measure, name in _TOTALS.items()
        },
        "holdout": {
            "split": holdout["split"],
            "start": holdout["valid_start"],
            "end": holdout["valid_end"],
            "gini": judged["lorenz_gini"],
        }
        | {name: judged[name] for name in ("poisson_deviance", "gamma_deviance", "actual_over_expected")},
        "folds": table("cv_folds").select("fold", "role", "split", "train_end", "valid_start", "valid_end").to_dicts(),
        "coverage": coverage_summary(table("coverage")),
        "gates": verdicts(table("gates")),
        "pure_premium": dict(zip(("p25", "p50", "p75", "p95"), spread.tolist(), strict=True)),
        "rate_change": indication["change"],
        "rate_change_interval": None if indication["change"] is None else [indication["lower"], indication["upper"]],
        "rate_action": {
            name: action[name] for name in ("status", "change", "loss_ratio_today", "loss_ratio", "volume", "note")
        },
        "assumed": action["assumed"],
    }
    return dict(json.loads(json.dumps(figures, default=str)))


def objections(gates: pl.DataFrame, assumed: list[str]) -> dict[str, str]:
    """What stands in the way of approval, by the name that waives it."""
    found: dict[str, str] = {}
    for gate, subject, finding in gates.filter(verdict="fail").select("gate", "subject", "finding").rows():
        found[gate] = f"{found.get(gate, '')} {f'{subject}: ' if subject else ''}{finding}".strip()
    return found | {
        name: f"It is assumed to be {ASSUMED[name]:g}. Set it under rates in review.yaml." for name in assumed
    }


def holdout_looks(chain: list[Entry], holdout: Mapping[str, Any], quarter: str, choices: str) -> int:
    """How many different sets of modelling choices this holdout has judged, this one included."""
    earlier = (
        entry.body for entry in chain if entry.kind == "review" and (holdout["start"] or entry.quarter == quarter)
    )
    same = (
        body
        for body in earlier
        if all(body["results"]["holdout"][key] == holdout[key] for key in ("split", "start", "end"))
    )
    return len({choices, *(body["choices_hash"] for body in same)})


def review_record(
    columns: Callable[[str], Columns],
    assets: Mapping[str, AssetVersion],
    settings: dict[str, Any],
    transforms: str | None,
    gates: str | None,
    run_id: str | None,
) -> dict[str, Any]:
    def table(name: str) -> pl.DataFrame:
        return columns(name).frame()

    figures = results(table, columns("policy_predictions"))
    return {
        "methods": METHODS,
        "name": settings["name"],
        "dagster_run_id": run_id,
        "mlflow_run_ids": sorted({version.mlflow_run_id for version in assets.values() if version.mlflow_run_id}),
        "results": figures,
        "objections": objections(table("gates"), figures["assumed"]),
        "features": columns("features").columns[1:],
        "seeds": {"models": settings["models"]["seed"], "folds": settings["folds"]["seed"]},
        "sources": json.loads(table("extract")["sources"][0]),
        "libraries": libraries(),
        "settings": settings,
        "transforms": transforms,
        "gates": gates,
        "assets": {name: asdict(version) for name, version in assets.items()},
    }
