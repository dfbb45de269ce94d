"""A failed gate's advice names a setting, and following it settles the gate."""

import re
from datetime import date

import polars as pl
import pytest

from pricing_dagster.project.settings import Settings
from pricing_dagster.stages.governance.gates import advice_by_gate
from simulation.judged import FIRST_YEAR, JudgedBook, Truth, simulate

WHY = {"reason": "It is so"}
LAST_YEAR = FIRST_YEAR + 4
NAMED = r"\b[a-z_]+\.[a-z_]+\b|\bvaluation_date\b|(?<=under )features\b|(?<=from )features\b"
c = pl.col


@pytest.mark.parametrize(("gate", "advice"), advice_by_gate(None).items(), ids=list(advice_by_gate(None)))
def test_each_names_settings_that_exist(gate, advice):
    named = re.findall(NAMED, advice)
    assert named, gate
    for section, _, key in (name.partition(".") for name in named):
        assert not key or key in Settings.model_fields[section].annotation.model_fields


def simulated(truth=None, policies=lambda rows: rows, claims=lambda rows: rows):
    book = simulate(30_000, 11, truth or Truth())
    return JudgedBook(policies(book.policies), claims(book.claims))


def factor(feature, **treatment):
    return {"models.factors": [{"feature": feature, **treatment, **WHY}]}


def years(*numbers, **treatment):
    return {"losses.years": [{"year": FIRST_YEAR + number, **treatment, **WHY} for number in numbers]}


def step(value, year):
    return {"losses.selections": [{"what": "frequency_step", "value": value, "date": date(year, 1, 1), **WHY}]}


def reversed_at_last(rows):
    is_last = c("start").dt.year() == LAST_YEAR
    return rows.with_columns(channel=pl.when(is_last).then(c("channel").replace(SWAP)).otherwise("channel"))


SWAP = {"online": "broker", "broker": "online"}
FEW = {"features.categorical": ["size"], "features.numeric": ["km"]}
ALL = {"features.categorical": ["zone", "size", "channel"], "features.numeric": ["ncd", "age", "km"]}
# The gates that fail, the book, its settings, and the settings that the advice leads to.
CASES = {
    "an old year unlike the rest": (
        ["unexplained_experience"],
        {"truth": Truth(by_year=(2, 1, 1, 1, 1))},
        {},
        years(0, level=False),
    ),
    "a reform": (
        ["unexplained_experience", "calibration"],
        {"truth": Truth(by_year=(1, 1, 1, 1, 1.5))},
        {},
        step(0.5, LAST_YEAR),
    ),
    "missing claims": (
        ["maturity"],
        {"claims": lambda rows: rows.filter(c("day") < date(LAST_YEAR, 10, 15))},
        {},
        {"valuation_date": date(LAST_YEAR, 9, 30)},
    ),
    "a pattern that reverses": (
        ["challenger_flat", "stability", "calibration_by_band"],
        {"truth": Truth(online=2.5), "policies": reversed_at_last},
        {},
        factor("channel", use=False),
    ),
    "missing factors": (["challenger_tariff"], {}, FEW, ALL),
    "a false scale": (
        ["calibration_by_band"],
        {},
        factor("colour", fixed={"red": 2, "blue": 1, "grey": 0.5}),
        {"models.factors": []},
    ),
    "a false direction": (
        ["monotonicity"],
        {},
        {"features.monotone": {"ncd": "increasing"}},
        {"features.monotone": {}},
    ),
    "a part that has gone": (
        ["drift"],
        {"truth": Truth(online_share=(0.9, 0.0))},
        {},
        {"policies.exclude": [{"where": "channel = 'online'", **WHY}]},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_following_it_settles_the_gate(case, tmp_path):
    gates, recipe, settings, remedy = CASES[case]
    book = simulated(**recipe)

    def failed(changes):
        rows = book.reviewed(tmp_path, changes, "judge_gates").table("gates").filter(verdict="fail")
        return dict(rows.select("gate", "advice").rows())

    before = failed(settings)
    for gate in gates:
        assert any(setting in before[gate] or setting.startswith("features.") for setting in remedy)
    assert not set(gates) & set(failed(settings | remedy))
