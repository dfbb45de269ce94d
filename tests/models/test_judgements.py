"""Each judgement on what a review learns from and on its models, on books where it is true."""

import contextlib
import re
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from glum import GeneralizedLinearRegressor

from pricing_dagster import Project
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.stages.glm.additive import Additive, Interaction
from pricing_dagster.stages.models.treatment import averaged_over
from simulation.judged import AGE_CUTS, FIRST_YEAR, GROUPS, SCALE, SIZES, Truth, simulate

WHY = {"reason": "It is so"}
RENEWAL = {"feature": "channel", "new_business": "online"}


def factor(feature, **treatment):
    return {"models.factors": [{"feature": feature, **treatment, **WHY}]}


def fitted(book, folder, changes=None):
    return book.reviewed(folder, changes, "fit_severity")


def prices(draft, rows, column="pure_premium"):
    return draft.table.models("release").predict(rows)[column].to_numpy()


def varied(book, feature, values):
    """Twenty risks, each with every one of these values: a row for each risk."""
    return book.latest.head(20).drop(feature).join(pl.DataFrame({feature: values}), how="cross")


TRUE_JUDGEMENTS = {
    "fixed": (Truth(), factor("ncd", fixed=SCALE), {}),
    "bands": (Truth(), factor("age", bands=AGE_CUTS), {}),
    "groups": (Truth(), factor("zone", groups=GROUPS), {}),
    "order": (Truth(), factor("size", order=SIZES), {}),
    "less smoothing": (Truth(), factor("age", smoothing=-1), {"without": factor("age", smoothing=4)}),
    "control": (Truth(male=2), factor("sex", control=True) | {"protected": ["sex"]}, {"against": "fair_cost"}),
    "interaction": (
        Truth(large_online=1.15),
        {"models.interactions": [{"features": ["size", "channel"], **WHY}]} | factor("size", order=SIZES),
        {"without": factor("size", order=SIZES)},
    ),
    "current tariff": (Truth(tariff_error=0.03), {"models.towards_current_tariff": "It is close"}, {}),
    "weight": (
        Truth(young_in_first_years=2.5),
        {"losses.years": [{"year": FIRST_YEAR + each, "weight": 0.1, **WHY} for each in (0, 1)]},
        {},
    ),
}


@pytest.mark.parametrize("kind", TRUE_JUDGEMENTS)
def test_a_true_judgement_brings_prices_closer_to_the_truth(kind, tmp_path):
    truth, changes, options = TRUE_JUDGEMENTS[kind]
    measured = {name: value for name, value in options.items() if name != "without"}
    errors = []
    for seed in range(3):
        book = simulate(12_000, seed, truth)
        drafts = (fitted(book, tmp_path, each) for each in (options.get("without"), changes))
        errors.append([book.error(draft, **measured) for draft in drafts])
    without, judged = np.sqrt(np.mean(np.square(errors), axis=0))
    assert judged < 0.99 * without


def test_a_year_kept_from_the_level_brings_the_level_closer_to_the_truth(tmp_path):
    lockdown = {"losses.years": [{"year": FIRST_YEAR + 4, "level": False, **WHY}]}
    errors = []
    for seed in range(3):
        book = simulate(60_000, seed, Truth(by_year=(1, 1, 1, 1, 0.8)))
        drafts = (fitted(book, tmp_path, changes) for changes in (None, lockdown))
        errors.append([prices(draft, book.latest).sum() / book.latest["cost"].sum() - 1 for draft in drafts])
    without, judged = np.sqrt(np.mean(np.square(errors), axis=0))
    assert judged < without / 2


@pytest.fixture(scope="module")
def book():
    return simulate(30_000, 7, Truth(online=1.5, online_share=(0.1, 0.8), large_online=1.8))


@pytest.fixture(scope="module")
def plain(book, tmp_path_factory):
    return book.reviewed(tmp_path_factory.mktemp("plain"))


def test_the_other_factors_agree_with_glum_given_the_same_offset(tmp_path):
    """The scale is false and zones differ in their discounts, so an offset that was ignored would show."""
    book = simulate(150_000, 1)
    policies = book.policies.with_columns(ncd=pl.when(pl.col("zone") < "z06").then(4).otherwise("ncd"))
    book = type(book)(policies, book.claims)
    features = {"features": {"numeric": ["ncd"], "categorical": ["zone", "size"]}}
    draft = fitted(book, tmp_path, features | factor("ncd", fixed=SCALE))
    counts = np.bincount(book.claims["id"], minlength=policies.height)
    offset = np.log(policies["ncd"].replace_strict(SCALE).to_numpy())
    design = pd.DataFrame({name: pd.Categorical(policies[name].to_list()) for name in ("zone", "size")})
    oracle = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True).fit(design, counts, offset=offset)
    gap = np.log(prices(draft, policies, "frequency") / oracle.predict(design, offset=offset))
    assert gap.std() < 0.006
    unfixed = np.log(
        prices(fitted(book, tmp_path, features), policies, "frequency") / oracle.predict(design, offset=offset)
    )
    assert unfixed.std() > 2 * gap.std()


