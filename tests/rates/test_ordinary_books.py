"""The indication against known truth. `python -m benchmarks.indication` runs all of these books, and larger."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest

from simulation.books import review_in_memory
from simulation.hard_books import HARD
from simulation.indication import holds, reviewed
from simulation.ordinary import Troubles
from tests.support import copy_of, error_of, findings, ordinary, real_book

QUICK = (
    "deflation and rate cuts",
    "a step up, in summer's trade, at a half year",
    "a ledger, late reports and nil claims",
    "over-reserved for years, and growing",
    "indexed values and declared rises",
    "a lockdown, and older drivers",
    "undated claims, inflation and rate rises",
    "earned premium taken as written",
    "runaway inflation, in snapshots",
)
NO_TREES = {"models": {"trials": 0}}


@pytest.mark.parametrize("name", QUICK)
def test_a_hard_book_is_within_two_points_or_stops_for_the_true_reason(name):
    troubles, gate = HARD[name]
    # Which claims are paid yet is left to chance, and that noise takes a larger book to average out.
    terms = 200_000 if troubles.payment_lag else 60_000
    outcome = reviewed(replace(troubles, terms=terms, settings=troubles.settings | NO_TREES))
    assert holds(outcome, gate), outcome


def test_the_interval_covers_the_truth_on_random_books():
    outcomes = [reviewed(Troubles(terms=25_000, settings=NO_TREES), seed) for seed in range(1, 7)]
    assert np.mean([outcome.error for outcome in outcomes]) == pytest.approx(0, abs=0.07)
    assert sum(outcome.is_covered for outcome in outcomes) >= 4


def test_claims_without_a_cost_move_no_price(tmp_path):
    plain, with_nil = (ordinary(tmp_path, "indicate_change", nil_growth=growth) for growth in (0, 0.1))
    assert with_nil["capped_claims"]["nil_count"].sum() > 1_000
    for column in ("projected_cost", "change", "lower"):
        assert with_nil["indication"][column][0] == pytest.approx(plain["indication"][column][0], rel=1e-9)


def test_the_action_allows_for_drift_as_the_indication_does(tmp_path):
    frames = ordinary(tmp_path, "choose_action", indexation=0.12, inflation=0.0)
    whole, action = frames["indication"].row(0, named=True), frames["rate_action"].row(0, named=True)
    assert whole["premium_drift"] > 1.08
    assert action["loss_ratio_today"] == pytest.approx(whole["loss_ratio"], rel=0.003)


def test_an_indexed_sum_that_no_feature_shows_is_declared_as_premium_trend(tmp_path):
    rise = (date(2025, 4, 1), 0.05)
    troubles = {"premium_trend": 0.06, "rate_changes": (rise,)}
    declared = {"rates.rate_changes": [{"date": rise[0], "change": rise[1]}]}
    assert set(findings(ordinary(tmp_path, changes=declared, **troubles))) == {"rate_level"}
    trend = {"rates.premium_trend": {"value": 0.06, "reason": "Sums insured follow a building index"}}
    frames = ordinary(tmp_path, changes=declared | trend, **troubles)
    assert (findings(frames), error_of(frames)) == ({}, pytest.approx(0, abs=0.02))


def test_the_latest_year_is_whole_where_unfinished_terms_are_left_out(tmp_path):
    folder = copy_of(real_book("spanish_motor"), tmp_path / "book")
    settings = folder / "review.yaml"
    settings.write_text(settings.read_text().replace("2018-11-30", "2018-05-31"))
    book = review_in_memory(folder, "split_folds").table.book
    assert book.block_exposure[book.latest].sum() == pytest.approx(31_659, abs=1)
    assert book.periods["label"][-1] == "to 2017-05"


def test_an_earlier_valuation_of_undated_claims_rests_on_a_whole_year(tmp_path):
    frames = ordinary(tmp_path, time="terms", adjusted=0.0, changes={"valuation_date": "2025-06-30"})
    assert frames["indication"]["exposure"][0] == pytest.approx(6_000, rel=0.01)
    assert frames["cv_folds"]["valid_exposure"][-1] == pytest.approx(6_000, rel=0.01)


def test_undated_claims_that_run_past_the_valuation_date_stop_the_release(tmp_path):
    ordinary(tmp_path, "read_sources", time="terms", terms=60_000, changes={"valuation_date": None})
    early = pl.read_parquet(tmp_path / "policies.parquet").filter(pl.col("start") < date(2025, 10, 1))
    early.write_parquet(tmp_path / "policies.parquet")
    claims = pl.read_parquet(tmp_path / "claims.parquet")
    claims.join(early, on="policy", how="semi").write_parquet(tmp_path / "claims.parquet")
    assert "ran past the valuation date" in findings(review_in_memory(tmp_path).frames)["maturity"]
