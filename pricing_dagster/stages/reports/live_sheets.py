"""The workbook's two sheets of formulas: the indication, and a calculator for one risk."""

import math
from typing import Any

import polars as pl

from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.rates.settings import ASSUMED
from pricing_dagster.stages.rates.tariff import DECIMALS, Factor, Tariff, decimals_of
from pricing_dagster.stages.reports.sheets import CHANGE, COUNT, PERCENT, RATIO, Formula, Input, Sheet

TABLES = "Rating tables"
# The rating tables' columns, from A, as the calculator's formulas expect them.
TABLE_COLUMNS = ("table", "kind", "level", "lower", "upper", "band", "other_band", "relativity")


def indication_sheet(sheet: Sheet, review: Sealed) -> None:
    whole, *perils = review.table("indication").to_dicts()
    if whole["change"] is None:
        sheet.title("Indication", "The book has no premium, so there is no indicated change.")
        return
    rates = review.record["settings"]["rates"]
    sheet.title(
        "Indication",
        "Change any blue cell and the result follows. A new trend moves the level only; run the review to refit "
        "the models.",
    )
    names = {
        "claims_handling": "Claims handling, of claims",
        "fixed": "Fixed expenses",
        "reinsurance": "Reinsurance",
        "variable": "Variable expenses",
        "profit": "Profit",
    }
    if rates["expenses"]:
        given = {label: rates["expenses"][key] for key, label in names.items()}
        needed = "=(B7*(1+B13)+B14+B15)/(1-B16-B17)-1"
    else:
        target = ASSUMED["target_loss_ratio"] if whole["assumed"] else whole["target_loss_ratio"]
        given, needed = {"Target loss ratio" + " (assumed)" * whole["assumed"]: target}, "=B7/B13-1"
    first = 15 + len(given)
    for label, cell, form in (
        ("Indicated change", Formula("=B11*B8+(1-B11)*B12", whole["change"]), CHANGE),
        ("Projected cost", Formula(f"=SUM(I{first}:I{first + len(perils) - 1})", whole["projected_cost"]), sheet.money),
        ("Premium at current rates", Input(whole["premium"]), sheet.money),
        ("Loss ratio", Formula("=B5/B6", whole["loss_ratio"]), PERCENT),
        ("Change before credibility", Formula(needed, whole["uncredited_change"]), CHANGE),
        ("Claims", whole["claims"], COUNT),
        ("Claims for full credibility", Input(rates["credibility_standard"]), COUNT),
        ("Credibility", Formula("=MIN(1,SQRT(B9/B10))", whole["credibility"]), PERCENT),
        ("Complement", Input(rates["complement"]), CHANGE),
        *((label, Input(value), PERCENT) for label, value in given.items()),
    ):
        sheet.add([label, cell], ["", form], bold=label == "Indicated change")
    sheet.add()
    _losses(sheet, review, perils, first)


