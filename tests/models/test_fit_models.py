import json
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from pricing_dagster import PricingError, fit_models
from pricing_dagster.stages.models.explain import factor_table
from pricing_dagster.stages.models.pricing import Regression
from tests.support import ROOT

NUMERIC = ["a", "b", "c"]


def rows_with(log_frequency, log_severity=lambda f: 0 * f["a"], size=40_000, seed=0):
    rng = np.random.default_rng(seed)
    features = {name: rng.uniform(0, 1, size).round(2) for name in NUMERIC} | {"zone": rng.choice(list("NSEW"), size)}
    exposure = rng.uniform(0.1, 1, size)
    frequency = 0.2 * np.exp(log_frequency(features))
    severity = 3_000 * np.exp(log_severity(features))
    count = rng.poisson(frequency * exposure)
    outcomes = {
        "exposure": exposure,
        "claim_count": count,
        "claim_amount": rng.gamma(2 * count, severity / 2),
        "period": rng.integers(0, 3, size),
    }
    return pl.DataFrame(features | outcomes), frequency, severity


def three_way(f):
    """No main effect or pair explains it, so only trees can."""
    return 1.2 * ((f["a"] > 0.5) ^ (f["b"] > 0.4) ^ (f["c"] > 0.7)) + f["a"] + f["b"] + f["c"] - 1.5


@pytest.fixture(scope="module")
def plain():
    rows, frequency, severity = rows_with(lambda f: f["a"] - 0.5 * (f["zone"] == "N"), lambda f: 1.5 * f["a"])
    return rows, frequency, severity, fit_models(rows, NUMERIC, ["zone"])


@pytest.fixture(scope="module")
def boosted():
    rows, frequency, _ = rows_with(three_way)
    return rows, frequency, fit_models(rows, NUMERIC, ["zone"])


def test_it_recovers_the_truth_and_balances_to_actual(plain):
    rows, frequency, severity, models = plain
    predicted = models.predict(rows)
    assert np.abs(np.log(predicted["frequency"] / frequency)).mean() < 0.04
    assert np.abs(np.log(predicted["severity"] / severity)).mean() < 0.04
    assert predicted["frequency"].dot(rows["exposure"]) == pytest.approx(rows["claim_count"].sum())
    assert predicted["pure_premium"].dot(rows["exposure"]) == pytest.approx(rows["claim_amount"].sum())


def test_half_the_exposure_gives_half_the_expected_claims(plain):
    rows, _, _, models = plain
    expected = rows.with_columns(expected=models.predict(rows)["frequency"] * rows["exposure"])
    for part in expected.with_columns(short=pl.col("exposure") < 0.4).partition_by("short"):
        assert part["expected"].sum() == pytest.approx(part["claim_count"].sum(), rel=0.06)
    halved = rows.with_columns(pl.col("exposure") / 2)
    assert models.predict(halved)["frequency"].equals(models.predict(rows)["frequency"])
    assert fit_models(halved, NUMERIC, ["zone"]).predict(rows)["frequency"].to_numpy() == pytest.approx(
        2 * models.predict(rows)["frequency"].to_numpy(), rel=1e-3
    )


def test_claim_free_low_risks_get_their_own_low_severity(plain):
    rows, _, severity, models = plain
    low = ((rows["claim_count"] == 0) & (rows["a"] < 0.2)).to_numpy()
    predicted = models.predict(rows)["severity"].to_numpy()[low].mean()
    assert predicted == pytest.approx(severity[low].mean(), rel=0.07)
    assert predicted < 0.55 * rows["claim_amount"].sum() / rows["claim_count"].sum()


def test_nil_claims_and_recoveries_leave_the_fit_but_not_the_price(plain):
    rows = plain[0].with_columns(pl.col("claim_amount") * pl.Series(np.resize([1, 1, 1, 0, -0.5], plain[0].height)))
    assert fit_models(rows, NUMERIC, trials=0).predict(rows)["pure_premium"].dot(rows["exposure"]) == pytest.approx(
        rows["claim_amount"].sum()
    )


