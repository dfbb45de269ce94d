"""A team's own assets and tools, beside the review's."""

import dagster as dg
import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

from pricing_dagster import build_definitions
from pricing_dagster.engine.order import STEP_OF
from pricing_dagster.orchestration.layout import nearest
from simulation.books import edit_settings


def run_with(definitions, own, assets, quarter=None):
    job = dg.define_asset_job("ours", assets)
    merged = dg.Definitions.merge(definitions, dg.Definitions(assets=[own], jobs=[job]))
    return merged.resolve_job_def("ours").execute_in_process(partition_key=quarter)


@dg.asset
def mine(indication: pl.DataFrame) -> pl.DataFrame:
    return indication


@pytest.mark.slow
def test_an_ordinary_asset_gets_the_quarters_table(project, review):
    earlier = project.run("2025Q2")
    definitions = build_definitions(project.folder)
    assert earlier.results["rate_change"] != review.results["rate_change"]
    assert_frame_equal(run_with(definitions, mine, ["mine"]).asset_value("mine"), review.table("indication"))
    together = run_with(definitions, mine, ["indication", "mine"], "2025Q2")
    assert_frame_equal(together.asset_value("mine"), earlier.table("indication"))

    @dg.asset(partitions_def=definitions.resolve_assets_def("indication").partitions_def)
    def quarterly(indication: pl.DataFrame, audit_record: pl.DataFrame) -> tuple:
        return indication["change"][0], audit_record.height

    found = run_with(definitions, quarterly, ["quarterly"], "2025Q2").asset_value("quarterly")
    assert found == (earlier.results["rate_change"], 2)
    with pytest.raises(Exception, match="no indication for 2025Q1"):
        run_with(definitions, quarterly, ["quarterly"], "2025Q1")

    commits = DeltaTable(project.folder / "store/tables/indication").history()
    named = {each["version"]: (each.get("pricing.quarter"), each.get("pricing.dagster_run_id")) for each in commits}
    for sealed in (review, earlier):
        assert named[sealed.assets["indication"].delta_version] == (sealed.quarter, sealed.record["dagster_run_id"])


def test_a_stale_table_is_not_handed_over(project):
    edit_settings(project.folder, {"rates.expenses.profit": 0.09})
    with pytest.raises(Exception, match="indication is stale for 2025Q4, as its settings have changed"):
        run_with(build_definitions(project.folder), mine, ["mine"])


def test_a_prefixed_projects_table_is_read_by_its_key(review):
    @dg.asset(ins={"action": dg.AssetIn(["motor", "rate_action"])})
    def change(action: pl.DataFrame) -> float:
        return action["change"][0]

    found = run_with(build_definitions(review.folder, prefix="motor"), change, ["change"]).asset_value("change")
    assert found == review.results["rate_action"]["change"]


def test_the_graph_has_fewer_edges_and_the_same_upstream():
    def upstream(asset, inputs_of):
        found, waiting = set(), [asset]
        while waiting:
            new = set(inputs_of(STEP_OF[waiting.pop()].inputs)) - found
            found |= new
            waiting += new
        return found

    assert all(upstream(asset, nearest) == upstream(asset, list) for asset in STEP_OF)
    drawn, declared = (sum(len(edges(step.inputs)) for step in STEP_OF.values()) for edges in (nearest, list))
    assert drawn < declared / 3