def _losses(sheet: Sheet, review: Sealed, perils: list[dict[str, Any]], first: int) -> None:
    adjusted = review.table("adjusted_experience").filter(basis="release")
    sheet.header(
        [
            "Peril",
            "Frequency trend",
            "Severity trend",
            "Large-loss load",
            "Catastrophe load",
            "Set-aside load",
            "All years, projected",
            "To today's book",
            "Projected cost",
        ]
    )
    start = first + len(perils) + 2
    for row, peril in enumerate(perils, first):
        own = adjusted.filter(peril=peril["peril"])
        loads = review.table("large_losses").filter(basis="release", peril=peril["peril"]).row(0, named=True)
        trends = review.table("trend").filter(basis="release", peril=peril["peril"]).sort("target")["selected"]
        total = float(own["projected_cost"].sum())
        loaded = total * (1 + loads["excess_load"] + loads["catastrophe_load"]) * (1 + loads["set_aside_cost_load"])
        cells = [
            peril["peril"],
            *map(Input, (*trends, loads["excess_load"], loads["catastrophe_load"], loads["set_aside_cost_load"])),
        ]
        cells += [
            Formula(f"=SUM(G{start}:G{start + own.height - 1})", total),
            peril["projected_cost"] / loaded if loaded else 0,
        ]
        sheet.add(
            [*cells, Formula(f"=G{row}*(1+D{row}+E{row})*(1+F{row})*H{row}", peril["projected_cost"])],
            ["", CHANGE, CHANGE, *[PERCENT] * 3, sheet.money, RATIO, sheet.money],
        )
        start += own.height
    sheet.add()
    sheet.header(
        [
            "Peril",
            "Year (in parts)",
            "Capped cost reported",
            "Not yet known",
            "Years of trend",
            "Steps and seasons",
            "Projected",
        ]
    )
    for row, peril in enumerate(perils, first):
        trends = review.table("trend").filter(basis="release", peril=peril["peril"])["selected"]
        for block in adjusted.filter(peril=peril["peril"]).to_dicts():
            at = sheet.next_row
            trended = block["ultimate_cost"] * (1 + trends).product() ** block["years"]
            projected = Formula(f"=(C{at}+D{at})*((1+$B${row})*(1+$C${row}))^E{at}*F{at}", block["projected_cost"])
            cells = [
                peril["peril"],
                block["label"],
                block["capped_cost"],
                Input(block["ultimate_cost"] - block["capped_cost"]),
                block["years"],
                block["projected_cost"] / trended if trended else 1.0,
                projected,
            ]
            sheet.add(cells, ["", "", sheet.money, sheet.money, "0.00", RATIO, sheet.money])


def calculator_sheet(sheet: Sheet, tables: pl.DataFrame, first: int) -> None:
    """`first` is the base rate's row on the sheet of rating tables."""
    tariff, numbered = Tariff.from_frame(tables, "relativity"), tables.with_row_index("row", first)
    what = "Pure premium" if tables["current"].null_count() else "Premium"
    sheet.title("Calculator", "Type a risk into the blue cells. Leave a cell empty for a missing value.")
    sheet.header(["Table", "The risk", "Row of its table", "Band", "Relativity"])
    decimals = decimals_of(tables)
    base = Formula(f"='{TABLES}'!H{first}", tariff.base)
    top = sheet.add(["Base rate", None, None, None, base], [""] * 4 + ["0." + "0" * max(DECIMALS, decimals + 2)])
    values = [tariff.base]
    bands = []
    for factor in tariff.factors:
        rows, at = numbered.filter(pl.col("kind") != "pair", feature=factor.feature), sheet.next_row
        example = rows.filter(pl.col("kind").is_in(["range", "level"])).sort("exposure").row(-1, named=True)
        value = example["level"] or next(
            (end for end in (example["lower"], example["upper"] and example["upper"] - 1) if end is not None), -1
        )
        since, until = rows["row"][0], rows["row"][-1]
        lookups = (
            Formula(f"=INDEX({_span(column, since, until)},C{at})", example[name])
            for column, name in (("F", "band"), ("H", "relativity"))
        )
        sheet.add(
            [
                factor.feature,
                Input(value),
                Formula(_find(factor, at, since, until), example["row"] - since + 1),
                *lookups,
            ],
            ["", "" if factor.levels is None else "@", "", "", RATIO],
        )
        if factor.levels:
            sheet.sheet.data_validation(
                at - 1,
                1,
                at - 1,
                1,
                {"validate": "list", "source": f"={_span('C', since, until - 2)}", "error_type": "warning"},
            )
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


def _span(column: str, since: int, until: int) -> str:
    return f"'{TABLES}'!${column}${since}:${column}${until}"


def _find(factor: Factor, at: int, since: int, until: int) -> str:
    """MATCH would take * and ? in a level for wildcards, so rows are found by comparison."""
    count = until - since + 1
    if factor.levels is None:
        above = f"+SUMPRODUCT(--({_span('D', since + 1, until - 1)}<=B{at}))" * bool(factor.cuts)
        return f'=IF(B{at}="",{count},IF(ISNUMBER(B{at}),1{above},NA()))'
    levels = _span("C", since, until - 2)
    place = f"SUMPRODUCT(EXACT(LOWER({levels}),LOWER(TRIM(B{at})))*(ROW({levels})-{since - 1}))"
    return f'=IF(TRIM(B{at})="",{count - 1},IF({place}=0,{count},{place}))'