def test_an_unseen_level_is_priced_as_average(plain):
    rows, _, _, models = plain
    by_zone = models.predict(pl.DataFrame({"a": 0.5, "b": 0.5, "c": 0.5, "zone": [*"ENSW", "new"]}))[
        "frequency"
    ].to_numpy()
    assert by_zone[4] == pytest.approx(
        np.average(by_zone[:4], weights=rows.group_by("zone").agg(pl.col("exposure").sum()).sort("zone")["exposure"])
    )


def test_where_trees_add_nothing_it_stays_additive(plain):
    assert (plain[3].frequency["all"].kind, plain[3].severity["all"].kind) == ("additive", "additive")


def test_where_features_add_nothing_it_gives_a_flat_rate():
    fits = [
        fit_models(rows_with(lambda f: 0 * f["a"], size=10_000, seed=seed)[0], NUMERIC, ["zone"], 5)
        for seed in range(10)
    ]
    assert sum(model.kind == "flat" for fit in fits for model in (fit.frequency["all"], fit.severity["all"])) >= 18


def test_trees_take_what_the_additive_model_leaves(boosted):
    rows, frequency, models = boosted
    model, codes = models.frequency["all"], models.encode(rows)
    errors = [np.std(np.log(model.predict(codes, glm=glm) / frequency)) for glm in (False, True)]
    assert errors[0] < 0.6 * errors[1]
    assert np.array_equal(Regression.from_row(model.to_row()).predict(codes), model.predict(codes))


def test_severity_trees_keep_the_level_of_money():
    rows, _, severity = rows_with(lambda f: 0 * f["a"] + 1, three_way)
    models = fit_models(rows, NUMERIC)
    assert models.severity["all"].kind == "boosted"
    assert np.median(models.predict(rows)["severity"] / severity) == pytest.approx(1, abs=0.06)


def test_factors_multiply_to_the_price(boosted):
    rows, _, models = boosted
    factors = factor_table(models, models.encode(rows.head(500)))
    assert factors.drop("pure_premium").to_numpy().prod(axis=1) == pytest.approx(
        models.predict(rows.head(500))["pure_premium"].to_numpy(), rel=1e-9
    )


@pytest.mark.parametrize("way", ["increasing", "decreasing"])
def test_a_monotone_direction_holds_whatever_the_data_say(way):
    rows, _, _ = rows_with(
        lambda f: three_way(f | {"a": (f["zone"] == "N") * 1.0}) + np.sin(7 * f["a"]) * f["b"],
        lambda f: np.cos(5 * f["a"]),
    )
    models = fit_models(rows, NUMERIC, ["zone"], 8, monotone={"a": way})
    grid = (
        rows.head(200)
        .drop("a")
        .join(pl.DataFrame({"a": np.linspace(-0.1, 1.1, 60)}), how="cross", maintain_order="left_right")
    )
    assert models.frequency["all"].kind == "boosted"
    for column in models.predict(grid):
        assert (np.diff(np.log(column.to_numpy().reshape(200, 60))) * (1 if way == "increasing" else -1)).min() > -1e-12


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the number of cores cannot be set here")
def test_the_same_seed_gives_the_same_predictions_on_one_core(boosted, tmp_path):
    rows, _, models = boosted
    rows.write_parquet(tmp_path / "rows.parquet")
    script = (
        "import os, sys, json; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); import polars as pl, "
        "pricing_dagster as p;"
        f"rows = pl.read_parquet(sys.argv[1]); print(p.fit_models(rows, {NUMERIC}, "
        "['zone']).predict(rows[:300])['pure_premium'].to_list())"
    )
    alone = json.loads(subprocess.check_output([sys.executable, "-c", script, tmp_path / "rows.parquet"], cwd=ROOT))
    assert alone == pytest.approx(models.predict(rows[:300])["pure_premium"].to_list(), rel=1e-8)


@pytest.mark.parametrize(
    ("change", "numeric", "message"),
    [
        (pl.col("exposure") - 0.5, NUMERIC, "negative exposure"),
        (pl.lit(None, pl.Float64).alias("claim_amount"), NUMERIC, "'claim_amount' with a number on every row"),
        (pl.col("a"), ["claim_count"], "is an outcome"),
        (pl.col("a"), ["d"], "'d' is not a column"),
    ],
)
def test_bad_rows_are_refused(change, numeric, message, plain):
    with pytest.raises(PricingError, match=message):
        fit_models(plain[0].with_columns(change), numeric)
