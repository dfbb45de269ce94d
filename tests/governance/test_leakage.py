"""Features that know the outcome or the price are caught, and true rating factors are not."""

import numpy as np
import polars as pl
import pytest

from simulation.books import review_in_memory
from simulation.segments import CARS, IS_YOUNG, Kind, simulate, write_book

c = pl.col
CHANCE = pl.Series(np.random.default_rng(1).random(40_000))


def leaks(folder, premium=None, **features):
    policies, claims = simulate(Kind((CARS,), IS_YOUNG, 40_000), seed=1)
    policies = policies.with_columns(claimed=c("id").is_in(claims["id"].implode())).with_columns(**features)
    policies = policies.with_columns(premium=c("premium") if premium is None else premium)
    names = {"numeric": ["age", "value", *features], "categorical": ["zone"]}
    write_book(folder, policies, claims, features=names, models={"trials": 0})
    gates = review_in_memory(folder).frames["gates"].filter(gate="leakage", verdict="fail")
    return set(gates["subject"])


def test_fields_filled_in_after_an_accident_are_leaks(tmp_path):
    features = {
        "nearly_always": (pl.when("claimed").then(0.98).otherwise(0.45) > CHANCE).cast(int),
        "only_sometimes": (c("claimed") & (CHANCE < 0.2)).cast(int),
        "often_and_some_others": (pl.when("claimed").then(0.5).otherwise(0.02) > CHANCE).cast(int),
        "days_off_the_road": pl.when(c("claimed") & (CHANCE < 0.3)).then((CHANCE * 100).round()),
    }
    assert leaks(tmp_path, **features) == set(features)


@pytest.mark.parametrize("multiple", [0.93 + 0.04 * CHANCE, 100], ids=["last year's", "in cents"])
def test_a_copy_of_the_premium_is_a_leak(multiple, tmp_path):
    assert leaks(tmp_path, copy=c("premium") * multiple) == {"copy"}


@pytest.mark.parametrize(
    ("scale", "premium"),
    [(1e4, c("size") * 0.002), (1.0, c("size") * (3 + 0.2 * c("zone")))],
    ids=["sum insured", "floor area"],
)
def test_what_premium_is_a_rate_on_is_no_leak(scale, premium, tmp_path):
    assert not leaks(tmp_path, premium, size=scale * 20 * (4 * pl.lit(CHANCE)).exp())
