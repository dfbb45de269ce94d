"""The action moves towards the technical tables, by the indicated change, and says what customers will see."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pricing_dagster import Project
from pricing_dagster.core.errors import DataError
from pricing_dagster.stages.rates import marginal_totals, optimiser
from simulation.books import edit_settings, review_in_memory
from simulation.markets import random_market
from simulation.segments import CARS, IS_YOUNG, Kind, simulate, write_book
from tests.support import astray

c = pl.col
BOOK = Kind((CARS,), IS_YOUNG, 30_000)


def acted(folder, premium=None, book=BOOK, **rates):
    policies, claims = simulate(book)
    policies = policies.with_columns(premium=c("premium") if premium is None else premium)
    write_book(folder, policies, claims, models={"trials": 0}, rates={"target_loss_ratio": 0.65} | rates)
    return review_in_memory(folder, "measure_impact").frames


@given(st.integers(0, 10_000), st.floats(0.5, 0.9), st.sampled_from([0, -1, -3]), st.sampled_from([0.05, 0.15, 0.9]))
def test_each_level_lies_between_today_s_and_its_technical_value(seed, target, elasticity, bound):
    market = random_market(500, [6, 3, 9], seed, error=0.4, elasticity=elasticity, level_bound=bound)
    tariffs = market.aim_at(target).tariff, market.current, market.technical
    proposed, today, technical = (np.concatenate(tariff.relativities) for tariff in tariffs)
    assert (np.minimum(today, technical) <= proposed).all()
    assert (proposed <= np.maximum(today, technical)).all()
    exposure = market.cells.design.totals(market.cells.exposure)[1:]
    assert exposure @ proposed == pytest.approx(exposure @ today, rel=0.02)


def test_a_rule_that_forces_a_level_out_is_named(tmp_path):
    """Zone 0 is truly the cheapest, so no other may stay at its own price."""
    frames = acted(tmp_path, renewal_rule={"feature": "zone", "new_business": "0"}, level_bound=0.5)
    outside = astray(frames["proposed_tables"])
    assert set(outside.select("table", "forced_by").rows()) == {("zone", "renewal_rule")}
    assert "The renewal rule puts" in frames["rate_action"]["note"][0]


def test_an_optimiser_that_stops_short_says_so_first_and_claims_no_best(tmp_path, monkeypatch):
    rates = {"book": replace(BOOK, terms=4_000), "premium": c("premium") * 0.5, "policy_bound": 0.1}
    sound = acted(tmp_path, **rates)["rate_action"]["note"][0]
    assert "converge" not in sound
    assert "The best that can be reached" in sound
    monkeypatch.setattr(optimiser, "_MOST_STEPS", 1)
    short = acted(tmp_path, **rates)["rate_action"]["note"][0]
    assert short.startswith("The search for the proposed tables did not converge")
    assert "The best that can be reached" not in short


def test_tables_that_cannot_be_fitted_give_one_message(tmp_path, monkeypatch):
    monkeypatch.setattr(marginal_totals, "_MOST_ITERATIONS", 1)
    with pytest.raises(DataError, match=r"rating tables could not be fitted .* did not converge"):
        acted(tmp_path, book=replace(BOOK, terms=4_000))


@pytest.mark.parametrize("objective", ["indicated", "margin"])
@pytest.mark.parametrize("terms", [4_000, 30_000], ids=["partly credible", "credible"])
def test_with_assumed_demand_the_action_is_the_indicated_change(objective, terms, tmp_path):
    too_cheap = c("premium") * pl.when(c("zone") == 2).then(0.2).otherwise(0.55)
    frames = acted(tmp_path, too_cheap, replace(BOOK, terms=terms), objective=objective)
    action = frames["rate_action"].row(0, named=True)
    assert action["change"] == pytest.approx(frames["indication"]["change"][0], abs=0.001)
    assert action["change"] > 0.6
    assert "only an illustration" in action["note"]
    assert ("not the target" in action["note"]) == (frames["indication"]["credibility"][0] < 1)
    assert astray(frames["proposed_tables"]).is_empty()


@pytest.mark.parametrize("objective", ["indicated", "margin"])
def test_fitted_demand_counts_only_over_the_changes_seen(objective):
    market = random_market(2_000, [5, 5], error=0.03, objective=objective)
    market = replace(market, seen=(np.log(0.8), np.log(1.25)))
    near, far = market.aim_at(0.72), market.aim_at(0.4)
    assert near.outcome.cells.demand_counts
    assert near.outcome.change.max() <= np.log(1.25)
    assert not far.outcome.cells.demand_counts
    assert market.cells.weight @ np.exp(far.outcome.change) == pytest.approx(0.75 / 0.4, rel=1e-3)


def test_customers_are_counted_against_what_they_paid(tmp_path):
    policies, claims = simulate(BOOK)
    policies = policies.with_columns(c("premium") * np.random.default_rng(0).lognormal(0, 0.35, BOOK.terms))
    policies = policies.with_columns(c("premium") / pl.when(c("id") < 100).then(20).otherwise(1))
    rates = {"target_loss_ratio": 0.65, "policy_bound": 0.1}
    review = Project(write_book(tmp_path, policies, claims, models={"trials": 0}, rates=rates)).run()
    latest = policies.filter(year=2025)
    change = (review.score(latest)["premium"] / latest["premium"] - 1).to_numpy()
    pack = review.pack.read_text()
    assert f"{np.mean(change > 0):.0%} of the book pays more" in review.chart("impact").title
    assert f"at least doubles on {(change >= 1).sum()} terms" in pack
    assert f"but {np.mean(np.abs(change) > 0.1):.0%} of the book moves further" in pack
    reached = review.table("rate_limits").filter(limit="policy_bound")["reached"].item()
    assert reached == pytest.approx(change.max(), abs=0.001)


def test_a_peril_has_a_rate_change_only_where_premium_is_split(tmp_path):
    book = replace(BOOK, streams=(replace(CARS, peril="damage"), replace(CARS, peril="glass")))
    assert acted(tmp_path, book=book)["indication"].drop_nulls("change")["peril"].to_list() == [None]
    edit_settings(tmp_path, {"rates.peril_shares": {"damage": 0.4, "glass": 0.6}})
    changes = review_in_memory(tmp_path, "indicate_change").frames["indication"]["change"]
    assert ((1 + changes) / (1 + changes[0])).to_list() == pytest.approx([1, 0.5 / 0.4, 0.5 / 0.6])
