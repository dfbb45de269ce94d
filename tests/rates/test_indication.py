from datetime import date

import numpy as np
import polars as pl
import pytest

from pricing_dagster.core.errors import DataError
from pricing_dagster.stages.features.tariff.tables import Tariff
from pricing_dagster.stages.rates import demand
from pricing_dagster.stages.rates.current import parallelogram
from pricing_dagster.stages.rates.demand import fit_demand, read_offers
from pricing_dagster.stages.rates.indication import Basis, credibility, indicated_change
from pricing_dagster.stages.rates.marginal_totals import rebased
from pricing_dagster.stages.rates.settings import Demand, Expenses, RateChange
from simulation.books import VALUATION, make_project, review_in_memory
from tests.support import real_book

QUICK = {"models.trials": 0}


@pytest.mark.parametrize(("months", "factor"), [(12, 1.0431), (6, 1.0130)])
def test_reference_on_level_factors(months, factor):
    changes = [
        RateChange(date=day, change=change)
        for day, change in ((date(2010, 7, 1), 0.05), (date(2011, 1, 1), 0.10), (date(2012, 4, 1), -0.01))
    ]
    assert parallelogram(2011, changes, months) == pytest.approx(factor, abs=1e-4)


def test_reference_indication():
    """Werner and Modlin, Basic Ratemaking."""
    premium = [
        [1_122_372, 1_154_508, 1_280_545, 1_369_976, 1_397_750],
        [1.2161, 1.2176, 1.1311, 1.0892, 1.0991],
        [1.1342, 1.1116, 1.0879, 1.0663, 1.0452],
    ]
    loss = [
        [856_495, 867_184, 835_120, 821_509, 797_866],
        [1.0, 0.9799, 1.0003, 1.0282, 1.0966],
        [0.9912, 0.9962, 1.0012, 1.0062, 1.0113],
    ]
    ratio = np.prod(loss, axis=0).sum() / np.prod(premium, axis=0).sum()
    assert 1.143 * ratio == pytest.approx(0.619, abs=5e-4)
    assert indicated_change(
        ratio, Expenses(claims_handling=0.143, fixed=0.113, variable=0.17, profit=0.05)
    ) == pytest.approx(-0.062, abs=5e-4)


def test_reference_credibility():
    assert credibility(283, 683) == pytest.approx(0.644, abs=5e-4)
    assert Basis(Expenses(), credibility(283, 683), 0.185).change(1.543) == pytest.approx(0.416, abs=6e-4)


def test_reference_rebalancing():
    cells, exposure = [np.arange(3)], np.array([2000.0, 5000, 3000])
    old = Tariff((), (), 600, (np.array([1.4, 1, 0.8]),)).rate(cells, 3)
    new = rebased(Tariff((), (), 600, (np.array([1.55, 1, 0.75]),)), cells, old, exposure)
    assert new.base == pytest.approx(591.30, abs=0.005)
    assert (new.rate(cells, 3) / old - 1).round(3).tolist() == [0.091, -0.014, -0.076]


def test_past_rate_changes_bring_premium_to_todays_level(small_book, tmp_path):
    rise = date(VALUATION.year, 5, 1)
    cheaper = small_book.policies.with_columns(
        pl.when(pl.col("start_date") < rise).then(pl.col("premium") / 1.1).otherwise("premium")
    )
    whole, levelled = (
        review_in_memory(make_project(tmp_path, small_book, QUICK | changes, **frames), "indicate_change").frames[
            "indication"
        ]["change"][0]
        for changes, frames in (
            ({}, {}),
            ({"rates.rate_changes": [{"date": rise, "change": 0.1}]}, {"policies": cheaper}),
        )
    )
    assert levelled == pytest.approx(whole)


def test_what_is_assumed_is_marked(small_book, tmp_path):
    frames = review_in_memory(make_project(tmp_path, small_book, QUICK | {"rates": None}), "trace_frontier").frames
    whole = frames["indication"].row(0, named=True)
    assert (whole["assumed"], whole["change"]) == (True, pytest.approx(whole["loss_ratio"] / 0.7 - 1))
    for name in ("rate_action", "frontier"):
        assert frames[name]["assumed"][0].to_list() == ["target_loss_ratio", "retention", "elasticity"]
    assert {0.68, 0.7, 0.72, 0.74, 0.76, round(whole["loss_ratio"], 2)} <= set(frames["frontier"]["target_loss_ratio"])


def test_a_target_as_points_below_today(small_book, tmp_path):
    action = review_in_memory(
        make_project(tmp_path, small_book, QUICK | {"rates": {"points_below_today": 3}}), "choose_action"
    ).frames["rate_action"]
    assert action["loss_ratio"][0] == pytest.approx(action["loss_ratio_today"][0] - 0.03, abs=3e-4)


def test_sensitivity_to_trend_is_what_a_rerun_gives(small_book, tmp_path):
    def reviewed(trend):
        changes = {"losses.selections": [{"what": "severity_trend", "value": trend, "reason": "for the test"}]}
        return review_in_memory(make_project(tmp_path, small_book, QUICK | changes), "indicate_change").frames

    said = reviewed(0.04)["sensitivity"].filter(selection="Severity trend")["if_higher"].item()
    assert said == pytest.approx(reviewed(0.05)["indication"]["change"][0], abs=0.002)


def demand_of(folder, **offers):
    settings = Demand(offers=offers)
    return fit_demand(read_offers(folder, settings.offers), settings).row(0, named=True)


def test_a_fit_of_demand_that_stops_short_is_refused(monkeypatch):
    rng = np.random.default_rng(0)
    change = rng.normal(0, 0.1, 5_000)
    renewed = rng.random(5_000) < 1 / (1 + np.exp(5 * change - 2))
    offers = pl.DataFrame({"renewed": renewed.astype(float), "price": np.exp(change), "previous_price": 1.0})
    assert demand.price_sensitivity(offers)[0] == pytest.approx(5, abs=1)
    monkeypatch.setattr(demand, "_MOST_ITERATIONS", 2)
    with pytest.raises(DataError, match="did not converge"):
        demand.price_sensitivity(offers)


def test_demand_is_fitted_net_of_its_controls(tmp_path):
    rng = np.random.default_rng(0)
    loyal = rng.random(40_000) < 0.5
    change = rng.normal(0.2 * loyal, 0.06)
    renewed = rng.random(40_000) < 1 / (1 + np.exp(-(1 + 2 * loyal - 4 * change)))
    pl.DataFrame({"kept": renewed.astype(int), "new": 300 * np.exp(change), "old": 300.0, "loyal": loyal}).write_csv(
        tmp_path / "offers.csv"
    )
    offers = {"source": "offers.csv", "renewed": "kept", "price": "new", "previous_price": "old"}
    assert demand_of(tmp_path, **offers, controls=["loyal"])["elasticity"] == pytest.approx(
        -4 * (1 - renewed.mean()), abs=0.08
    )
    with pytest.raises(DataError, match="renewal rises with the price"):
        demand_of(tmp_path, **offers)


def test_a_naive_fit_to_eudirectlapse_is_refused():
    with pytest.raises(DataError, match=r"renewal rises with the price.*not random"):
        demand_of(
            real_book("eudirectlapse"),
            source="renewals.parquet",
            renewed="1 - lapse",
            price="prem_final",
            previous_price="prem_last",
        )
