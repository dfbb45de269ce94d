"""What the UI shows of an asset: its columns, key figures, versions, lineage and charts. Never a policy's row."""

import base64
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import dagster as dg
import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.schema import Table
from pricing_dagster.core.words import markdown
from pricing_dagster.engine.workbench import Workbench
from pricing_dagster.stages.governance.verdicts import verdicts
from pricing_dagster.stages.ingest.schemas import FILE_PREFIX
from pricing_dagster.stages.intervals.summary import coverage_summary
from pricing_dagster.stages.reports.exhibit import SOURCES
from pricing_dagster.stages.reports.steps import drawn
from pricing_dagster.store.store import AssetVersion

LEDGER_KEY = "ledger_key"
_MOST_ROWS = 40
_CHARTS = {
    "periods": "experience",
    "cv_folds": "folds",
    "development": "development",
    "rate_level": "rate_level",
    "lift": "lift",
    "feature_importance": "importance",
    "coverage": "coverage",
    "frontier": "frontier",
    "impact": "impact",
}


Figures = Callable[[Columns], Mapping[str, Any]]


def _sums(*names: str) -> Figures:
    return lambda rows: {name: rows[name].sum() for name in names}


def _counts(column: str) -> Figures:
    return lambda rows: dict(rows[column].value_counts().sort(column).rows())


def _released(figures: Figures) -> Figures:
    return lambda rows: figures(rows.where("basis", "release"))


_FIGURES: dict[str, Figures] = {
    "raw_policies": _sums("exposure", "premium"),
    **dict.fromkeys(("raw_claims", "used_claims"), _sums("claim_count", "claim_amount")),
    "capped_claims": _released(_sums("claim_amount", "capped_amount")),
    "experience": _sums("exposure", "premium", "claim_count", "claim_amount"),
    "set_aside": _counts("reason"),
    "features": lambda rows: {"features": ", ".join(rows.columns[1:])},
    "adjusted_experience": _released(_sums("capped_cost", "ultimate_cost", "projected_cost")),
    **dict.fromkeys(
        ("frequency_tuning", "severity_tuning"),
        lambda rows: {"best_gain": rows["gain"].max(), "models_with_trees": rows["choice"].count()},
    ),
    **dict.fromkeys(("frequency_model", "severity_model"), _released(_counts("kind"))),
    "policy_predictions": _released(
        lambda rows: {f"mean_{name}": rows[name].mean() for name in ("frequency", "severity", "pure_premium")}
    ),
    "coverage": lambda rows: coverage_summary(rows.frame()),
    "gates": lambda rows: Counter(sorted(verdicts(rows.frame()).values())),
    **dict.fromkeys(
        ("extract", "referral", "demand", "indication", "table_fit", "rate_action", "performance"),
        lambda rows: rows.frame().row(0, named=True),
    ),
}
# Tables of totals, small enough to show whole.
_SHOWN = {
    "reconciliation",
    "cv_folds",
    "large_losses",
    "trend",
    "steps",
    "premium_checks",
    "indication",
    "sensitivity",
    "rate_limits",
    "frontier",
    "performance",
    "gates",
    "feature_importance",
    "interactions",
}


def column_schema(table: Table, frame: Columns | None = None) -> dg.TableSchema:
    dtypes = table.dtypes if frame is None else frame.schema
    described = {name: column.description for name, column in table.columns.items()}
    return dg.TableSchema([dg.TableColumn(name, str(dtype), described.get(name)) for name, dtype in dtypes.items()])


def markdown_table(rows: pl.DataFrame) -> dg.MetadataValue[str]:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return "" if value is None else markdown(str(value))

    lines = [map(cell, rows.columns), ["---"] * rows.width, *(map(cell, row) for row in rows.rows())]
    return dg.MetadataValue.md("\n".join(f"| {' | '.join(line)} |" for line in lines))


def versions_table(versions: Mapping[str, AssetVersion]) -> dg.MetadataValue[str]:
    rows = [
        {"asset": name, **version.reference, "mlflow_run_id": version.mlflow_run_id or ""}
        for name, version in versions.items()
    ]
    return markdown_table(pl.DataFrame(rows))


def describe(
    table: Table, version: AssetVersion, bench: Workbench, key: Callable[[str], dg.AssetKey]
) -> dict[str, Any]:
    name, frame = table.name, bench.open(version)
    metadata: dict[str, Any] = {
        "dagster/row_count": version.rows,
        **version.reference,
        LEDGER_KEY: version.key,
        "dagster/column_schema": column_schema(table, frame),
    }
    figures = _FIGURES[name](frame) if name in _FIGURES else {}
    metadata |= {
        label: value if isinstance(value, int | float | str) else str(value)
        for label, value in figures.items()
        if value is not None
    }
    if version.inputs:
        metadata["input_versions"] = dg.MetadataValue.json(version.inputs)
    if version.mlflow_run_id:
        metadata["mlflow_run_id"] = version.mlflow_run_id
    if name in _SHOWN and frame.height:
        metadata["table"] = markdown_table(frame.frame().select(pl.exclude(pl.List(pl.Int32))).head(_MOST_ROWS))
    if name == "features":
        pairs = (
            bench.open(bench.pinned["feature_lineage"])
            .frame()
            .explode("features")
            .select("features", "column")
            .drop_nulls()
            .rows()
        )
        sources = {
            feature: [
                dg.TableColumnDep(key("raw_policies"), FILE_PREFIX + column)
                for made, column in pairs
                if made == feature
            ]
            for feature in frame.columns[1:]
        }
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(sources)
    return metadata | (_charts(_CHARTS[name], bench) if name in _CHARTS else {})


def _charts(kind: str, bench: Workbench) -> dict[str, Any]:
    tables = bench.tables({name: version for name in SOURCES[kind] if (version := bench.current(name))})
    pictures = [
        f"**{markdown(exhibit.title)}**\n\n![chart](data:image/svg+xml;base64,{base64.b64encode(exhibit.svg.encode()).decode()})"
        for exhibit in drawn(tables, kind, bench.choices.settings.reports.currency)
        if exhibit.svg
    ]
    return {"chart": dg.MetadataValue.md("\n\n".join(pictures))} if pictures else {}