def test_trees_undo_no_judgement(book, tmp_path, monkeypatch):
    monkeypatch.setattr("pricing_dagster.stages.models.tuning.LEAST_Z_SCORE", -np.inf)
    scale = {0: 1.0, 2: 1.4, 7.5: 0.5}
    judgements = [
        {"feature": "ncd", "fixed": scale},
        {"feature": "colour", "use": False},
        {"feature": "km", "bands": [9_999.5, 20_000]},
        {"feature": "zone", "groups": GROUPS},
    ]
    changes = {
        "models.factors": [each | WHY for each in judgements],
        "models.interactions": [{"features": ["age", "zone"], "use": False, **WHY}],
        "models.trials": 6,
        "features.monotone": {"km": "decreasing"},
    }
    draft = fitted(book, tmp_path, changes)
    assert "boosted" in {*draft.table("frequency_model")["kind"], *draft.table("severity_model")["kind"]}

    def relativities(feature, values):
        by_risk = prices(draft, varied(book, feature, values)).reshape(-1, len(values))
        return by_risk / by_risk[:, :1]

    assert np.allclose(relativities("ncd", [0.0, 1.9, 2, 4, 7.4, 7.5, 99]), [1, 1, 1.4, 1.4, 1.4, 0.5, 0.5], rtol=1e-12)
    assert np.allclose(relativities("colour", ["red", "blue", "grey"]), 1, rtol=1e-12)
    assert np.allclose(relativities("km", [9_999.5, 15_000, 19_999.9]), 1, rtol=1e-12)
    assert np.allclose(relativities("zone", GROUPS["town"]), 1, rtol=1e-12)
    rows = varied(book, "age", [20, 50])
    town, country = (prices(draft, rows.with_columns(zone=pl.lit(zone))).reshape(-1, 2) for zone in ("z00", "z02"))
    assert np.allclose(town[:, 0] / town[:, 1], country[:, 0] / country[:, 1], rtol=1e-9)


def test_a_forbidden_interaction_is_in_neither_the_models_nor_the_tables(book, plain, tmp_path):
    draft = book.reviewed(tmp_path, {"models.interactions": [{"features": ["size", "channel"], "use": False, **WHY}]})
    assert "size x channel" in plain.table("proposed_tables")["table"]
    assert "size x channel" not in draft.table("proposed_tables")["table"]
    assert not draft.table.models("release").frequency["all"].additive.interactions


@pytest.mark.parametrize("treatment", [{"control": True}, {"use": False}, {"fixed": {"online": 0.9, "broker": 1}}])
def test_a_drift_in_what_is_not_priced_stays_in_the_indication(book, plain, treatment, tmp_path):
    """Online business costs half as much again, and has gone from a tenth of the book to four fifths."""
    judged = book.reviewed(tmp_path, factor("channel", **treatment))
    assert judged.table.row("indication")["change"] == pytest.approx(plain.table.row("indication")["change"], abs=1e-9)
    table = judged.table("proposed_tables").filter(table="channel", kind="level")
    assert table["relativity"].to_list() == ([1, 0.9] if "fixed" in treatment else [1, 1]) or "use" in treatment


def test_a_judgement_on_one_model_leaves_the_other_alone(book, plain, tmp_path):
    draft = fitted(book, tmp_path, factor("ncd", fixed={0: 1.0, 3: 2.0}, target="severity"))
    rows = varied(book, "ncd", [0, 4])
    assert prices(draft, rows, "frequency") == pytest.approx(prices(plain, rows, "frequency"), rel=1e-9)
    severity = prices(draft, rows, "severity").reshape(-1, 2)
    assert np.allclose(severity[:, 1] / severity[:, 0], 2)


