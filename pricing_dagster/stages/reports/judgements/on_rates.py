"""Judgements on the tables and the premium, beside today's relativities and the technical ones."""

from collections.abc import Iterator

import polars as pl

from pricing_dagster.core import words
from pricing_dagster.stages.audit.judgements import Judgement
from pricing_dagster.stages.features.tariff.tables import Tariff
from pricing_dagster.stages.rates.settings import Rates, TableJudgement
from pricing_dagster.stages.rates.table_rules import cell_of, table_number

c = pl.col


def on_rates(proposed_tables: pl.DataFrame, settings: Rates) -> Iterator[Judgement]:
    for judgement in settings.tables:
        yield from _on_table(proposed_tables, judgement)
    trend = settings.premium_trend
    if trend:
        yield Judgement(
            "rates.premium_trend", "Premium", "no trend", f"{words.change(trend.value)} a year", trend.reason
        )
    for kind, reason in settings.premium_as_charged:
        if reason:
            yield Judgement("rates.premium_as_charged", words.spaced(kind).capitalize(), "in doubt", "real", reason)


def _on_table(tables: pl.DataFrame, judgement: TableJudgement) -> Iterator[Judgement]:
    def row(subject: str, estimate: str | None, selected: str, *, applies: bool = True) -> Judgement:
        return Judgement("rates.tables", subject, estimate, selected, judgement.reason, applies)

    layout = Tariff.from_frame(tables, "technical")
    number = table_number(layout, judgement)
    if number is None:
        yield row(judgement.name, None, "The tariff has no such table.", applies=False)
        return
    own = tables.filter(c("kind") != "base", table=layout.names[number])
    for level in judgement.levels:
        cell = cell_of(layout.factors[number], level)
        if cell is None:
            yield row(f"{judgement.name}: {level}", None, "The table has no such level.", applies=False)
            continue
        band = own.filter(cell=cell).row(0, named=True)
        selected = "the base level" if level == judgement.base_level else f"{band['relativity']:g}"
        if level != judgement.base_level and any(number in (pair.first, pair.second) for pair in layout.pairs):
            selected += ", before its two-way tables"
        today = "" if band["current"] is None else f", and {band['current']:.3f} today"
        estimate = None if level == judgement.base_level else f"{band['technical']:.3f}{today}"
        yield row(f"{judgement.name}: {band['band']}", estimate, selected)
        if not band["exposure"]:
            yield row(f"{judgement.name}: {band['band']}", None, "No term in the book has it.", applies=False)
    technical = f"relativities of {own['technical'].min():.2f} to {own['technical'].max():.2f}"  # type: ignore[str-bytes-safe]
    limits = {"at least": judgement.least, "at most": judgement.most}
    if any(limits.values()):
        yield row(judgement.name, technical, " and ".join(f"{side} {end:g}" for side, end in limits.items() if end))
    if judgement.frozen or judgement.bound is not None:
        if own["current"].null_count():
            yield row(judgement.name, None, "There is no current tariff to hold it to.", applies=False)
        else:
            yield row(
                judgement.name, technical, "frozen" if judgement.frozen else f"moves at most {judgement.bound:.0%}"
            )
