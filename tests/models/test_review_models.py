from datetime import date

import numpy as np
import polars as pl
import pytest

from pricing_dagster.project.demo import INFLATION
from simulation.books import VALUATION, make_project, review_in_memory

c = pl.col
IN_HOLDOUT = c("loss_date") >= date(VALUATION.year, 1, 1)


def test_scrambling_the_holdouts_claims_leaves_the_judged_models_unchanged(small_book, tmp_path):
    claims, terms = small_book.claims, small_book.policies.filter(c("start_date") >= date(VALUATION.year, 1, 1))
    held = claims.filter(IN_HOLDOUT)
    moved = terms.sample(held.height + 40, seed=0).select(
        "policy_id",
        loss_date="start_date",
        reported_date="start_date",
        peril=pl.lit("injury"),
        incurred=c("vehicle_value") * 9,
    )
    before, after = (
        review_in_memory(
            make_project(tmp_path / name, small_book, {"models.trials": 3}, claims=rows), "calibrate_intervals"
        ).frames
        for name, rows in (("before", claims), ("after", pl.concat([claims.filter(~IN_HOLDOUT), moved])))
    )
    for name in ("frequency_tuning", "severity_tuning"):
        assert before[name].height
        assert before[name].equals(after[name])
    for name in (
        "feature_spec",
        "large_losses",
        "development",
        "trend",
        "frequency_model",
        "severity_model",
        "policy_predictions",
        "conformal_calibration",
    ):
        judged, released = (c("basis") != "release"), (c("basis") == "release")
        assert before[name].filter(judged).equals(after[name].filter(judged)), name
        assert name == "feature_spec" or not before[name].filter(released).equals(after[name].filter(released)), name


def test_released_prices_are_near_the_truth_at_the_priced_date(drafted, large_book):
    truth = drafted.frames["raw_policies"].join(
        large_book.truth, on=["policy_id", "start_date"], maintain_order="left"
    )["pure_premium"]
    years = (drafted.frames["trend"]["priced_date"][0] - VALUATION).days / 365.25
    error = np.log(
        drafted.frames["policy_predictions"].filter(basis="release")["pure_premium"] / truth / (1 + INFLATION) ** years
    ).to_numpy()
    assert abs(error.mean()) < 0.1
    assert error.std() < 0.3 * np.log(truth.to_numpy()).std()


def test_cost_balances_and_what_was_taken_out_is_loaded_once(small_book, tmp_path):
    lost = small_book.claims.head(8).with_columns(policy_id=pl.lit("nobody"), incurred=1_500.0)
    refunds = small_book.claims.head(30).with_columns(peril=pl.lit("salvage"), incurred=-400.0)
    storm = {"name": "Storm", "start": date(2023, 2, 1), "end": date(2023, 2, 20), "perils": "damage"}
    level = [{"what": what, "value": 0, "reason": "for the test"} for what in ("frequency_trend", "severity_trend")]
    changes = {"claims.report_date": None, "models.trials": 0, "losses": {"selections": level, "catastrophes": [storm]}}
    claims = pl.concat([small_book.claims, lost, refunds])
    for treatment, left_out in (({}, 0), ({"data_quality": {"accept": ["unmatched_claims"]}}, 12_000)):
        frames = review_in_memory(
            make_project(tmp_path, small_book, changes | treatment, claims=claims), "predict_policies"
        ).frames
        prices = frames["policy_predictions"].filter(basis="release")
        assert prices["pure_premium"].dot(prices["exposure"]) == pytest.approx(claims["incurred"].sum() - left_out)
    losses = frames["large_losses"].filter(basis="release", peril="damage").row(0, named=True)
    assert min(losses["excess"], losses["catastrophe"]) > 0
    assert frames["severity_model"].filter(basis="release", peril="damage")["predicted"].item() == pytest.approx(
        losses["capped"]
    )


def test_a_thin_peril_gets_a_flat_rate_and_the_review_says_so(small_book, tmp_path):
    claims = small_book.claims.with_columns(
        peril=pl.when(IN_HOLDOUT & (c("incurred") > 12_000)).then(pl.lit("fire")).otherwise("peril")
    )
    frames = review_in_memory(make_project(tmp_path, small_book, {"models.trials": 1}, claims=claims)).frames
    fire = frames["frequency_model"].filter(basis="release", peril="fire").row(0, named=True)
    assert (fire["kind"], fire["level"] > 0) == ("flat", True)
    assert "show no difference between risks" in fire["note"]
    assert not frames["gates"]["finding"].str.contains("could not be computed").any()


def test_explanations_over_several_perils(drafted):
    frames = drafted.frames
    assert frames["feature_importance"]["share"].sum() == pytest.approx(1)
    assert {"region", "driver_age", "annual_km"} <= set(frames["feature_importance"]["feature"][:4])
    region = frames["feature_curves"].filter(feature="region").sort("partial_dependence")
    assert (region["band"][-1], region["exposure"].sum()) == (
        "Capital",
        pytest.approx(frames["experience"]["exposure"].sum()),
    )
    assert region["modelled"].to_numpy() == pytest.approx(region["observed"].to_numpy(), rel=0.15)
