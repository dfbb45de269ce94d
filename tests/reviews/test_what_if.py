"""What-ifs and scenarios, against sealed runs of the same settings."""

import json
import zipfile

import numpy as np
import polars as pl
import pytest

from pricing_dagster import Project
from pricing_dagster.core.errors import PricingError, SettingsError
from pricing_dagster.reviews.replay import difference
from pricing_dagster.stages.models.learner import Learner
from simulation.books import edit_settings, make_project
from tests.support import copy_of, pricing

WHY = {"reason": "It is <b>so</b>"}
SCALE = {"social": 1.0, "commuting": 1.1, "business": 1.45}
CHANGES = {
    "losses": {
        "years": [{"year": 2022, "weight": 0.5, **WHY}],
        "selections": [{"what": "severity_trend", "period": "future", "value": 0.08, **WHY}],
    },
    "models": {
        "factors": [{"feature": "use", "fixed": SCALE, **WHY}, {"feature": "gender", "control": True, **WHY}],
        "candidates": ["registered"],
    },
    "rates": {"tables": [{"feature": "region", "select": {"Capital": 1.5, "Atlantis": 2}, **WHY}]},
}
LOOK_UP = """
def add_scaled_age(policies):
    return policies.with_columns(scaled_age=pl.col("driver_age") * pl.read_csv({path!r}).item())

TRANSFORMS.append(add_scaled_age)
"""
SCENARIOS = {"=cautious": {"rates": {"level_bound": 0.02}}, "impossible": {"rates": {"policy_bound": 0.01}}}


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def opened(review, tmp_path_factory):
    return Project(copy_of(review.folder, tmp_path_factory.mktemp("opened") / "motor"))


@pytest.fixture(scope="module")
def sealed(review, tmp_path_factory):
    folder = copy_of(review.folder, tmp_path_factory.mktemp("sealed") / "motor")
    dotted = {f"{section}.{key}": value for section, keys in CHANGES.items() for key, value in keys.items()}
    edit_settings(folder, dotted | {"scenarios": SCENARIOS})
    return Project(folder).run()


def test_it_gives_what_a_sealed_run_gives_and_writes_nothing(opened, sealed, small_book):
    before = files_of(opened.folder)
    tried = opened.what_if(CHANGES)
    for name in ("indication", "proposed_tables", "rate_action", "impact", "frontier", "actual_over_expected"):
        assert difference(sealed.table(name), tried.table(name)) is None, name
    quotes = small_book.policies.head(200)
    assert difference(sealed.score(quotes), tried.score(quotes), ["interval_verdict"]) is None
    earlier = sealed.table("cv_folds").filter(pl.col("role") != "holdout")["fold"]
    folds = sealed.table("performance").filter(pl.col("basis").is_in([f"fold_{fold}" for fold in earlier]))
    assert difference(folds, tried.table("performance")) is None
    assert files_of(opened.folder) == before


def test_a_fixed_scale_reaches_score_and_the_exported_tables_exactly(sealed, small_book):
    quotes = small_book.policies.head(30).drop("use", "gender").join(pl.DataFrame({"use": list(SCALE)}), how="cross")
    scored = sealed.score(quotes)
    for column, tolerance in (("pure_premium", 1e-12), ("premium", 1e-4)):
        by_risk = scored[column].to_numpy().reshape(-1, len(SCALE))
        assert np.allclose(by_risk / by_risk[:, :1], list(SCALE.values()), rtol=tolerance)
    exported = json.loads((sealed.pack.parent / "rating_tables" / "tariff.json").read_text())["tables"]
    rows = next(table["rows"] for table in exported if table["name"] == "use")
    assert {row["level"]: row["relativity"] for row in rows if row["level"]} == SCALE


def test_it_redoes_only_what_a_change_touches(opened):
    opened.what_if({}).table("impact")
    assert opened.what_if({}).redone == []
    bounded = opened.what_if({"rates": {"tables": [{"feature": "region", "bound": 0.01, **WHY}]}})
    bounded.table("impact")
    assert bounded.redone == ["choose_action", "measure_impact"]
    loaded = opened.what_if({"losses": {"selections": [{"what": "excess_load", "value": 0.2, **WHY}]}})
    assert not {"choose_caps", "estimate_trend", "tune_frequency"} & set(loaded.redone)


@pytest.mark.slow
def test_it_sees_a_changed_file(project):
    before = project.what_if({}).table("indication")["change"][0]
    claims = pl.read_csv(project.folder / "claims.csv")
    claims.with_columns(pl.col("incurred") * 2).write_csv(project.folder / "claims.csv")
    assert project.what_if({}).table("indication")["change"][0] > before + 0.5


@pytest.mark.slow
def test_it_sees_a_changed_file_that_a_transform_reads(project):
    look_up = project.folder / "weights.csv"
    with (project.folder / "transforms.py").open("a", encoding="utf-8") as transforms:
        transforms.write(LOOK_UP.format(path=str(look_up)))
    changes = {"features": {"numeric": ["driver_age", "scaled_age"], "monotone": None}}
    means = []
    for scale in (1, 20):
        look_up.write_text(f"scale\n{scale}\n")
        means.append(project.what_if(changes).table("features")["scaled_age"].mean())
    assert means[1] == pytest.approx(20 * means[0])


