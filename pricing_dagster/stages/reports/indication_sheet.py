"""The workbook's indication, as formulas that follow the reader's own selections."""

from typing import Any

import polars as pl

from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.rates.settings import ASSUMED
from pricing_dagster.stages.reports.sheets import CHANGE, COUNT, PERCENT, RATIO, Formula, Input, Sheet


def indication_sheet(sheet: Sheet, review: Sealed) -> None:
    """Formulas name cells by position: the indicated change is in B4, and the expenses or the target start at B13."""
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
        given = {"Target loss ratio (assumed)" if whole["assumed"] else "Target loss ratio": target}
        needed = "=B7/B13-1"
    first = 13 + len(given) + 2  # the first peril's row, after a blank row and a header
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
    """A row for each peril from row `first`, and below them the years that each one adds up."""
    adjusted = review.table("adjusted_experience").filter(basis="release")
    adjusted = adjusted.with_columns(pl.coalesce("weighted_cost", "projected_cost"))  # format 1 had no weights
    sheet.header(
        [
            "Peril",
            "Frequency trend",
            "Severity trend",
            "Large-loss load",
            "Catastrophe load",
            "Set-aside load",
            "All years, projected and weighted",
            "To today's book",
            "Projected cost",
        ]
    )
    start = first + len(perils) + 2
    for row, peril in enumerate(perils, first):
        own = adjusted.filter(peril=peril["peril"])
        loads = review.table("large_losses").filter(basis="release", peril=peril["peril"]).row(0, named=True)
        trends = review.table("trend").filter(basis="release", peril=peril["peril"]).sort("target")["selected"]
        total = float(own["weighted_cost"].sum())
        end = start + own.height - 1
        loaded = total * (1 + loads["excess_load"] + loads["catastrophe_load"]) * (1 + loads["set_aside_cost_load"])
        cells = [
            peril["peril"],
            *map(Input, (*trends, loads["excess_load"], loads["catastrophe_load"], loads["set_aside_cost_load"])),
        ]
        cells += [
            Formula(f"=SUMPRODUCT(G{start}:G{end},H{start}:H{end})", total),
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
            "Steps, seasons and any future trend",
            "Projected",
            "Weight",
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
                block["weighted_cost"] / block["projected_cost"] if block["projected_cost"] else 1.0,
            ]
            sheet.add(cells, ["", "", sheet.money, sheet.money, "0.00", RATIO, sheet.money, "0.00"])
