import csv

import numpy as np
import polars as pl
import pytest

from pricing_dagster.core.errors import DataError
from pricing_dagster.stages.features.tariff.exchange import export_files, read_tariff
from pricing_dagster.stages.features.tariff.tables import MISSING, Factor, Tariff
from pricing_dagster.stages.rates.banding import Fineness, merge_neighbours
from pricing_dagster.stages.rates.marginal_totals import fit_relativities
from pricing_dagster.store.files import write_folder
from simulation.books import make_project, review_in_memory

c = pl.col


def look_up(folder, risks):
    """What a rating engine does with the CSV files, and nothing of ours."""
    tables = [
        list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())) for path in sorted(folder.glob("*.csv"))
    ]

    def matches(row, value, bands):
        if row["kind"] == "pair":
            return (row["band"], row["other_band"]) == (bands[row["feature"]], bands[row["other_feature"]])
        if value is None:
            return row["kind"] in ("base", "missing")
        if row["kind"] == "range":
            return float(row["lower"] or "-inf") <= value < float(row["upper"] or "inf")
        return row["kind"] == "unseen" or row["level"].removeprefix("'") == value

    for risk in risks:
        premium, bands = 1.0, {}
        for rows in tables:
            row = next(row for row in rows if matches(row, risk.get(row["feature"]), bands))
            premium, bands = premium * float(row["relativity"]), {row["feature"]: row["band"]} | bands
        yield round(premium, 2)


@pytest.fixture(scope="module")
def awkward(small_book, tmp_path_factory):
    """A book with a strong interaction, a large factor, and levels that a spreadsheet would run."""
    rng, size = np.random.default_rng(0), small_book.policies.height
    policies = small_book.policies.with_columns(
        c("region").replace({"Capital": "=1+1", "Coast": "Zürich", "East": "'quoted"}),
        postcode="Z" + pl.Series(rng.integers(0, 60, size)).cast(pl.String),
    )
    hot = policies.filter(((c("use") == "social") & (c("vehicle_value") > 20_000)) | c("postcode").str.ends_with("7"))
    extra = hot.select(
        "policy_id", loss_date="start_date", reported_date="start_date", peril=pl.lit("damage"), incurred=2_000.0
    )
    changes = {
        "models.trials": 0,
        "features.categorical": ["region", "use", "fuel", "postcode"],
        "rates": {"level_bound": 0.3},
    }
    folder = make_project(
        tmp_path_factory.mktemp("awkward"),
        small_book,
        changes,
        policies=policies,
        claims=pl.concat([small_book.claims, extra]),
    )
    frames = review_in_memory(folder, "choose_action").frames
    write_folder(
        folder / "export", export_files(frames["proposed_tables"], {"review_id": "last", "status": "approved"})
    )
    return folder, frames, Tariff.from_frame(frames["proposed_tables"], "relativity")


def test_a_separate_look_up_gets_our_premium_to_the_cent(awkward):
    folder, frames, tariff = awkward
    odd = (
        frames["features"]
        .head(3)
        .with_columns(region=pl.Series(["nowhere", None, "=1+1"]), driver_age=pl.Series([None, 5.0, 300]))
    )
    risks = pl.concat([frames["features"], odd])
    assert tariff.pairs
    assert 1 < next(factor for factor in tariff.factors if factor.feature == "postcode").ordinary < 20
    assert list(look_up(folder / "export", risks.iter_rows(named=True))) == tariff.premium(risks, 2).tolist()


@pytest.mark.parametrize("source", ["export", "export/tariff.json"])
def test_last_quarters_export_is_this_quarters_current_tariff(source, awkward):
    from simulation.books import edit_settings

    folder, before, proposed = awkward
    edit_settings(folder, {"rates.current_tariff": source})
    frames = review_in_memory(folder).frames
    current = Tariff.from_frame(frames["rating_tables"], "current")
    assert np.array_equal(current.premium(frames["features"], 2), proposed.premium(frames["features"], 2))
    assert (frames["table_fit"]["current_from"][0], frames["rate_action"]["status"][0]) == ("supplied", "met")
    assert frames["indication"]["premium"][0] == pytest.approx(
        before["indication"]["premium"][0] * (1 + before["rate_action"]["change"][0]), rel=1e-4
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("age,range,,,25,1\nage,range,,30,,1\nage,missing,,,,1", "must meet end to end"),
        ("use,level,a,,,1\nuse,missing,,,,1", "one missing and one unseen row"),
        ("use,level,a,,,0\nuse,missing,,,,1\nuse,unseen,,,,1", "every relativity above 0"),
    ],
)
def test_a_tariff_with_a_hole_is_refused(rows, message, tmp_path):
    (tmp_path / "t.csv").write_text(f"feature,kind,level,lower,upper,relativity\n,base,,,,300\n{rows}\n")
    with pytest.raises(DataError, match=message):
        read_tariff(tmp_path, "t.csv")


def test_a_jagged_tariff_is_recovered_from_its_premiums():
    rng = np.random.default_rng(0)
    first = rng.choice(12, 20_000, p=rng.dirichlet(np.full(12, 0.6)))
    cells = [first, (first + rng.integers(0, 3, 20_000)) % 12]
    factors = tuple(Factor(name, (*map(str, range(12)), MISSING), tuple(np.arange(1.0, 12))) for name in "ab")
    true = Tariff(factors, (), 300, tuple(rng.lognormal(0, 1.2, (2, 13))))
    premium = true.rate(cells, 20_000)
    assert fit_relativities(Tariff(factors), cells, premium, np.ones(20_000), {}, {}).rate(
        cells, 20_000
    ) == pytest.approx(premium, rel=0.01)


def test_the_tables_keep_the_skill_and_correct_the_wrong_tariff(drafted):
    fit, tables = drafted.frames["table_fit"].row(0, named=True), drafted.frames["proposed_tables"]
    assert min(fit["skill_kept"], fit["current_r2"]) > 0.9
    moves = tables.filter(table="region", kind="level").sort(c("relativity") / c("current"))
    assert moves["level"][-1] == "Capital"
    assert (moves["technical_lower"] < moves["technical"]).all()
    assert moves["claims"].sum() == drafted.frames["experience"]["claim_count"].sum()


def test_impact_adds_up_to_the_action(drafted):
    impact, action = drafted.frames["impact"], drafted.frames["rate_action"].row(0, named=True)
    spread, regions = impact.filter(kind="spread"), impact.filter(table="region")
    assert (spread["share"].sum(), regions["share"].sum()) == pytest.approx((1, 1))
    assert regions["change"].min() < action["change"] < regions["change"].max()
    assert impact.filter(kind="mover")["terms"].min() >= 30


def test_a_thin_band_is_kept_apart_only_if_its_risks_are_distinct():
    ages = np.arange(18, 80)
    share = np.where(ages < 21, 0.002, 1.0)
    share[3:] *= (1 - share[:3].sum()) / share[3:].sum()
    fineness = Fineness.of_a_factor(most=12, tolerance=1e-3, terms=100_000)

    def youngest_band(loading):
        price = np.where(ages < 21, loading, 0.0) + np.where(ages < 40, 0.3, 0.0)
        return ages[merge_neighbours(price[:, None], share, fineness) == 0].max()

    assert (youngest_band(0.25), youngest_band(0.01)) == (20, 39)
