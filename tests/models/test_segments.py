"""Each risk pays its own cost, and the gates notice one that does not."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from pricing_dagster import fit_models
from pricing_dagster.stages.losses.caps import default_cap
from pricing_dagster.stages.models.explain import factor_table
from simulation.books import review_in_memory
from simulation.faults import with_one_flat_load
from simulation.segments import CARS, IS_YOUNG, KINDS, Kind, either, injuries, share_of_cost, simulate, write_book
from tests.support import findings

c = pl.col
QUICK = {"models": {"trials": 0}}
YOUNG = KINDS["the young have more large losses"]


def reviewed(folder, kind, until="judge_gates", **sections):
    policies, claims = simulate(kind)
    return review_in_memory(write_book(folder, policies, claims, **QUICK, **sections), until), policies


@pytest.fixture(scope="module")
def young(tmp_path_factory):
    return reviewed(tmp_path_factory.mktemp("young"), YOUNG)


@pytest.mark.parametrize("name", [name for name in KINDS if KINDS[name] is not YOUNG])
def test_a_segment_is_charged_its_own_cost_and_the_book_is_released(name, tmp_path):
    draft, policies = reviewed(tmp_path, KINDS[name])
    assert share_of_cost(draft, policies, KINDS[name].segment) == pytest.approx(1, abs=0.12)
    assert not findings(draft.frames)


def test_large_losses_go_to_the_young_and_no_total_changes(young):
    draft, policies = young
    assert share_of_cost(draft, policies, IS_YOUNG) == pytest.approx(1, abs=0.12)
    assert not findings(draft.frames)
    flat = with_one_flat_load(draft)
    assert share_of_cost(flat, policies, IS_YOUNG) < 0.75
    totals = [each.table.release.prices.pure_premium.sum() for each in (draft, flat)]
    assert totals[0] == pytest.approx(totals[1], rel=1e-9)


def test_a_level_s_interval_allows_for_its_large_losses(young):
    youngest = young[0].frames["rating_tables"].filter(table="age").row(0, named=True)
    from_capped_cost = np.exp(1.645 * np.sqrt(young[0].table.release.claims.spread / youngest["claims"]))
    assert youngest["technical_upper"] / youngest["technical"] > 1.05 * from_capped_cost


def test_factors_multiply_back_to_a_price_with_large_losses(young):
    release = young[0].table.release
    explained = factor_table(release.models, release.codes[:, :500])["pure_premium"]
    assert explained.to_numpy() == pytest.approx(release.prices.pure_premium[:500], rel=1e-9)


def test_a_small_segment_keeps_the_large_losses_that_fall_under_the_cap():
    """Nearly one claim in a hundred is large, so the cap is above half of them."""
    is_novice = c("age") < 25
    kind = Kind((CARS, injuries(either(is_novice, 0.05, 0.007), 80_000)), is_novice, 120_000)
    shares = []
    for seed in (1, 2, 3):
        policies, claims = simulate(kind, seed)
        totals = claims.group_by("id").agg(claim_count=pl.len(), claim_amount=c("cost").sum())
        train = policies.join(totals, on="id", how="left").fill_null(0)
        priced = train.with_columns(fit_models(train, ["age", "value"], ["zone"], 0).predict(train)["pure_premium"])
        shares.append(priced.filter(is_novice).select(c("pure_premium").sum() / c("true_cost").sum()).item())
    assert np.mean(shares) > 0.82


@pytest.mark.slow
def test_a_thin_costly_peril_seldom_blocks_a_sound_book(tmp_path):
    kind = replace(KINDS["an optional cover with 15 claims"], terms=20_000)
    kind = replace(kind, streams=(CARS, replace(kind.streams[1], frequency=0.025 * c("extra"))))
    books = (write_book(tmp_path / str(seed), *simulate(kind, seed), **QUICK) for seed in range(1, 9))
    assert not any("stability" in findings(review_in_memory(folder).frames) for folder in books)


def test_the_gates_catch_one_flat_load(young):
    assert "times the large losses" in findings(with_one_flat_load(young[0]).frames)["calibration_by_band"]


@pytest.mark.parametrize(("seed", "verdict"), [(1, "warn"), (2, "fail")])
def test_the_gates_catch_one_flat_load_where_a_zone_s_losses_are_larger(seed, verdict, tmp_path):
    folder = write_book(tmp_path, *simulate(KINDS["one zone's are larger"], seed), **QUICK)
    flat = with_one_flat_load(review_in_memory(folder))
    assert flat.frames["gates"].filter(gate="calibration_by_band", subject="zone")["verdict"].to_list() == [verdict]


def test_the_gates_catch_the_first_large_losses_of_a_book(tmp_path):
    kind = Kind((replace(CARS, spread=0.2), injuries(either(c("year") == 2025, 0.01, 0.0), 400_000)), IS_YOUNG, 60_000)
    losses = {"selections": [{"what": "cap", "value": 20_000, "reason": "The treaty's retention"}]}
    assert "above the cap" in findings(reviewed(tmp_path, kind, losses=losses)[0].frames)["calibration"]


def test_the_gates_catch_large_losses_that_begin_in_the_holdout(tmp_path):
    """Today's tariff knows of them, and the judged models cannot."""
    kind = Kind((CARS, injuries(either(IS_YOUNG & (c("year") == 2025), 0.12, 0.002))), IS_YOUNG)
    found = findings(reviewed(tmp_path, kind)[0].frames)
    assert "above the cap" in found["calibration"]
    assert "In the holdout" in found["calibration_by_band"]
    assert "with large losses" in found["challenger_tariff"]


