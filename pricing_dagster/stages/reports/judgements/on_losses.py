"""Judgements on the experience, beside what was estimated from it."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from pricing_dagster.core import words
from pricing_dagster.stages.audit.judgements import Judgement
from pricing_dagster.stages.losses.large import falls_in
from pricing_dagster.stages.losses.settings import Catastrophe, Losses, Selection, Year
from pricing_dagster.stages.tables import Tables

c = pl.col


def on_losses(table: Tables, settings: Losses) -> Iterator[Judgement]:
    yield from (_on_year(table, year) for year in settings.years)
    for selection in settings.selections:
        yield from _on_selection(table, selection, settings)
    yield from (_on_catastrophe(table, event) for event in settings.catastrophes)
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


def _on_catastrophe(table: Tables, event: Catastrophe) -> Judgement:
    claims = table("capped_claims").filter(falls_in(event), basis="release")
    if claims.is_empty():
        return Judgement("losses.catastrophes", event.name, None, "No claim is dated within it.", None, applies=False)
    selected = f"{words.count(claims.height)} claims from {event.start} to {event.end} return as a load"
    return Judgement("losses.catastrophes", event.name, None, selected, None)


def _decides(selection: Selection, peril: str, settings: Losses) -> bool:
    """A peril's own selection, or a later one, may take its place."""
    target, _, kind = selection.what.partition("_")
    if kind == "step":
        return selection in settings.steps_of(target, peril)
    periods = ("past", "future") if kind == "trend" else (None,)
    return any(settings.chosen(selection.what, peril, period) is selection for period in periods)


def _on_selection(table: Tables, selection: Selection, settings: Losses) -> Iterator[Judgement]:
    """A row for each peril that it decides."""
    what = selection.what
    target, _, kind = what.partition("_")
    name = " ".join(filter(None, (selection.period, words.spaced(what)))).capitalize()
    shown = {"cap": words.count, "tail": words.decimal}.get(what, words.change)
    value = f"{selection.value:g}" if what == "tail" else shown(selection.value)
    if kind == "trend":
        found = table("trend").filter(target=target).with_columns(estimated="estimate")
    elif kind == "step":
        found = table("trend").with_columns(estimated=None)
        value = f"{value} from {selection.date}" if selection.date else "no step"
    elif what == "tail":
        found = table("development").filter(age=0).with_columns(estimated="estimated_tail")
    else:
        found = table("large_losses").with_columns(estimated=f"estimated_{what}")
    by_peril = dict(found.filter(basis="release").select("peril", "estimated").rows())
    decided = {peril: estimated for peril, estimated in by_peril.items() if _decides(selection, peril, settings)}
    why_not = None if decided else "Another selection takes its place."
    if selection.date and selection.date <= table.book.term_starts.min():  # type: ignore[operator]
        why_not = "All of the book's cover comes after it."
    if why_not:
        yield Judgement("losses.selections", name, None, why_not, selection.reason, applies=False)
        return
    for peril, estimated in decided.items():
        estimate = None if estimated is None else shown(estimated)
        yield Judgement("losses.selections", f"{name} ({peril})", estimate, value, selection.reason)
