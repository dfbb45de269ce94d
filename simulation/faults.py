"""Faults to plant in a simulated book or its review, each with the gate that should notice."""

import copy
import json
from datetime import date, timedelta

import numpy as np
import polars as pl

from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.governance import steps as governance_steps
from pricing_dagster.stages.intervals import steps as intervals_steps
from pricing_dagster.stages.models import steps as models_steps
from pricing_dagster.stages.rates import steps as rates_steps
from simulation.books import make_project, review_in_memory

c = pl.col
NUMERIC = ["driver_age", "licence_years", "vehicle_age", "power_to_weight", "vehicle_value", "annual_km"]
GATE_OF = {
    "prices 15% too low": ("calibration", None),
    "a leaked outcome": ("leakage", "claims_cost"),
    "the technical premium as a feature": ("leakage", "technical"),
    "an overcharged group": ("loss_ratio_parity", "gender"),
    "a proxy": ("proxy", "gender"),
    "a reversed monotone factor": ("monotonicity", "annual_km"),
    "a shifted mix": ("drift", "channel"),
    "a too-narrow interval in the top decile": ("coverage", None),
    "a missing last quarter of claims": ("maturity", None),
    "a flag set after the accident": ("leakage", "reported"),
    "one flat load, where one region brings the large losses": ("calibration_by_band", "region"),
    "a model worse than a flat rate": ("challenger_flat", None),
}


def is_flagged(fault, gates):
    """The proxy gate only ever warns. Any other must fail, and about the right subject."""
    gate, subject = GATE_OF[fault]
    verdicts = gates.filter(c("subject").eq_missing(subject), gate=gate)["verdict"]
    return ("warn" if gate == "proxy" else "fail") in verdicts


def _planted(draft, frames, *steps):
    planted = copy.copy(draft)
    planted.frames = dict(draft.frames)
    planted._editions = dict(draft._editions)
    planted.put(frames)
    for step in (*steps, governance_steps.judge_gates):
        planted.build(step)
    return planted


def _rejudged(draft, frames, *steps):
    return _planted(draft, frames, *steps).frames["gates"]


def with_one_flat_load(draft):
    """The review, had its large losses been spread evenly."""
    flat = draft.frames["severity_model"].with_columns(large_losses=pl.lit(None, pl.String))
    return _planted(draft, {"severity_model": flat}, models_steps.predict_policies)


def faults_in_the_review(draft):
    """Planted in a finished review of a clean book."""
    frames = draft.frames
    cheap = frames["severity_model"].with_columns(c("level", "glm_level") * 0.85)
    yield "prices 15% too low", _rejudged(draft, {"severity_model": cheap}, models_steps.predict_policies)

    def reversed_effects(saved):
        return json.dumps(Additive.from_dict(json.loads(saved)).scaled(-1).to_dict())

    backwards = frames["frequency_model"].with_columns(c("additive").map_elements(reversed_effects, pl.String))
    yield "a model worse than a flat rate", _rejudged(draft, {"frequency_model": backwards})

    loading = 1 + 0.25 * (frames["raw_policies"]["file_gender"] == "M")
    dearer = {
        "raw_policies": frames["raw_policies"].with_columns(c("premium") * loading),
        "experience": frames["experience"].with_columns(
            c("premium") * loading.gather(frames["experience"]["policy_row"])
        ),
    }
    yield "an overcharged group", _rejudged(draft, dearer, rates_steps.level_premium)

    holdout = draft.table.holdout
    calibration = frames["conformal_calibration"]
    predicted = holdout.prices.severity[holdout.claims.at]
    cost = holdout.claims.cost
    edge = np.quantile(predicted, 0.9)
    narrow = np.quantile(np.abs(cost / predicted - 1)[predicted >= edge], 0.75)  # so that it covers 75%
    overall = c("peril").is_null() & (c("interval") == "claim_cost") & (c("basis") == "judged")
    top = calibration.filter(overall)[-1].with_columns(band_from=edge, bound=narrow)
    narrowed = pl.concat([calibration.filter(~overall | (c("band_from") < edge)), top])
    yield (
        "a too-narrow interval in the top decile",
        _rejudged(draft, {"conformal_calibration": narrowed}, intervals_steps.check_coverage),
    )


def faults_in_the_data(folder, book, seed):
    """Planted before the review. Faults that are looked for apart share a book."""
    rng = np.random.default_rng(seed)
    policies = book.policies
    size = policies.height
    # No tuning, one peril and no premium: none of these gates needs them, and they are most of the time.
    quick = {"models.trials": 0, "claims.peril": None, "policies.premium": None, "rates": {"max_interactions": 0}}

    def review(changes, **frames):
        return review_in_memory(make_project(folder, book, quick | changes, **frames))

    def gates(changes, **frames):
        return review(changes, **frames).frames["gates"]

    terms = book.claims.join(policies, on="policy_id").filter(
        c("loss_date").is_between("start_date", "end_date", "left")
    )
    costs = terms.group_by("policy_id", "start_date").agg(claims_cost=c("incurred").sum())
    leaked = policies.join(costs, on=["policy_id", "start_date"], how="left").with_columns(
        c("claims_cost").fill_null(0)
    )
    is_set = pl.Series(rng.random(size)) < pl.when(c("claims_cost") > 0).then(0.99).otherwise(0.5)
    leaked = leaked.with_columns(reported=is_set.cast(int))
    found = gates({"features.numeric": [*NUMERIC, "claims_cost", "reported"]}, policies=leaked)
    yield "a leaked outcome", found
    yield "a flag set after the accident", found

    in_north = c("policy_id").is_in(policies.filter(region="North")["policy_id"].implode())
    is_large = in_north & pl.Series(rng.random(book.claims.height) < 0.012)
    severe = book.claims.with_columns(incurred=pl.when(is_large).then(c("incurred") + 150_000).otherwise("incurred"))
    flat = with_one_flat_load(review({}, claims=severe))
    yield "one flat load, where one region brings the large losses", flat.frames["gates"]

    technical = policies.with_columns(technical=book.truth["pure_premium"] * rng.lognormal(0, 0.03, size))
    yield "the technical premium as a feature", gates({"features.numeric": [*NUMERIC, "technical"]}, policies=technical)

    online = pl.when(c("start_date") >= date(book.valuation_date.year - 1, 7, 1)).then(0.75).otherwise(0.3)
    moved = policies.with_columns(
        channel=pl.when(pl.Series(rng.random(size)) < online).then(pl.lit("online")).otherwise(pl.lit("broker")),
        gender=pl.when(pl.Series(rng.random(size) < 0.5) | (c("use") != "social"))
        .then(pl.lit("M"))
        .otherwise(pl.lit("F")),
    )
    changes = {
        "features.categorical": ["region", "use", "fuel", "channel"],
        "features.monotone": {"annual_km": "decreasing"},
    }
    found = gates(
        changes, policies=moved, claims=book.claims.filter(c("loss_date") <= book.valuation_date - timedelta(92))
    )
    for fault in ("a proxy", "a reversed monotone factor", "a shifted mix", "a missing last quarter of claims"):
        yield fault, found
