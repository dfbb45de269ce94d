"""Each gate passes a sound review, and notices the fault that it is for."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from pricing_dagster.core.columns import Columns
from pricing_dagster.stages.governance import behaviour
from pricing_dagster.stages.governance.gates import advice_by_gate, run_gates
from pricing_dagster.stages.governance.settings import METRICS, SCORES, Governance
from pricing_dagster.stages.governance.steps import evidence_of, judge_gates
from pricing_dagster.stages.governance.verdicts import verdicts
from pricing_dagster.stages.models.validation import Validation
from simulation.books import make_project, review_in_memory
from simulation.faults import GATE_OF, faults_in_the_data, faults_in_the_review, is_flagged

c = pl.col


@pytest.fixture
def evidence(drafted):
    return evidence_of(drafted.context(judge_gates))


def failed(evidence):
    gates = run_gates(evidence)
    assert not gates["finding"].str.contains("could not be computed").any()
    return {gate for gate, verdict in verdicts(gates).items() if verdict == "fail"}


def with_table(evidence, name, frame):
    return replace(evidence, table=lambda asked: frame if asked == name else evidence.table(asked))


def with_effect(valid, feature, effect):
    """The same validation, with something added to one feature's effect on every peril's frequency."""
    index = valid.models.spec.names.index(feature)

    def changed(model):
        tables = list(model.additive.effects)
        tables[index] = tables[index] + effect(np.arange(len(tables[index])))
        return replace(model, additive=replace(model.additive, effects=tuple(tables)))

    models = replace(valid.models, frequency={peril: changed(model) for peril, model in valid.models.frequency.items()})
    return Validation(valid.book, valid.perils, models, valid.all_codes, valid.blocks)


def test_a_sound_review_fails_no_gate_and_each_says_what_to_do(drafted):
    gates = drafted.frames["gates"]
    assert gates["gate"].unique(maintain_order=True).to_list() == list(advice_by_gate(None))
    assert "fail" not in gates["verdict"]
    assert verdicts(gates)["challenger_approved"] == "not_applicable"


@pytest.mark.slow
def test_each_planted_fault_is_flagged(drafted, large_book, tmp_path):
    planted = dict([*faults_in_the_review(drafted), *faults_in_the_data(tmp_path, large_book, 0)])
    assert {fault for fault, gates in planted.items() if is_flagged(fault, gates)} == set(GATE_OF)
    assert not any(is_flagged(fault, drafted.frames["gates"]) for fault in GATE_OF)


def test_each_metric_is_held_to_its_own_kind_of_bound(evidence):
    measured = evidence.table("performance").row(0, named=True)

    def bounds(slack):
        return {
            m: {"min_score": measured[m] - slack} if m in SCORES else {"max_error": measured[m] * (1 + slack)}
            for m in METRICS
        }

    assert failed(replace(evidence, settings=Governance(performance=bounds(-0.6)))) == set(METRICS)
    assert not failed(replace(evidence, settings=Governance(performance=bounds(0.1))))


def test_a_model_that_ranks_badly_loses_to_its_rivals(evidence):
    worse = with_effect(evidence.holdout, "vehicle_value", lambda code: -code / 90)
    found = failed(replace(evidence, holdout=worse, folds=evidence.folds | {"fold_3": worse}))
    assert {"challenger_glm", "challenger_tariff", "calibration_by_band", "stability"} <= found


def test_a_jagged_or_reversed_released_model_is_caught(evidence):
    assert "robustness" in failed(
        replace(evidence, release=with_effect(evidence.release, "vehicle_value", lambda code: 0.5 * (code % 2)))
    )
    assert "monotonicity" in failed(
        replace(evidence, release=with_effect(evidence.release, "annual_km", lambda code: -0.2 * (code == 40)))
    )


def test_a_reversed_table_is_caught(evidence):
    tables = evidence.table("proposed_tables")
    dip = pl.when((c("table") == "annual_km") & (c("cell") == 3)).then(0.1).otherwise("relativity").alias("relativity")
    assert failed(with_table(evidence, "proposed_tables", tables.with_columns(dip))) == {"monotonicity"}


def test_train_serve_skew_is_caught(evidence):
    skewed = replace(
        evidence.scorer, transforms=[*evidence.scorer.transforms, lambda rows: rows.with_columns(c("driver_age") + 1)]
    )
    assert failed(replace(evidence, scorer=skewed)) == {"train_serve_skew"}


def test_overlap_and_a_holdout_that_is_not_later_are_caught(evidence):
    folds = evidence.book.cv_folds.with_columns(
        train_blocks=pl.concat_list("train_blocks", "valid_blocks"), train_end="valid_end"
    )
    holdout = replace(evidence.holdout, book=replace(evidence.book, cv_folds=folds))
    assert failed(replace(evidence, holdout=holdout)) == {"split_overlap", "out_of_time"}


def test_a_mispriced_group_is_caught_and_a_small_one_is_not_scored(evidence):
    claimed = np.zeros(evidence.table("raw_policies").height, dtype=bool)
    claimed[evidence.holdout.column("policy_row")] = evidence.holdout.count > 0

    def grouped(group):
        return replace(
            evidence, raw_policies=Columns.of(evidence.table("raw_policies").with_columns(file_gender=group))
        )

    assert {"calibration_parity", "error_parity"} <= failed(
        grouped(
            np.where(claimed & (np.arange(len(claimed)) % 2 == 0), "F", evidence.table("raw_policies")["file_gender"])
        )
    )
    assert not failed(
        grouped(np.where(claimed & (np.cumsum(claimed) < 30), "X", evidence.table("raw_policies")["file_gender"]))
    )


def test_the_fairness_gates_go_one_protected_column_at_a_time(evidence):
    columns = ["use", "gender"]
    gates = run_gates(replace(evidence, protected=columns)).filter(c("subject").is_in(columns), c("gate") != "drift")
    assert gates["subject"].to_list() == ["use"] * 5 + ["gender"] * 5
    assert gates["gate"][:5].equals(gates["gate"][5:])


def test_a_mean_gap_alone_only_warns(evidence):
    capital = evidence.table("raw_policies").with_columns(file_gender=c("file_region") == "Capital")
    assert verdicts(run_gates(replace(evidence, raw_policies=Columns.of(capital))))["group_mean_gap"] == "warn"


def test_a_gate_that_crashes_has_failed(evidence, monkeypatch):
    monkeypatch.setattr(behaviour, "NUDGE", None)
    assert verdicts(run_gates(evidence))["robustness"] == "fail"


def test_late_claims_taken_as_final_and_a_sudden_fall_never_become_a_rate_cut(large_book, tmp_path):
    slow = large_book.claims.filter(
        c("loss_date") + pl.duration(days=pl.int_range(pl.len()) % 200) <= large_book.valuation_date
    )
    halved = large_book.claims.filter((c("loss_date").dt.year() < 2024) | (pl.int_range(pl.len()) % 2 == 0))
    for claims, gate in ((slow, "maturity"), (halved, "unexplained_experience")):
        folder = make_project(
            tmp_path, large_book, {"claims.report_date": None, "claims.peril": None, "models.trials": 0}, claims=claims
        )
        assert verdicts(review_in_memory(folder).frames["gates"])[gate] == "fail"


def test_without_its_inputs_a_gate_is_not_applicable(small_book, tmp_path):
    found = verdicts(
        review_in_memory(
            make_project(
                tmp_path, small_book, {"policies.premium": None, "features.monotone": None, "models.trials": 0}
            )
        ).frames["gates"]
    )
    assert {found[gate] for gate in ("loss_ratio_parity", "challenger_tariff", "monotonicity", "rmse")} == {
        "not_applicable"
    }
