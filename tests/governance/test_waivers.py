"""A standing waiver covers the departure that it names, up to its ceiling and its expiry, and is always shown."""

import json
from datetime import date, timedelta

import pytest

from pricing_dagster import PricingError
from pricing_dagster.project.folder import load_choices
from pricing_dagster.stages.governance.gates import run_own_gates
from pricing_dagster.stages.governance.settings import Waiver
from pricing_dagster.stages.governance.waivers import waived_gates, waiver_states, with_waivers
from pricing_dagster.store.approvals import check_waivers, default_review
from simulation.books import VALUATION, edit_settings
from tests.orchestration.test_checks import check
from tests.support import ordinary, pricing

pytestmark = pytest.mark.slow
LASTING = date(2999, 12, 31)
DAY = timedelta(1)


def judged(body, *waivers):
    """Whether a gate with this body is waived, and each waiver's state."""
    source = f"from pricing_dagster import Result, gate\n@gate(advice='Look.')\ndef mine(table):\n    return {body}\n"
    given = [Waiver(**{"gate": "mine", "expires": VALUATION, "reason": "Known"} | waiver) for waiver in waivers]
    gates = with_waivers(run_own_gates(source, lambda name: None, []), given, VALUATION)
    return "mine" in waived_gates(gates), [waiver["state"] for waiver in waiver_states(given, gates, VALUATION)]


@pytest.mark.parametrize(
    ("result", "waiver", "state"),
    [
        ("1.4, 1.05", {"ceiling": 1.4}, "used"),
        ("1.41, 1.05", {"ceiling": 1.4}, "exceeded"),
        ("0.9, 0.95", {"ceiling": 1.4}, "exceeded"),
        ("1.1, 1.05", {"ceiling": 0.7}, "exceeded"),
        ("0.8, 0.87", {"ceiling": 0.75}, "used"),
        ("0.7, 0.87", {"ceiling": 0.75}, "exceeded"),
        ("-0.01, 0", {"ceiling": -0.05}, "used"),
        ("-0.05, 0.02", {"ceiling": 0.08}, "exceeded"),
        ("0.05, 0.02", {"ceiling": -0.08}, "exceeded"),
        ("1.2, 1.05", {"ceiling": 1.4, "expires": VALUATION - DAY}, "expired"),
        ("1.2, 1.05", {"ceiling": 1.4, "gate": "calibration"}, "not needed"),
        ("1.2, 1.05", {}, "does not apply"),
        ("1.2", {"ceiling": 1.4}, "does not apply"),
        ("None", {}, "used"),
        ("None", {"ceiling": 1.4}, "does not apply"),
        ("1.2, 1.05, 'glass'", {"ceiling": 1.4, "subject": "glass"}, "used"),
        ("1.2, 1.05, 'glass'", {"ceiling": 1.4, "subject": "injury"}, "does not apply"),
        ("1.2, 1.05, 'glass'", {"ceiling": 1.4}, "does not apply"),
        ("1.2, 1.05", {"ceiling": 1.4, "subject": "glass"}, "does not apply"),
        ("1 / 0", {}, "does not apply"),
        ("float('nan'), 1.05", {}, "does not apply"),
    ],
)
def test_what_a_waiver_covers(result, waiver, state):
    assert judged(f"Result('fail', 'Out.', {result})", waiver) == (state == "used", [state])


def test_a_gate_is_waived_only_if_every_failure_is():
    both = "[Result('fail', 'High.', 1.2, 1.05), Result('fail', 'Low.', 0.8, 0.95)]"
    assert judged(both, {"ceiling": 1.4}) == (False, ["used"])
    assert judged(both, {"ceiling": 1.4}, {"ceiling": 0.7}) == (True, ["used", "used"])
    assert judged("Result('warn', 'High.', 1.2, 1.05)", {"ceiling": 1.4}) == (False, ["not needed"])


def test_a_renewed_waiver_takes_the_old_ones_place():
    waivers = ({"ceiling": 1.4}, {"ceiling": 1.3, "expires": LASTING})
    assert judged("Result('fail', 'High.', 1.2, 1.05)", *waivers) == (True, ["not needed", "used"])


def test_a_ceiling_on_calibration_is_actual_over_expected_and_one_move_hides_no_other(tmp_path):
    """Claims fell by half in 2022, which is known. They are then 60% higher in the holdout."""
    known = {"expires": LASTING, "reason": "Known"}
    waivers = [
        {"gate": "calibration", "ceiling": 1.4, **known},
        {"gate": "unexplained_experience", "subject": "frequency", "ceiling": -0.6, **known},
    ]
    steps = ((date(2022, 1, 1), -0.5), (date(2025, 1, 1), 0.6))
    gates = ordinary(tmp_path, changes={"governance.waivers": waivers}, frequency_steps=steps)["gates"]
    assert gates.filter(gate="calibration")["figure"][0] == pytest.approx(1.6, abs=0.15)
    states = waiver_states(load_choices(tmp_path).settings.governance.waivers, gates, VALUATION)
    assert ([waiver["state"] for waiver in states], waived_gates(gates)) == (["exceeded", "used"], {})


