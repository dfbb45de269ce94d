import json
import os
import signal
import time

import dagster as dg
import polars as pl
import pytest
from deltalake import DeltaTable

from pricing_dagster import build_definitions
from pricing_dagster.core import words
from pricing_dagster.engine.order import TABLES
from pricing_dagster.orchestration.instance import kept_connections, open_instance
from pricing_dagster.project.places import open_tracking
from pricing_dagster.stages.governance.gates import advice_by_gate
from pricing_dagster.stages.models import steps as models_steps
from pricing_dagster.store import tracker
from simulation.books import edit_settings
from tests.support import pricing

pytestmark = pytest.mark.slow
QUARTER = "2025Q4"


def materialise(project, *assets):
    job = build_definitions(project.folder).resolve_job_def("rate_review")
    with open_instance(project.folder) as instance:
        return job.execute_in_process(
            instance=instance,
            partition_key=QUARTER,
            asset_selection=list(map(dg.AssetKey, assets)) or None,
            raise_on_error=False,
        )


def failure(result):
    return next(event.event_specific_data.error.message for event in result.all_events if event.is_step_failure)


def shown_as_stale(project):
    specs = build_definitions(project.folder).resolve_all_asset_specs()
    return {spec.key.path[0] for spec in specs if "stale" in spec.kinds}


