"""An asset's page in the UI: its view, columns and versions."""

import base64
from collections.abc import Callable, Mapping
from typing import Any

import dagster as dg
import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.schema import Table
from pricing_dagster.core.words import markdown
from pricing_dagster.engine.order import STEP_OF, VIEWS
from pricing_dagster.engine.run import Run
from pricing_dagster.stages.features.schemas import FEATURES
from pricing_dagster.stages.features.views import source_columns
from pricing_dagster.stages.ingest.schemas import FILE_PREFIX, RAW_POLICIES
from pricing_dagster.stages.reports.exhibit import SOURCES
from pricing_dagster.stages.reports.steps import drawn
from pricing_dagster.stages.view import View
from pricing_dagster.store.store import AssetVersion

LEDGER_KEY = "ledger_key"
_MOST_ROWS = 100
_LARGE = 1_000  # from which a number has no decimals


def column_schema(table: Table, rows: Columns | None = None, others: Mapping[str, str] | None = None) -> dg.TableSchema:
    """`others` describes the columns that depend on the book."""
    dtypes = table.dtypes if rows is None else rows.schema
    described = {name: column.description for name, column in table.columns.items()} | dict(others or {})
    return dg.TableSchema([dg.TableColumn(name, str(dtype), described.get(name)) for name, dtype in dtypes.items()])


def _rounded(value: float) -> float:
    return float(round(value)) if abs(value) >= _LARGE else float(f"{value:.4g}")


def markdown_table(rows: pl.DataFrame) -> dg.MetadataValue[str]:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= _LARGE else f"{value:.4g}"
        return "" if value is None else markdown(str(value))

    lines = [map(cell, rows.columns), ["---"] * rows.width, *(map(cell, row) for row in rows.head(_MOST_ROWS).rows())]
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if rows.height > _MOST_ROWS:
        text += f"\n\nThese are {_MOST_ROWS} of {rows.height:,} rows."
    return dg.MetadataValue.md(text)


def versions_table(versions: Mapping[str, AssetVersion]) -> dg.MetadataValue[str]:
    rows = [
        {"asset": name, **version.reference, "mlflow_run_id": version.mlflow_run_id or ""}
        for name, version in versions.items()
    ]
    return markdown_table(pl.DataFrame(rows))


def lead(run: Run, headline: str | None) -> dict[str, str]:
    """A page shows the last materialisation, which after a backfill is not the newest quarter's, so it says which."""
    which = str(run.quarter)
    if run.newest_quarter > run.quarter:
        which += f", an earlier quarter. {run.newest_quarter} is under Partitions"
    return {"at a glance": f"{which}. {headline}" if headline else which}


def _figures(view: View, rows: Columns) -> dict[str, Any]:
    written = {name: write for write, names in view.formats.items() for name in names}

    def shown(name: str, value: object) -> object:
        if isinstance(value, float):
            return written.get(name, _rounded)(value)
        return value if isinstance(value, int) else str(value)

    figures = view.figures(rows) if view.figures else {}
    return {name: shown(name, value) for name, value in figures.items() if value is not None}


def describe(table: Table, version: AssetVersion, run: Run, key: Callable[[str], dg.AssetKey]) -> dict[str, Any]:
    view = VIEWS.get(table.name, View())
    step = STEP_OF[table.name]
    tables = run.tables(run.plan.versions([*step.inputs, *step.assets]))
    rows = run.open(version)
    page: dict[str, Any] = lead(run, view.headline(tables) if view.headline else None) | _figures(view, rows)
    shown = view.rows(tables) if view.rows else pl.DataFrame()
    if shown.height:
        page["table"] = markdown_table(shown)
    if view.chart:
        page |= _charts(view.chart, run)
    sources = source_columns(tables) if table is FEATURES else {}
    described = {feature: f"From {markdown(', '.join(columns))}." for feature, columns in sources.items()}
    page["dagster/column_schema"] = column_schema(table, rows, described)
    if sources:
        lineage = {
            feature: [dg.TableColumnDep(key(RAW_POLICIES.name), FILE_PREFIX + column) for column in columns]
            for feature, columns in sources.items()
        }
        page["dagster/column_lineage"] = dg.TableColumnLineage(lineage)
    page |= {"dagster/row_count": version.rows, **version.reference, LEDGER_KEY: version.key}
    if version.inputs:
        page["input_versions"] = dg.MetadataValue.json(version.inputs)
    if version.mlflow_run_id:
        page["mlflow_run_id"] = version.mlflow_run_id
    return page


def _charts(kind: str, run: Run) -> dict[str, Any]:
    exhibits = drawn(run.tables(run.plan.versions(SOURCES[kind])), kind, run.choices.settings.reports.currency)
    pictures = [
        f"**{markdown(each.title)}**\n\n![chart](data:image/svg+xml;base64,{base64.b64encode(each.svg.encode()).decode()})"
        for each in exhibits
        if each.svg
    ]
    return {"chart": dg.MetadataValue.md("\n\n".join(pictures))} if pictures else {}