def test_prices_free_of_proxies_are_lindholms():
    """Smokers and others, by sex, from Lindholm, Richman, Tsanakas and Wuthrich (2022)."""
    frequency = np.array([[32 / 133, 4 / 24], [28 / 131, 48 / 301]])
    nothing = (np.zeros(2), np.zeros(2))
    saturated = Additive(nothing, nothing, (Interaction((0, 1), (np.arange(2), np.arange(2)), np.log(frequency)),))
    free = averaged_over(saturated, 1, np.array([133.0 + 131, 24 + 301]))
    assert np.exp(free.effects[0]) == pytest.approx([0.1998, 0.1838], abs=5e-5)
    assert not free.interactions


def test_a_protected_control_is_never_needed_to_score(book, tmp_path):
    draft = book.reviewed(tmp_path, factor("sex", control=True) | {"protected": ["sex"]})
    assert "sex" not in draft.table.models("release").spec.names
    assert "sex" not in draft.table("feature_lineage")["column"]


def test_rates_leave_the_current_tariff_where_the_evidence_is_clear(tmp_path):
    book = simulate(40_000, 2, Truth(online=1.6))
    blind = book.policies.with_columns(pl.col("premium") / pl.when(channel="online").then(1.6).otherwise(1))
    book = type(book)(blind, book.claims)
    loads = []
    for changes in (None, {"models.towards_current_tariff": "It is close"}):
        broker, online = prices(fitted(book, tmp_path, changes), varied(book, "channel", ["broker", "online"]))[:2]
        loads.append(online / broker)
    assert loads[0] > 1.45
    assert loads[1] == pytest.approx(loads[0], rel=0.03)


def test_ordered_levels_can_be_monotone_and_keep_their_order(book, tmp_path):
    changes = factor("size", order=SIZES) | {"features.monotone": {"size": "increasing"}}
    draft = book.reviewed(tmp_path, changes, "judge_gates")
    table = draft.table("proposed_tables").filter(table="size", kind="level")
    assert (table["band"].to_list(), table["relativity"].is_sorted()) == (SIZES, True)
    assert draft.table("feature_curves").filter(feature="size")["band"].to_list() == SIZES
    assert draft.table("gates").filter(gate="monotonicity")["verdict"].to_list() == ["pass"]


def test_more_smoothing_gives_a_plainer_curve(book, plain, tmp_path):
    rows = varied(book, "age", list(range(18, 85))).head(67)
    bends = [
        np.abs(np.diff(np.log(prices(draft, rows)), 2)).sum()
        for draft in (plain, *(fitted(book, tmp_path, factor("age", smoothing=steps)) for steps in (2, 8)))
    ]
    assert bends == sorted(bends, reverse=True)
    assert bends[2] < bends[0] / 10


def test_a_year_of_no_weight_moves_nothing_but_development(tmp_path):
    """One year's claims are recorded at ten times their cost, and half of them are lost."""
    book = simulate(15_000, 3)
    in_year = pl.col("day").dt.year() == FIRST_YEAR + 1
    tenfold = pl.col("amount") * pl.when(in_year).then(10).otherwise(1)
    spoilt = type(book)(book.policies, book.claims.filter(~in_year | (pl.col("id") % 2 == 0)).with_columns(tenfold))
    changes = {"losses.years": [{"year": FIRST_YEAR + 1, "weight": 0, **WHY}]}

    def change(book, changes):
        return book.reviewed(tmp_path, changes).table.row("indication")["change"]

    assert change(spoilt, changes) == pytest.approx(change(book, changes), abs=0.003)
    assert abs(change(spoilt, None) - change(book, None)) > 0.02