def test_an_unknown_gate_is_a_settings_error_before_anything_is_run(project):
    edit_settings(
        project.folder, {"governance.waivers": [{"gate": "calibraton", "expires": LASTING, "reason": "Hail"}]}
    )
    for command in ("check", "run"):
        ran = pricing(command, project.folder)
        assert (ran.status, "Did you mean 'calibration'?" in ran.out + ran.err) == (1, True)
    assert len(project.chain()) == 1


def waive_gini(project, expires, *others):
    waiver = {"gate": "lorenz_gini", "ceiling": 0.05, "expires": expires, "reason": "The floor <b>is</b> aspirational"}
    changes = {"governance.performance.lorenz_gini.min_score": 0.9, "governance.waivers": [waiver, *others]}
    edit_settings(project.folder, changes)


def score(project):
    folder = project.folder
    return pricing("score", folder, folder / "policies.parquet", "--out", folder / "out.parquet", "--json")


def test_a_covered_review_does_not_block_and_is_never_a_plain_pass(project, monkeypatch):
    told = []
    monkeypatch.setattr("pricing_dagster.orchestration.release.notify", lambda *call: told.append(call))
    idle = {"gate": "drift", "ceiling": 0.5, "expires": LASTING, "reason": "Brokers"}
    waive_gini(project, LASTING, idle, idle | {"gate": "maturity", "expires": date(2020, 1, 1)})
    ran = pricing("run", project.folder, "--json")
    assert (ran.status, ran.json["gates"]["lorenz_gini"], told) == (0, "fail", [])
    result = check(project, "gates")["gates", "lorenz_gini"]
    assert (result.passed, result.severity.value, "aspirational" in result.description) == (False, "WARN", True)

    review = project.review()
    files = ("pack.html", "summary.md", "model_card.md", "rating_tables/tariff.json")
    pack, summary, card, tariff = (review.pack.parent.joinpath(name).read_text(encoding="utf-8") for name in files)
    page_one = pack.partition("</section>")[0]
    listed = pricing("reviews", project.folder).out
    scored = score(project)
    for shown in (page_one, summary, card, tariff, listed, scored.out, scored.err):
        assert "aspirational (standing waiver, ceiling 0.05, expires 2999-12-31)" in shown
    for shown in (page_one, summary, card):
        assert "One gate failed, and it was waived." in shown
        assert "drift, not needed" in shown
        assert "maturity, expired" in shown
    assert "<b>is</b>" not in pack
    assert (json.loads(tariff)["status"], scored.json["failed_gates"]) == ("draft", ["lorenz_gini"])
    assert [waiver["state"] for waiver in scored.json["standing_waivers"]] == ["used", "not needed", "expired"]

    approved = pricing("approve", project.folder, "latest", "--by", "Chief actuary", "--json")
    assert (approved.status, list(approved.json["waivers"])) == (0, ["lorenz_gini"])


def test_after_its_expiry_a_waiver_still_replays_and_no_longer_releases(project):
    waive_gini(project, VALUATION)
    review = project.run()
    assert (review.failed_gates, review.blocking_gates) == (["lorenz_gini"], [])
    assert project.reproduce(review.review_id, refit=True).matches
    check_waivers(review.entry, {}, VALUATION)
    assert default_review(project.chain(), VALUATION)[0] == review.entry
    assert (score(project).status, "its waiver expired on 2025-12-31" in score(project).err) == (1, True)
    with pytest.raises(PricingError, match="Its standing waiver expired on 2025-12-31"):
        project.approve(review.review_id, "Chief actuary")
    project.approve(review.review_id, "Chief actuary", waivers={"lorenz_gini": "Agreed again"})
    assert score(project).json["waivers"] == {"lorenz_gini": "Agreed again"}


def test_a_review_with_another_failure_is_still_blocked(project):
    waive_gini(project, LASTING)
    edit_settings(project.folder, {"governance.robustness": 1e-6})
    assert pricing("run", project.folder).status == 3
    review = project.review("latest")
    assert (review.blocking_gates, review.summary.is_blocked) == (["robustness"], True)
    assert review.summary.release == "2 gates failed, 1 with no waiver, so it may not be released."
    assert json.loads((review.pack.parent / "rating_tables/tariff.json").read_text())["status"] == "failed"
    with pytest.raises(PricingError, match="robustness") as refused:
        project.approve(review.review_id, "Chief actuary")
    assert "lorenz_gini" not in str(refused.value)