def test_a_run_shows_in_dagster_with_its_checks_and_metadata(review):
    with open_instance(review.folder) as instance:
        assert [run.status.value for run in instance.get_runs()] == ["SUCCESS"]
        shown = {
            key.path[0]: event.asset_materialization.metadata
            for key, event in instance.get_latest_materialization_events(instance.get_asset_keys()).items()
        }
        events = instance.all_logs(review.record["dagster_run_id"], of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    checks = [event.dagster_event.event_specific_data for event in events]
    assert (
        set(shown)
        == {*TABLES, "audit_record", "committee_pack"}
        == {check.asset_key.path[0] for check in checks if check.check_name == "schema"}
    )
    assert {
        check.check_name: (check.passed, check.severity.value) for check in checks if check.check_name != "schema"
    } == {
        gate: (verdict == "pass", "WARN")
        for gate, verdict in review.results["gates"].items()
        if verdict != "not_applicable"
    }
    assert all(check.passed for check in checks if check.check_name == "schema")
    assert set(advice_by_gate(None)) == set(review.results["gates"])
    assert shown["rate_action"]["change"].value == words.change(review.results["rate_action"]["change"])
    for name, version in review.assets.items():
        assert (shown[name]["dagster/row_count"].value, shown[name]["delta_version"].value) == (
            review.table(name).height,
            version.delta_version,
        )
        assert not version.inputs or shown[name]["input_versions"].value == version.inputs
    assert shown["frequency_model"]["mlflow_run_id"].value in review.record["mlflow_run_ids"]
    assert [
        dep.column_name for dep in shown["features"]["dagster/column_lineage"].value.deps_by_column["driver_age"]
    ] == ["file_birth_date", "file_start_date"]
    assert "data:image/svg+xml" in shown["coverage"]["chart"].value
    assert "Interval coverage" in shown["committee_pack"]["summary"].value
    assert review.table("raw_policies")["policy_id"][0] not in str(shown)
    ledger = pl.read_delta(review.folder / "store/tables/asset_versions")
    assert set(ledger["asset"]) == set(shown)


def test_mlflow_has_trials_parameters_metrics_versions_and_models(review):
    client = open_tracking(review.folder, "Demo motor").client()
    (run_id,) = review.record["mlflow_run_ids"]
    run = client.get_run(run_id)
    trials = client.search_runs([run.info.experiment_id], f"tags.mlflow.parentRunId = '{run_id}'")
    assert (run.info.status, run.data.tags["review_id"], run.data.tags["dagster_run_id"]) == (
        "FINISHED",
        review.review_id,
        review.record["dagster_run_id"],
    )
    assert len(trials) == review.table("frequency_tuning").height + review.table("severity_tuning").height > 0
    assert "depth" in trials[0].data.params
    assert {"conformal_score", "conformal_level", "calibration_size"} <= set(run.data.params)
    assert run.data.metrics["coverage_min_decile"] == review.results["coverage"]["min_decile"]
    assert run.data.tags["version.features"].endswith(review.assets["features"].content_hash)
    assert {file.path for file in client.list_artifacts(run_id)} == {
        "feature_spec",
        "frequency_model",
        "severity_model",
    }


def test_what_is_unchanged_is_reused(project, review):
    before = {name: DeltaTable(project.folder / "store/tables" / name).version() for name in TABLES}
    again = pricing("run", project.folder, "--json")
    assert (again.status, set(again.json["reused"]), again.json["holdout_looks"]) == (0, set(TABLES), 1)
    assert again.json["review_id"] != review.review_id == project.chain()[0].review_id
    assert {"review_id", "quarter", "pack", "totals", "holdout", "coverage", "gates", "rate_change", "seconds"} <= set(
        again.json
    )
    assert before == {name: DeltaTable(project.folder / "store/tables" / name).version() for name in TABLES}
    edit_settings(project.folder, {"intervals.level": 0.8})
    rebuilt = set(TABLES) - set(project.run().reused)
    assert rebuilt == {"conformal_calibration", "referral", "coverage", "gates", "fairness", "exhibits"}
    fresh = project.run(fresh=True)
    assert (fresh.reused, fresh.assets["frequency_model"].content_hash) == (
        [],
        review.assets["frequency_model"].content_hash,
    )
    runs = open_tracking(project.folder, "Demo motor").client().search_runs(["1"], "tags.quarter = '2025Q4'")
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    assert all(run.info.artifact_uri.startswith(project.folder.as_uri()) for run in runs)


def test_a_stale_set_is_not_sealed_and_the_ui_agrees(project):
    for file in project.folder.glob("*.*"):  # which were copied just now
        os.utime(file, (0, 0))
    assert not shown_as_stale(project)
    edit_settings(project.folder, {"intervals.level": 0.8})
    assert "conformal_calibration, referral (its settings have changed)" in failure(
        materialise(project, "audit_record")
    )
    later = {"coverage", "gates", "fairness", "exhibits", "audit_record", "committee_pack"}
    assert shown_as_stale(project) == {"conformal_calibration", "referral", *later}
    assert materialise(project, "conformal_calibration", "referral").success
    message = failure(materialise(project, "audit_record"))
    assert {name for name in TABLES if f" {name} (" in message or f" {name}," in message} == {
        "coverage",
        "gates",
        "fairness",
        "exhibits",
    }
    assert shown_as_stale(project) == later
    assert "coverage is stale" in failure(materialise(project, "gates"))
    assert len(project.chain()) == 1
    assert materialise(project, "coverage", "gates", "fairness", "exhibits", "audit_record", "committee_pack").success
    assert project.review("latest").results["coverage"]["level"] == 0.8
    assert not shown_as_stale(project)


def test_any_step_runs_alone_and_changes_nothing(project, review):
    for asset in (
        "raw_claims",
        "set_aside",
        "features",
        "severity_model",
        "frontier",
        "committee_pack",
        "audit_record",
    ):
        assert materialise(project, asset).success, asset
    assert not project.diff(review.review_id, "latest")["assets"]


def test_a_failed_schema_check_is_reported_and_nothing_is_written(project, monkeypatch):
    priced = models_steps.policy_predictions
    monkeypatch.setattr(
        models_steps, "policy_predictions", lambda *valid: priced(*valid).with_columns(severity=float("nan"))
    )
    result = materialise(project, "policy_predictions")
    assert [(check.check_name, check.passed) for check in result.get_asset_check_evaluations()] == [("schema", False)]
    assert DeltaTable(project.folder / "store/tables/policy_predictions").version() == 1


def test_bad_data_stops_the_run_with_one_message(project, small_book):
    small_book.claims.with_columns(pl.col("policy_id").str.replace("P00000", "Q")).write_csv(
        project.folder / "claims.csv"
    )
    ran = pricing("run", project.folder, "--json")
    assert (ran.status, ran.err.count("Error:"), len(project.chain())) == (1, 1, 1)
    assert "claims.csv" in json.loads(ran.out)["error"]
    assert "data_quality" in ran.err


def test_two_projects_merge_into_a_teams_own_deployment(review):
    own = dg.Definitions(assets=[dg.AssetSpec("features")], executor=dg.multiprocess_executor)
    merged = dg.Definitions.merge(
        own, *(build_definitions(review.folder, prefix=name, set_executor=False) for name in ("motor", "home"))
    )
    dg.Definitions.validate_loadable(merged)
    assert dg.AssetKey(["home", "features"]) in merged.resolve_asset_graph().get_all_asset_keys()


def test_a_step_cannot_read_what_it_does_not_declare(drafted):
    with pytest.raises(AttributeError, match="does not declare"):
        _ = drafted.context(models_steps.fit_frequency).settings.models.trials


def test_dagster_s_event_log_keeps_its_compiled_queries(tmp_path):
    with open_instance(tmp_path) as instance, kept_connections(instance):
        log = instance.event_log_storage
        with log.index_connection() as first:
            engine = first.engine
        with log.index_connection() as second:
            assert second.engine is engine


def test_a_selection_with_a_gap_keeps_its_order_and_stops_at_a_failure(project):
    assert materialise(project, "supplied_tariff", "raw_claims", "gates", "audit_record").success
    (project.folder / "claims.csv").write_text("another,file\n1,2\n")
    assert not materialise(project, "raw_policies", "raw_claims", "extract", "audit_record").success
    assert len(project.chain()) == 2


def test_an_own_gate_that_reads_a_file_is_judged_again(project):
    limit = project.folder / "limit.txt"
    (project.folder / "gates.py").write_text(
        "from pricing_dagster import Result, gate\n"
        "@gate(advice='Ask the board.')\n"
        f"def board(table): return Result(open({str(limit)!r}).read(), 'The board has spoken.')"
    )
    edit_settings(project.folder, {"governance.gates": "gates.py"})
    for verdict in ("pass", "fail"):
        limit.write_text(verdict)
        assert project.run().results["gates"]["board"] == verdict


def test_an_mlflow_that_does_not_answer_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(tracker, "PATIENCE_SECONDS", 0.2)
    warnings = []
    stuck = tracker.Tracker(open_tracking(tmp_path, "book"), "run", QUARTER, warnings.append)
    stuck._process.send_signal(signal.SIGSTOP)
    assert stuck.log(tracker.Logged, {}) is None
    stuck.close(failed=False)
    assert [line.partition("MLflow. ")[2] for line in warnings] == ["It did not answer in 0.2 s."]


def test_a_changed_source_is_marked_and_its_old_tables_are_not_sealed(project, small_book):
    small_book.claims.with_columns(pl.col("incurred") * 1.5).write_csv(project.folder / "claims.csv")
    os.utime(project.folder / "claims.csv", (time.time() + 5,) * 2)
    assert shown_as_stale(project) == {*TABLES, "audit_record", "committee_pack"}
    assert "raw_claims, extract, excluded_rows (what it reads has changed)" in failure(
        materialise(project, "audit_record")
    )