def test_past_and_future_trend_are_selected_apart(book, tmp_path):
    def projected(**trends):
        selections = [
            {"what": "severity_trend", "period": when, "value": value, **WHY} for when, value in trends.items()
        ]
        return book.reviewed(tmp_path, {"losses.selections": selections}).table

    level = projected(past=0.0, future=0.0)
    rising = projected(past=0.0, future=0.10)
    years = rising.row("trend")["future_years"]
    assert years == pytest.approx(1.25, abs=0.01)
    assert rising.row("indication")["loss_ratio"] / level.row("indication")["loss_ratio"] == pytest.approx(
        1.1**years, rel=1e-6
    )
    assert rising.row("indication")["trend"] == pytest.approx(level.row("indication")["trend"])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (factor("zone", fixed={"z00": 1.2}), "scale of zone lacks z01"),
        (factor("ncd", fixed={2: 1, 3: 0.85}), "scale of ncd lacks 0"),
        (
            {"models.interactions": [{"features": ["size", "channel"], **WHY}], "rates.renewal_rule": RENEWAL},
            "could undo rates.renewal_rule",
        ),
        ({"scenarios": {"(as reviewed)": {}}}, "choose another name"),
        (factor("size", order=SIZES[1:]), "order of size lacks tiny"),
        (factor("ncd", fixed={"low": 1.2}), "each key of its scale must be the number"),
        (factor("zone", bands=[1]), "takes? groups and not bands"),
        (factor("aeg", bands=[30]), "'aeg', which is not a feature"),
        (factor("nowhere", control=True), "nowhere"),
        (factor("age", bands=[30, 20]), "must rise"),
        (factor("age", bands=[30], peril="fire"), "the peril 'fire', which has no claims"),
        (factor("ncd", fixed=SCALE, smoothing=1), "fixed and smoothing for the same model"),
        (factor("zone", groups={"a": ["z00"], "b": ["Z00"]}), "listed twice"),
        (factor("channel", fixed={True: 1.1}), "put the level in quotes"),
        (factor("age"), "say what to do with age"),
        ({"losses.years": [{"year": FIRST_YEAR + n, "weight": 0, **WHY} for n in range(4)]}, "before the holdout"),
        ({"models.towards_current_tariff": "It is close", "policies.premium": None}, "needs policies.premium"),
    ],
)
def test_a_judgement_that_cannot_be_followed_is_refused(changes, words, tmp_path):
    with pytest.raises(SettingsError, match=words):
        fitted(simulate(1_500, 0), tmp_path, changes)
    with contextlib.suppress(SettingsError):  # raised at once if review.yaml alone shows the mistake
        assert re.search(words, " ".join(Project(tmp_path).check().problems))


def test_the_study_finds_a_missing_column_and_a_year_that_differs(tmp_path):
    book = simulate(40_000, 4, Truth(male=1.5, young_in_first_years=2))
    changes = {"features.numeric": ["ncd", "age"], "models.candidates": ["sex", "id"]} | factor("age", bands=AGE_CUTS)
    table = book.reviewed(tmp_path, changes, "study_models").table
    ratios = table("actual_over_expected").filter(target="frequency")
    is_clear = (pl.col("lower") > 1) | (pl.col("upper") < 1)
    assert ratios.filter(is_clear, kind="candidate", feature="sex").height == 2
    young = ratios.filter(kind="year", feature="age", band="under 25").sort("other_band")
    assert (young["lower"] > 1).to_list() == [True, True, False, False, False]
    sound = table("actual_over_expected").filter(pl.col("feature") != "age", kind="year")
    assert 0.04 < sound.filter(is_clear).height / sound.height < 0.13
    scale = table("factor_relativities").filter(target="frequency", feature="ncd")
    assert scale["relativity"].to_list() == pytest.approx(list(SCALE.values()), abs=0.05)


def test_a_severity_interaction_is_forced_though_severity_is_flat(book, plain, tmp_path):
    forced = {"models.interactions": [{"features": ["channel", "age"], "target": "severity", **WHY}]}
    without, judged = (draft.table.models("release").severity for draft in (plain, fitted(book, tmp_path, forced)))
    assert [len(model.additive.interactions) for each in (without, judged) for model in each.values()] == [0, 1]


@pytest.mark.parametrize("left_out", [{"weight": 0}, {"level": False}])
@pytest.mark.parametrize("years", [2, 3])
def test_every_fold_has_a_level_when_old_years_are_left_out(book, left_out, years, tmp_path):
    changes = {"losses.years": [{"year": FIRST_YEAR + each, **left_out, **WHY} for each in range(years)]}
    draft = fitted(book, tmp_path, changes)
    assert draft.table("cv_folds").height >= 3
    for valid in draft.table.folds().values():
        assert valid.count.sum() / valid.expected_count.sum() == pytest.approx(1, abs=0.25)


def test_the_list_has_only_the_selection_that_was_used_and_names_what_is_outside_the_book(tmp_path):
    selections = [
        {"what": "severity_trend", "value": 0.02},
        {"what": "severity_trend", "value": 0.09},
        {"what": "frequency_step", "value": 0.1, "date": date(2015, 1, 1)},
    ]
    days = {"Storm": date(FIRST_YEAR + 1, 2, 1), "Old storm": date(2015, 2, 1)}
    events = [{"name": name, "start": day, "end": day + timedelta(9)} for name, day in days.items()]
    changes = {"losses.selections": [each | WHY for each in selections], "losses.catastrophes": events}
    listed = simulate(6_000, 0).reviewed(tmp_path, changes, "list_judgements").table("judgements")
    assert listed.filter(~pl.col("applies"))["subject"].to_list() == ["Severity trend", "Frequency step", "Old storm"]
    assert listed.filter("applies", setting="losses.selections")["selected"].to_list() == ["+9.0%"]
