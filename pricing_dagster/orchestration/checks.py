"""Asset checks: each table's schema, and each gate's verdict."""

from collections.abc import Iterator
from typing import Any

import dagster as dg
import polars as pl

from pricing_dagster.core import words
from pricing_dagster.core.errors import DataError, StoreError
from pricing_dagster.core.schema import Table
from pricing_dagster.engine.run import Run
from pricing_dagster.orchestration.layout import SCHEMA_CHECK, Layout
from pricing_dagster.orchestration.metadata import markdown_table
from pricing_dagster.orchestration.session import Context
from pricing_dagster.stages.audit.formats import widened
from pricing_dagster.stages.governance.schemas import GATES
from pricing_dagster.stages.governance.verdicts import verdicts
from pricing_dagster.stages.governance.waivers import waived_gates
from pricing_dagster.store.store import DamageError

# Dagster has passed, warned and failed. A gate that could not look has not passed.
_LEAD = {"pass": "", "warn": "Warning. ", "fail": "Release is blocked. ", "insufficient_data": "Not tested. "}


def is_selected(layout: Layout, context: Context, asset: str, check: str) -> bool:
    return dg.AssetCheckKey(layout.key(asset), check) in context.selected_asset_check_keys


def schema_result(layout: Layout, context: Context, asset: str, problem: str | None) -> Iterator[dg.AssetCheckResult]:
    if is_selected(layout, context, asset, SCHEMA_CHECK):
        key = layout.key(asset)
        yield dg.AssetCheckResult(passed=not problem, asset_key=key, check_name=SCHEMA_CHECK, description=problem)


def checks_of(
    layout: Layout, context: Context, run: Run, table: Table, *, is_new: bool
) -> Iterator[dg.AssetCheckResult]:
    """The selected checks, on the stored table. One that `is_new` has only just passed its schema, to be written."""
    asset = layout.key(table.name)
    if not any(check.asset_key == asset for check in context.selected_asset_check_keys):
        return
    version = run.plan.current(table.name)
    if version is None:
        raise StoreError(f"There is no {table.name} for {run.quarter} to check. Materialise it first.")
    try:
        if not is_new:
            table.validate(run.open(version).frame())
    except (DamageError, DataError) as error:
        yield from schema_result(layout, context, table.name, str(error))
        return
    yield from schema_result(layout, context, table.name, None)
    if table is GATES:
        gates = widened(table.name, run.open(version).frame())
        stale = run.plan.stale([table.name]).get(table.name)
        for gate, verdict in verdicts(gates).items():
            # One that does not apply has no result, which the UI shows as skipped.
            if verdict in _LEAD and is_selected(layout, context, table.name, gate):
                yield _gate_result(asset, gate, verdict, gates.filter(gate=gate), str(run.quarter), stale)


def _gate_result(
    asset: dg.AssetKey, gate: str, verdict: str, rows: pl.DataFrame, quarter: str, stale: str | None
) -> dg.AssetCheckResult:
    worst = rows.filter(verdict=verdict)
    findings = worst.select(pl.concat_str("subject", "finding", separator=": ", ignore_nulls=True)).to_series()
    figure, limit = worst.select("figure", "threshold").row(0)
    details: dict[str, Any] = {
        "quarter": quarter,
        "verdict": words.spaced(verdict),
        "figure": words.figures(figure),
        "limit": words.figures(limit),
    }
    if rows.height > 1:
        details["each subject"] = markdown_table(rows.drop("gate", "advice"))
    waiver = waived_gates(rows).get(gate)
    lead = f"Failed, and waived: {words.markdown(waiver)}. " if waiver else _LEAD[verdict]
    if stale:
        lead = f"Stale, as {stale}. Materialise the gates again. Last time: "
    return dg.AssetCheckResult(
        passed=verdict == "pass" and not stale,
        severity=dg.AssetCheckSeverity.ERROR if verdict == "fail" and not waiver else dg.AssetCheckSeverity.WARN,
        asset_key=asset,
        check_name=gate,
        description=lead + words.markdown(" ".join(findings)),
        metadata=details,
    )
