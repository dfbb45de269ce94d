"""Checks run alone, on what is stored."""

import dagster as dg
import polars as pl
from deltalake import DeltaTable

from pricing_dagster import build_definitions
from pricing_dagster.core.schema import Table
from simulation.books import edit_settings


def check(project, *assets):
    job = dg.define_asset_job("checking", dg.AssetSelection.checks_for_assets(*assets))
    definitions = dg.Definitions.merge(build_definitions(project.folder), dg.Definitions(jobs=[job]))
    result = definitions.resolve_job_def("checking").execute_in_process()
    assert not result.get_asset_materialization_events()
    return {(each.asset_key.path[0], each.check_name): each for each in result.get_asset_check_evaluations()}


def test_a_schema_check_reads_the_stored_table_and_builds_nothing(project, monkeypatch):
    assets = ("frontier", "audit_record", "committee_pack")
    assert [each.passed for each in check(project, *assets).values()] == [True] * 3
    assert DeltaTable(project.folder / "store/tables/frontier").version() == 1

    (file,) = (project.folder / "store/tables/frontier").glob("*.parquet")
    pl.read_parquet(file).with_columns(pl.col("volume") * 2).write_parquet(file)
    damaged = check(project, "frontier")["frontier", "schema"]
    assert (damaged.passed, "does not match its recorded hash" in damaged.description) == (False, True)

    monkeypatch.setattr(Table, "_rules", lambda _: {"a later rule": pl.len() < 0})
    assert "a later rule" in check(project, "impact")["impact", "schema"].description


def test_failures_warnings_and_passes_are_told_apart_with_their_limits(project):
    edit_settings(project.folder, {"governance.performance.lorenz_gini.min_score": 0.9, "governance.drift_warn": 1e-9})
    verdicts = project.run().results["gates"]
    found = {gate: result for (_, gate), result in check(project, "gates").items()}
    outcome = {gate: "pass" if result.passed else result.severity.value for gate, result in found.items()}
    assert (outcome["lorenz_gini"], outcome["drift"], outcome["split_overlap"]) == ("ERROR", "WARN", "pass")
    assert found["lorenz_gini"].metadata["limit"].value == "0.900"
    assert {gate for gate in verdicts if outcome.get(gate) == "pass"} == {g for g in verdicts if verdicts[g] == "pass"}
    assert (verdicts["current_tariff"], "current_tariff" in found) == ("not_applicable", False)


def test_a_stale_verdict_is_not_a_pass(project):
    edit_settings(project.folder, {"governance.drift_warn": 1e-9})
    drift = check(project, "gates")["gates", "drift"]
    assert (drift.passed, drift.description.startswith("Stale, as its settings have changed")) == (False, True)
