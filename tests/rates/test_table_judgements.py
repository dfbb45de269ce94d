"""Selected relativities, frozen and bounded tables, base levels and fixed scales, in the tables to load."""

import numpy as np
import polars as pl
import pytest

from pricing_dagster.core.errors import SettingsError
from pricing_dagster.stages.features.tariff.exchange import export_files
from pricing_dagster.stages.features.tariff.tables import Tariff
from simulation.judged import AGE_CUTS, GROUPS, SCALE, Truth, simulate

WHY = {"reason": "It is so"}
BANDED = {"models.factors": [{"feature": "age", "bands": AGE_CUTS, **WHY}]}
c = pl.col


def tables(*judgements):
    return {"rates.tables": [judgement | WHY for judgement in judgements]}


def relativities(draft, table, column="relativity"):
    return dict(draft.table("proposed_tables").filter(table=table).select("band", column).rows())


def premiums(book, draft, column="relativity"):
    return Tariff.from_frame(draft.table("proposed_tables"), column).premium(book.latest, 6)


@pytest.fixture(scope="module")
def book():
    return simulate(20_000, 5, Truth(tariff_error=0.25, large_online=1.8))


@pytest.fixture(scope="module")
def plain(book, tmp_path_factory):
    return book.reviewed(tmp_path_factory.mktemp("plain"), BANDED)


@pytest.fixture(scope="module")
def judged(book, tmp_path_factory):
    changes = tables(
        {"feature": "zone", "base_level": "z01", "select": {"Z02": 2.5, "gone": 1.1}},
        {"feature": "age", "most": 1.2, "least": 0.9},
        {"feature": "size", "frozen": True},
        {"feature": "ncd", "bound": 0.001},
        {"feature": "colour", "select": {"red": 1.07}},
    )
    return book.reviewed(tmp_path_factory.mktemp("judged"), BANDED | changes, "list_judgements")


def test_each_judgement_is_in_the_tables_exactly(judged):
    zone = relativities(judged, "zone")
    assert (zone["z01"], zone["z02"]) == (1, 2.5)
    assert (min(relativities(judged, "age").values()), max(relativities(judged, "age").values())) == (0.9, 1.2)
    frozen = judged.table("proposed_tables").filter(c("table").str.contains("size"))
    assert (frozen["table"].n_unique(), frozen["relativity"].to_list()) == (2, frozen["current"].to_list())
    ncd = judged.table("proposed_tables").filter(table="ncd")
    assert (ncd["relativity"] / ncd["current"] - 1).abs().max() <= 0.001
    assert relativities(judged, "colour")["red"] == 1.07  # though it had no table


def test_the_base_rate_takes_up_the_difference_and_today_is_unchanged(book, plain, judged):
    assert premiums(book, judged).sum() == pytest.approx(premiums(book, plain).sum(), rel=2e-4)
    assert premiums(book, judged, "current") == pytest.approx(premiums(book, plain, "current"), rel=2e-4)
    assert judged.table("proposed_tables").filter(band="z02", table="zone")["forced_by"].item() == "rates.tables"
    is_z02 = (book.latest["zone"] == "z02").to_numpy()
    rise = premiums(book, judged)[is_z02].sum() / book.latest["premium"].to_numpy()[is_z02].sum() - 1
    assert judged.table("impact").filter(kind="segment", band="z02")["change"].item() == pytest.approx(rise)
    assert rise > 0.5


def test_the_list_has_each_beside_its_estimate_and_names_a_level_that_has_gone(judged):
    listed = judged.table("judgements").filter(setting="rates.tables")
    assert listed.filter(~c("applies"))["subject"].to_list() == ["zone: gone"]
    technical = relativities(judged, "zone", "technical")["z02"]
    assert listed.filter(subject="zone: z02").select("selected", c("estimate").str.head(5)).row(0) == (
        "2.5",
        f"{technical:.3f}",
    )


def test_a_true_selection_brings_premiums_closer_to_the_truth(book, plain, tmp_path):
    true = {zone: effect for group, effect in zip(GROUPS.values(), (1.3, 1, 0.75), strict=True) for zone in group}
    selected = book.reviewed(tmp_path, BANDED | tables({"feature": "zone", "select": true}))
    errors = [np.log(premiums(book, draft) / book.latest["cost"].to_numpy()).std() for draft in (plain, selected)]
    assert errors[1] < 0.8 * errors[0]


