"""The workbook: the summary, a live indication, a calculator, the rating tables and the exhibits."""

import io

import polars as pl
import xlsxwriter

from pricing_dagster.audit.sealed import Sealed
from pricing_dagster.ingest.windows import by_year
from pricing_dagster.reports.live_sheets import TABLE_COLUMNS, TABLES, calculator_sheet, indication_sheet
from pricing_dagster.reports.sheets import Sheet
from pricing_dagster.reports.summary import Summary

_EXHIBITS = (
    "reconciliation",
    "trend",
    "steps",
    "rate_level",
    "large_losses",
    "performance",
    "feature_curves",
    "coverage",
    "rate_limits",
    "frontier",
    "impact",
    "gates",
    "fairness",
)


def workbook(review: Sealed, summary: Summary) -> bytes:
    saved, currency = io.BytesIO(), review.record["settings"]["reports"]["currency"]
    with xlsxwriter.Workbook(saved, {"in_memory": True}) as book:

        def exhibit(name: str, source: str, rows: pl.DataFrame) -> int:
            sheet = Sheet(book, name, currency)
            sheet.title(name, f"Source: {source}, review {review.review_id}.")
            return sheet.frame(rows)

        _summary_sheet(Sheet(book, "Summary", currency, [20, 110]), review, summary)
        indication_sheet(Sheet(book, "Indication", currency, [30, *[15] * 8]), review)
        calculator, tables = Sheet(book, "Calculator", currency, [36, 20, 10, 26, 14]), review.table("proposed_tables")
        calculator_sheet(
            calculator,
            tables,
            exhibit(
                TABLES,
                "proposed_tables",
                tables.select(*TABLE_COLUMNS, pl.exclude(*TABLE_COLUMNS, "cell", "feature", "other_feature")),
            ),
        )
        exhibit("Experience", "periods", by_year(review.table("periods")))
        for name in _EXHIBITS:
            rows = review.table(name)
            rows = rows.filter(basis="release").drop("basis") if name in ("trend", "steps", "large_losses") else rows
            rows = rows.filter(pl.col("terms") >= 30) if name == "fairness" else rows
            if rows.height:
                exhibit(
                    name.replace("_", " ").capitalize(),
                    name,
                    rows.rename({"lower": "interval_from", "upper": "interval_to"}, strict=False),
                )
        exhibit(
            "Lineage",
            "audit_record",
            pl.DataFrame([{"table": v.asset, "rows": v.rows, **v.reference} for v in review.assets.values()]),
        )
    return saved.getvalue()


def _summary_sheet(sheet: Sheet, review: Sealed, summary: Summary) -> None:
    sheet.title(summary.title, f"Review {review.review_id}")
    lines = [
        ("Decision", f"{summary.decision} {summary.release} {summary.approval}"),
        *(("", line) for line in summary.caveats),
        *summary.points.items(),
    ]
    for name, text in lines:
        row = sheet.add([name, text], text_wrap=True)
        sheet.sheet.set_row(row - 1, 15 * (len(text) // 110 + 1) + 6)
