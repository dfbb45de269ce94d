"""Judgements on the experience, beside what was estimated from it."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from pricing_dagster.core import words
from pricing_dagster.stages.audit.judgements import Judgement
from pricing_dagster.stages.losses.settings import Losses, Selection, Year
from pricing_dagster.stages.tables import Tables

c = pl.col


def on_losses(table: Tables, settings: Losses) -> Iterator[Judgement]:
    yield from (_on_year(table, year) for year in settings.years)
    for selection in settings.selections:
        yield from _on_selection(table, selection)
    latest = table("development").filter(c("age") < 12, basis="release", source=pl.lit("final"))
    if settings.development.final:
        known = latest["estimated_cost_share"].mean() if latest.height else None
        estimate = None if known in (None, 1) else f"{known:.0%} of the last year's cost is known"  # type: ignore[str-bytes-safe]
        yield Judgement("losses.development.final", "Claims", estimate, "taken as final", settings.development.final)
    for factors in settings.development.factors:
        given = ", ".join(f"{factor:g} at {age} months" for age, factor in factors.amounts.items())
        yield Judgement("losses.development.factors", factors.peril or "Every peril", None, given, factors.reason)


def _on_year(table: Tables, year: Year) -> Judgement:
    book = table.book
    is_in_year = np.floor(book.months.time) == year.year
    if not (book.monthly_exposure @ is_in_year).any():
        return Judgement("losses.years", str(year.year), None, "The book has no cover in it.", year.reason, False)
    selected = f"weight {year.weight:g}{'' if year.level else ', for relativities only'}"
    return Judgement("losses.years", str(year.year), "weight 1", selected, year.reason)


def _on_selection(table: Tables, selection: Selection) -> Iterator[Judgement]:
    """A row for each peril that it decides. A peril's own selection, or a later one, may leave it none."""
    what = selection.what
    target, _, kind = what.partition("_")
    name = " ".join(filter(None, (selection.period, words.spaced(what))))
    value = words.change(selection.value)
    if kind == "trend":
        periods = [selection.period] if selection.period else ["past", "future"]
        reasons = ({"past": "reason", "future": "future_reason"}[period] for period in periods)
        rows = table("trend").filter(pl.any_horizontal(c(reasons) == selection.reason), target=target)
        found = rows.with_columns(estimated="estimate")
    elif kind == "step":
        found = table("steps").filter(target=target, reason=selection.reason).with_columns(estimated=None)
        value = f"{value} from {selection.date}" if selection.date else "no step"
    elif what == "tail":
        rows = table("development").filter(age=0, tail=selection.value)
        found = rows.with_columns(estimated="estimated_tail")
        value = f"{selection.value:g}"
    else:
        found = table("large_losses").filter(c(f"{what}_reason") == selection.reason)
        found = found.with_columns(estimated=f"estimated_{what}")
        value = words.count(selection.value) if what == "cap" else value
    found = found.filter(basis="release").unique("peril", maintain_order=True)
    if selection.peril:
        found = found.filter(c("peril").str.to_lowercase() == selection.peril.lower())
    for peril, estimated in found.select("peril", "estimated").rows():
        shown = {"cap": words.count, "tail": words.decimal}.get(what, words.change)
        estimate = None if estimated is None else shown(estimated)
        yield Judgement("losses.selections", f"{name.capitalize()} ({peril})", estimate, value, selection.reason)
    if found.is_empty():
        why = "Another selection takes its place."
        yield Judgement("losses.selections", name.capitalize(), None, why, selection.reason, applies=False)