def test_without_premium_a_selection_keeps_the_technical_total(book, tmp_path):
    draft = book.reviewed(tmp_path, {"policies.premium": None} | tables({"feature": "zone", "select": {"z00": 3}}))
    assert relativities(draft, "zone")["z00"] == 3
    assert premiums(book, draft).sum() == pytest.approx(premiums(book, draft, "technical").sum(), rel=1e-5)


def test_a_fixed_scale_and_new_bands_go_into_a_supplied_tariff(book, plain, tmp_path):
    exported = export_files(plain.table("proposed_tables"), {"review_id": "last", "status": "approved"})
    (tmp_path / "tariff.json").write_bytes(exported["tariff.json"])
    scale = {0: 2.0, 1.5: 1.0, 4: 0.5}
    judgements = [
        {"feature": "ncd", "fixed": scale},
        {"feature": "age", "bands": [21, 25]},
        {"feature": "channel", "control": True},
    ]
    changes = {"rates.current_tariff": "tariff.json", "models.factors": [each | WHY for each in judgements]}
    draft = book.reviewed(tmp_path, changes)
    assert premiums(book, draft, "current") == pytest.approx(premiums(book, plain), rel=1e-9)
    proposed = Tariff.from_frame(draft.table("proposed_tables"), "relativity")
    risks = book.latest.head(1).drop("ncd", "channel").join(pl.DataFrame({"ncd": list(SCALE)}), how="cross")
    broker, online = (proposed.premium(risks.with_columns(channel=pl.lit(each)), 9) for each in ("broker", "online"))
    assert broker / broker[2] == pytest.approx([2, 2, 1, 1, 0.5], rel=1e-9)
    assert online == pytest.approx(broker, rel=1e-9)
    assert list(relativities(draft, "age"))[:3] == ["under 21", "21 to under 25", "25 to under 40"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (tables({"feature": "zone", "select": {"z00": 3}}) | {"rates.policy_bound": 0.1}, "cannot be met within"),
        (tables({"feature": "zone", "base_level": "gone", "select": {"z00": 3}}), "base level 'gone' is not a level"),
        (BANDED | tables({"feature": "age", "select": {20: 2, 22: 1.5}}), "both in the band 'under 25'"),
        (tables({"feature": "zone", "frozen": True, "bound": 0.1}), "is frozen"),
        (tables({"feature": "zoen", "frozen": True}), "not a feature"),
        (tables({"feature": "zone", "frozen": True}, {"feature": "zone", "bound": 0.1}), "twice"),
    ],
)
def test_a_judgement_that_cannot_be_followed_is_refused(changes, words, tmp_path):
    with pytest.raises(SettingsError, match=words):
        simulate(3_000, 0).reviewed(tmp_path, changes)


@pytest.mark.parametrize(
    "factor", [{"feature": "age", "bands": [21, 30, 50]}, {"feature": "zone", "groups": {"both": ["z00", "z02"]}}]
)
def test_bounds_hold_from_what_was_charged_in_bands_that_cut_across_todays(factor, tmp_path):
    book = simulate(20_000, 5)
    changes = {"models.factors": [factor | WHY], "rates.policy_bound": 0.1}
    draft = book.reviewed(tmp_path, changes, "list_judgements")
    change = premiums(book, draft) / book.latest["premium"].to_numpy() - 1
    assert np.quantile(np.abs(change), 0.99) < 0.14  # today's tariff follows a curve in km only to within its bands
    assert "keeps today's bands" in draft.table("judgements").filter(setting="models.factors")["selected"].item()


def test_bands_that_todays_prices_follow_are_the_tables_own(plain):
    assert list(relativities(plain, "age"))[:-1] == ["under 25", "25 to under 40", "40 to under 70", "70 and over"]


def test_a_selection_bends_no_other_level(book, tmp_path):
    def zones(**selected):
        changes = tables({"feature": "zone", "base_level": "z01", **selected}) | {"rates.level_bound": 0.9}
        return relativities(book.reviewed(tmp_path, changes), "zone")

    assert zones(select={"z02": 2.5}) == pytest.approx(zones() | {"z02": 2.5}, abs=0.005)
