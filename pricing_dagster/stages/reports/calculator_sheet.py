"""The workbook's calculator, which prices one risk from the sheet of rating tables."""

import math
from collections.abc import Mapping
from typing import Any

import polars as pl

from pricing_dagster.stages.features.tariff.tables import DECIMALS, Factor, Tariff, decimals_of
from pricing_dagster.stages.reports.sheets import RATIO, Formula, Input, Sheet

TABLES = "Rating tables"
# The rating tables' columns, from A, as the calculator's formulas expect them.
TABLE_COLUMNS = ("table", "kind", "level", "lower", "upper", "band", "other_band", "relativity")


def calculator_sheet(sheet: Sheet, tables: pl.DataFrame, first: int) -> None:
    """`first` is the base rate's row on the sheet of rating tables."""
    tariff = Tariff.from_frame(tables, "relativity")
    numbered = tables.with_row_index("row", first)
    what = "Pure premium" if tables["current"].null_count() else "Premium"
    sheet.title("Calculator", "Type a risk into the blue cells. Leave a cell empty for a missing value.")
    sheet.header(["Table", "The risk", "Row of its table", "Band", "Relativity"])
    decimals = decimals_of(tables)
    base = Formula(f"='{TABLES}'!H{first}", tariff.base)
    top = sheet.add(["Base rate", None, None, None, base], [""] * 4 + ["0." + "0" * max(DECIMALS, decimals + 2)])
    values = [tariff.base]
    bands = []
    for factor in tariff.factors:
        rows = numbered.filter(pl.col("kind") != "pair", feature=factor.feature)
        example = rows.filter(pl.col("kind").is_in(["range", "level"])).sort("exposure").row(-1, named=True)
        _add_factor(sheet, factor, example, since=rows["row"][0], until=rows["row"][-1])
        values.append(example["relativity"])
        bands.append(example["cell"])
    for name, pair, relativities in zip(
        tariff.names[len(bands) :], tariff.pairs, tariff.relativities[len(bands) :], strict=True
    ):
        since, until = numbered.filter(kind="pair", table=name)["row"].to_numpy()[[0, -1]]
        both = "*".join(
            f"EXACT({_span(column, since, until)},D{top + 1 + side})"
            for column, side in (("F", pair.first), ("G", pair.second))
        )
        values.append(float(relativities[pair.cell[bands[pair.first], bands[pair.second]]]))
        sheet.add(
            [name, None, None, None, Formula(f"=SUMPRODUCT({both}*{_span('H', since, until)})", values[-1])],
            [""] * 4 + [RATIO],
        )
    total = Formula(f"=ROUND(PRODUCT(E{top}:E{sheet.next_row - 1}),{decimals})", round(math.prod(values), decimals))
    form = f"{sheet.money}.{'0' * decimals}"
    sheet.add([f"{what} for a year", None, None, None, total], [""] * 4 + [form], bold=True, top=1)


def _add_factor(sheet: Sheet, factor: Factor, example: Mapping[str, Any], since: int, until: int) -> None:
    """A row that looks up one feature in rows `since` to `until` of the tables. It starts in the `example` band."""
    at = sheet.next_row
    place = Formula(_find(factor, at, since, until), example["row"] - since + 1)
    band = Formula(f"=INDEX({_span('F', since, until)},C{at})", example["band"])
    relativity = Formula(f"=INDEX({_span('H', since, until)},C{at})", example["relativity"])
    input_format = "" if factor.levels is None else "@"  # text, so that a level keeps its leading zeros
    sheet.add([factor.feature, Input(_value_in(example)), place, band, relativity], ["", input_format, "", "", RATIO])
    if factor.levels:
        choices = {"validate": "list", "source": f"={_span('C', since, until - 2)}", "error_type": "warning"}
        sheet.sheet.data_validation(at - 1, 1, at - 1, 1, choices)


def _value_in(band: Mapping[str, Any]) -> Any:
    """A value that falls in this row's band."""
    if band["level"]:
        return band["level"]
    if band["lower"] is not None:
        return band["lower"]
    return -1 if band["upper"] is None else band["upper"] - 1


def _span(column: str, since: int, until: int) -> str:
    return f"'{TABLES}'!${column}${since}:${column}${until}"


def _find(factor: Factor, at: int, since: int, until: int) -> str:
    """MATCH would take * and ? in a level for wildcards, so rows are found by comparison."""
    count = until - since + 1
    if factor.levels is None:
        above = f"+SUMPRODUCT(--({_span('D', since + 1, until - 1)}<=B{at}))" if factor.cuts else ""
        return f'=IF(B{at}="",{count},IF(ISNUMBER(B{at}),1{above},NA()))'
    levels = _span("C", since, until - 2)
    place = f"SUMPRODUCT(EXACT(LOWER({levels}),LOWER(TRIM(B{at})))*(ROW({levels})-{since - 1}))"
    return f'=IF(TRIM(B{at})="",{count - 1},IF({place}=0,{count},{place}))'
