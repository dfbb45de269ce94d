"""The workbook: the summary, a live indication, a calculator, the rating tables and the exhibits."""

import io

import polars as pl
import xlsxwriter

from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.ingest.windows import by_year
from pricing_dagster.stages.rates.impact import LEAST_TERMS
from pricing_dagster.stages.reports.calculator_sheet import TABLE_COLUMNS, TABLES, calculator_sheet
from pricing_dagster.stages.reports.indication_sheet import indication_sheet
from pricing_dagster.stages.reports.sheets import MOST_ROWS, Sheet
from pricing_dagster.stages.reports.summary import Summary

_TEXT_WIDTH = 110  # characters
_LINE_HEIGHT = 15  # points
_ROW_PADDING = 6
_EXHIBITS = (
    "judgements",
    "scenarios",
    "bridge",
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
    """The content of workbook.xlsx."""
    saved = io.BytesIO()
    currency = review.record["settings"]["reports"]["currency"]
    with xlsxwriter.Workbook(saved, {"in_memory": True}) as book:

        def exhibit(name: str, source: str, rows: pl.DataFrame) -> int:
            """A long table goes on over further sheets. Returns the number of its first row."""
            parts = list(rows.iter_slices(MOST_ROWS)) or [rows]
            for number, part in enumerate(parts, 1):
                sheet = Sheet(book, name if number == 1 else f"{name} {number}", currency)
                which = f" Part {number} of {len(parts)}." if len(parts) > 1 else ""
                sheet.title(name, f"Source: {source}, review {review.review_id}.{which}")
                first = sheet.frame(part)
            return first

        _summary_sheet(Sheet(book, "Summary", currency, [20, _TEXT_WIDTH]), review, summary)
        indication_sheet(Sheet(book, "Indication", currency, [30, *[15] * 8]), review)
        calculator = Sheet(book, "Calculator", currency, [36, 20, 10, 26, 14])
        tables = review.table("proposed_tables")
        shown = tables.select(*TABLE_COLUMNS, pl.exclude(*TABLE_COLUMNS, "cell", "feature", "other_feature"))
        first = exhibit(TABLES, "proposed_tables", shown)
        if tables.height <= MOST_ROWS:
            calculator_sheet(calculator, tables, first)
        else:
            calculator.title("Calculator", "The rating tables are too long for one sheet. Use `pricing score`.")
        exhibit("Experience", "periods", by_year(review.table("periods")))
        for name in _EXHIBITS:
            rows = _rows_shown(review, name)
            if rows.height:
                exhibit(name.replace("_", " ").capitalize(), name, rows)
        lineage = [{"table": each.asset, "rows": each.rows, **each.reference} for each in review.assets.values()]
        exhibit("Lineage", "audit_record", pl.DataFrame(lineage))
    return saved.getvalue()


def _rows_shown(review: Sealed, name: str) -> pl.DataFrame:
    rows = review.table(name)
    if name in ("trend", "steps", "large_losses"):
        rows = rows.filter(basis="release").drop("basis")
    if name == "fairness":
        rows = rows.filter(pl.col("terms") >= LEAST_TERMS)
    return rows.rename({"lower": "interval_from", "upper": "interval_to"}, strict=False)


def _summary_sheet(sheet: Sheet, review: Sealed, summary: Summary) -> None:
    sheet.title(summary.title, f"Review {review.review_id}")
    lines = [
        ("Decision", f"{summary.decision} {summary.release} {summary.approval}"),
        *(("", line) for line in summary.caveats),
        *summary.points.items(),
    ]
    for name, text in lines:
        row = sheet.add([name, text], text_wrap=True)
        line_count = len(text) // _TEXT_WIDTH + 1
        sheet.sheet.set_row(row - 1, _LINE_HEIGHT * line_count + _ROW_PADDING)