def test_a_selected_cap_is_the_same_for_all_and_the_excess_still_goes_by_risk(tmp_path):
    kind = KINDS["claims are a share of the sum insured"]
    losses = {"selections": [{"what": "cap", "value": 100_000, "reason": "The treaty's retention"}]}
    draft, policies = reviewed(tmp_path, kind, "fit_severity", losses=losses)
    assert draft.frames["capped_claims"]["cap"].unique().to_list() == [100_000]
    assert share_of_cost(draft, policies, kind.segment) == pytest.approx(1, abs=0.15)


def test_fit_models_prices_large_losses_too():
    policies, claims = simulate(YOUNG)
    totals = claims.group_by("id").agg(claim_count=pl.len(), claim_amount=c("cost").sum())
    train = policies.join(totals, on="id", how="left").fill_null(0)
    priced = train.with_columns(fit_models(train, ["age", "value"], ["zone"], 0).predict(train)["pure_premium"])
    assert priced["pure_premium"].sum() == pytest.approx(claims["cost"].sum())
    assert priced.filter(IS_YOUNG).select(c("pure_premium").sum() / c("true_cost").sum()).item() > 0.88


@pytest.mark.parametrize("claims", [4, 12, 40])
def test_a_few_claims_at_random_seldom_move_a_price(claims):
    policies, _ = simulate(replace(YOUNG, terms=5_000))
    flat = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        count = np.bincount(rng.integers(0, 5_000, claims), minlength=5_000)
        train = policies.with_columns(claim_count=count, claim_amount=count * rng.lognormal(8, 1, 5_000))
        flat += fit_models(train, ["age", "value"], ["zone", "extra"], 0).predict(train)["pure_premium"].std() < 1e-9
    assert flat >= 8


def test_the_default_cap_leaves_one_claim_in_200_above_it():
    amounts = np.random.default_rng(0).lognormal(7, 1, 20_000)
    assert 80 <= (amounts > default_cap(amounts, np.ones(20_000))).sum() <= 100


@pytest.mark.parametrize("benefit", [pl.lit(1_250), either(c("zone") < 2, 1_250, 9_000)])
def test_fixed_benefits_have_no_large_claims(benefit, tmp_path):
    kind = Kind((replace(CARS, mean=benefit, spread=0),), IS_YOUNG, 30_000)
    draft, policies = reviewed(tmp_path, kind)
    assert draft.frames["large_losses"]["claims_capped"].sum() == 0
    assert share_of_cost(draft, policies, c("zone") < 2) == pytest.approx(1, abs=0.03)
    assert not findings(draft.frames)