def test_future_trend_and_the_cap_refit_only_what_they_change(opened, monkeypatch):
    def selecting(what, value, **more):
        return opened.what_if({"losses": {"selections": [{"what": what, "value": value, **more, **WHY}]}})

    before = selecting("frequency_trend", 0.01, period="future").table("indication")["change"][0]
    refitted = []
    fit = Learner.fit
    monkeypatch.setattr(Learner, "fit", lambda learner, *given: refitted.append(learner.target) or fit(learner, *given))
    assert selecting("frequency_trend", 0.05, period="future").table("indication")["change"][0] > before + 0.03
    assert refitted == []
    selecting("cap", 9_000)
    assert "severity" in refitted


def test_it_does_not_look_at_the_holdout(opened, small_book):
    assert set(opened.what_if({}).score(small_book.policies[:5])["interval_verdict"]) == {"untested"}
    assert set(opened.what_if({}).table("policy_predictions")["basis"]) == {"release"}
    with pytest.raises(PricingError, match="every look at the holdout"):
        opened.what_if({}).table("gates")
    assert "judged" not in opened.what_if({}).table("performance")["basis"]


def test_a_judgement_joins_the_reviews_own_or_takes_the_place_of_one(sealed):
    def settings_with(section, key, line):
        tried = Project(sealed.folder).what_if({section: {key: [line]}})
        return tried.table("judgements").filter(setting=f"{section}.{key}")["subject"].to_list()

    assert settings_with("losses", "years", {"year": 2023, "weight": 0.5, **WHY}) == ["2022", "2023"]
    assert settings_with("rates", "tables", {"feature": "region", "frozen": True, **WHY}) == ["region"]
    assert settings_with("rates", "tables", {"feature": "region", "reason": None}) == []


def test_a_mistake_in_the_changes_is_named(opened):
    with pytest.raises(SettingsError, match=r"what_if: rates\.level_bond is not a setting"):
        opened.what_if({"rates": {"level_bond": 0.1}})


def test_scenarios_are_what_ifs_of_the_review(sealed):
    own, cautious, impossible = sealed.table("scenarios").to_dicts()
    tried = Project(sealed.folder).what_if(SCENARIOS["=cautious"])
    assert (own["change"], cautious["volume"]) == (
        sealed.results["rate_action"]["change"],
        tried.table("rate_action")["volume"][0],
    )
    assert cautious["share_far_up"] != own["share_far_up"]
    assert (impossible["change"], "cannot be met" in impossible["note"]) == (None, True)
    compared = pricing("compare", sealed.folder, "--json")
    assert compared.json["scenarios"] == sealed.table("scenarios").to_dicts()
    assert "=cautious" in pricing("compare", sealed.folder, "--review", "latest").out


def test_the_record_the_pack_and_the_workbook_show_judgements_and_scenarios(sealed):
    page = sealed.pack.read_text()
    assert ("It is &lt;b&gt;so" in page, "<b>so" in page, "=cautious" in page) == (True, False, True)
    assert "region: Atlantis" in sealed.summary.points["Limitations"]
    assert sealed.record["judgements"] == sealed.table("judgements").to_dicts()
    with zipfile.ZipFile(sealed.pack.with_name("workbook.xlsx")) as workbook:
        sheets = workbook.read("xl/workbook.xml").decode()
    assert all(name in sheets for name in ("Judgements", "Scenarios"))
    assert "registered" in pl.read_csv(sealed.pack.with_name("actual_over_expected.csv"), infer_schema=False)["feature"]


def test_a_review_with_judgements_replays(sealed):
    assert Project(sealed.folder).reproduce(sealed.review_id, refit=True).detail == ""


def test_a_mistake_in_a_scenario_is_found_before_anything_is_read(project):
    edit_settings(project.folder, {"scenarios": {"bold": {"rates": {"level_bound": 3}}}})
    with pytest.raises(SettingsError, match=r"the scenario bold: rates\.level_bound"):
        project.check()


@pytest.mark.slow
def test_held_trees_are_the_reviews_own_and_undo_no_fixed_scale(small_book, tmp_path, monkeypatch):
    monkeypatch.setattr("pricing_dagster.stages.models.tuning.LEAST_Z_SCORE", -np.inf)
    project = Project(make_project(tmp_path, small_book, {"models.trials": 4}))
    sealed = project.run()
    assert "boosted" in sealed.table("frequency_model")["kind"]
    monkeypatch.delattr(Learner, "tune")
    quotes = small_book.policies.head(30).drop("use").join(pl.DataFrame({"use": list(SCALE)}), how="cross")

    def prices(models):
        return project.what_if({"models": models}, hold_trees=True).score(quotes)["pure_premium"].to_numpy()

    assert prices({"seed": 1}) == pytest.approx(sealed.score(quotes)["pure_premium"].to_numpy(), rel=1e-9)
    by_risk = prices({"factors": [{"feature": "use", "fixed": SCALE, **WHY}]}).reshape(-1, len(SCALE))
    assert np.allclose(by_risk / by_risk[:, :1], list(SCALE.values()), rtol=1e-12)
