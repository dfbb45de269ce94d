"""What a review's audit record holds."""

import json
import platform
from collections.abc import Callable, Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any, cast

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import weighted_quantile
from pricing_dagster.core.columns import Columns
from pricing_dagster.stages.audit.formats import METHODS
from pricing_dagster.stages.governance.settings import Waiver
from pricing_dagster.stages.governance.verdicts import verdicts
from pricing_dagster.stages.governance.waivers import waived_gates, waiver_states
from pricing_dagster.stages.intervals.summary import coverage_summary
from pricing_dagster.stages.rates.settings import ASSUMED
from pricing_dagster.store.chain import Entry
from pricing_dagster.store.records import Holdout, RateAction, Results, ReviewContents
from pricing_dagster.store.store import AssetVersion

# These can change a number, and so count as code when deciding what to reuse.
NUMERICAL_LIBRARIES = ("polars", "numpy", "scipy", "catboost", "optuna", "piqp")
_OTHER_LIBRARIES = ("pricing_dagster", "dagster", "mlflow", "deltalake", "pandera", "pyarrow")
_PERCENTILES = {"p25": 0.25, "p50": 0.5, "p75": 0.75, "p95": 0.95}


def libraries() -> dict[str, str]:
    """The versions that are running now."""
    return {"python": platform.python_version()} | {
        name: version(name) for name in (*NUMERICAL_LIBRARIES, *_OTHER_LIBRARIES)
    }


def results(table: Callable[[str], pl.DataFrame], predictions: Columns, waivers: list[Waiver]) -> Results:
    read = dict(table("reconciliation").select("measure", "read").rows())
    indication = table("indication").row(0, named=True)
    action = table("rate_action").row(0, named=True)
    valuation = table("periods")["valuation_date"][0]
    figures = {
        "valuation_date": valuation,
        "priced_date": table("trend")["priced_date"][0],
        "totals": {
            "policies": round(read["policy_rows"]),
            "exposure": read["exposure"],
            "claim_count": round(read["claim_count"]),
            "claim_amount": read["claim_amount"],
            "premium": read["premium"],
        },
        "holdout": _holdout(table),
        "folds": table("cv_folds").select("fold", "role", "split", "train_end", "valid_start", "valid_end").to_dicts(),
        "coverage": coverage_summary(table("coverage")),
        "gates": verdicts(table("gates")),
        "waived_gates": waived_gates(table("gates")),
        "standing_waivers": waiver_states(waivers, table("gates"), valuation),
        "pure_premium": _price_percentiles(predictions),
        "rate_change": indication["change"],
        "rate_change_interval": None if indication["change"] is None else [indication["lower"], indication["upper"]],
        "rate_action": {name: action[name] for name in RateAction.__annotations__},
        "assumed": action["assumed"],
    }
    # Through JSON, so that the figures are just as they will be read back.
    return cast(Results, json.loads(json.dumps(figures, default=str)))


def _holdout(table: Callable[[str], pl.DataFrame]) -> Holdout:
    fold = table("cv_folds").row(-1, named=True)
    judged = table("performance").filter(basis="judged", model="model").row(0, named=True)
    return {
        "split": fold["split"],
        "start": fold["valid_start"],
        "end": fold["valid_end"],
        "gini": judged["lorenz_gini"],
        "poisson_deviance": judged["poisson_deviance"],
        "gamma_deviance": judged["gamma_deviance"],
        "actual_over_expected": judged["actual_over_expected"],
    }


def _price_percentiles(predictions: Columns) -> dict[str, float]:
    released = predictions.where("basis", "release")
    shares = np.array(list(_PERCENTILES.values()))
    prices = weighted_quantile(released["pure_premium"].to_numpy(), released["exposure"].to_numpy(), shares)
    return dict(zip(_PERCENTILES, prices.tolist(), strict=True))


def objections(gates: pl.DataFrame, assumed: list[str]) -> dict[str, str]:
    """What stands in the way of approval, by the name that waives it."""
    findings: dict[str, list[str]] = {}
    for gate, subject, finding in gates.filter(verdict="fail").select("gate", "subject", "finding").rows():
        findings.setdefault(gate, []).append(f"{subject}: {finding}" if subject else finding)
    for name in assumed:
        findings[name] = [f"It is assumed to be {ASSUMED[name]:g}. Set it under rates in review.yaml."]
    return {name: " ".join(found) for name, found in findings.items()}


def holdout_looks(chain: list[Entry], holdout: Mapping[str, Any], quarter: str, choices: str) -> int:
    """How many different sets of modelling choices this holdout has judged, this one included."""
    looks = {choices}
    for entry in chain:
        # A holdout without dates is known only by its quarter.
        if entry.kind == "review" and (holdout["start"] or entry.quarter == quarter):
            record = entry.as_review
            if _extent(record["results"]["holdout"]) == _extent(holdout):
                looks.add(record["choices_hash"])
    return len(looks)


def _extent(holdout: Mapping[str, Any]) -> tuple[str, str | None, str | None]:
    return holdout["split"], holdout["start"], holdout["end"]


def review_record(
    columns: Callable[[str], Columns],
    assets: Mapping[str, AssetVersion],
    settings: dict[str, Any],
    transforms: str | None,
    gates: str | None,
    run_id: str | None,
) -> ReviewContents:
    def table(name: str) -> pl.DataFrame:
        return columns(name).frame()

    waivers = [Waiver.model_validate(waiver) for waiver in settings["governance"]["waivers"]]
    figures = results(table, columns("policy_predictions"), waivers)
    return {
        "methods": METHODS,
        "name": settings["name"],
        "dagster_run_id": run_id,
        "mlflow_run_ids": sorted({version.mlflow_run_id for version in assets.values() if version.mlflow_run_id}),
        "results": figures,
        "objections": objections(table("gates"), figures["assumed"]),
        "judgements": table("judgements").to_dicts(),
        "features": columns("features").columns[1:],
        "seeds": {"models": settings["models"]["seed"], "folds": settings["folds"]["seed"]},
        "sources": json.loads(table("extract")["sources"][0]),
        "libraries": libraries(),
        "settings": settings,
        "transforms": transforms,
        "gates": gates,
        "assets": {name: asdict(version) for name, version in assets.items()},
    }
