"""Listing a review's judgements, and drawing its charts so that an unchanged rerun need not."""

from dataclasses import asdict

import polars as pl

from pricing_dagster.stages.audit.judgements import JUDGEMENTS
from pricing_dagster.stages.reports.exhibit import EXHIBITS, SOURCES, Exhibit
from pricing_dagster.stages.reports.judgements.on_losses import on_losses
from pricing_dagster.stages.reports.judgements.on_models import on_models
from pricing_dagster.stages.reports.judgements.on_policies import on_policies
from pricing_dagster.stages.reports.judgements.on_rates import on_rates
from pricing_dagster.stages.step import Context, step
from pricing_dagster.stages.tables import PRICED, PROJECTION, Tables


def drawn(table: Tables, name: str, currency: str) -> list[Exhibit]:
    """One kind of chart, drawn once for both its asset's page in the UI and the pack."""
    from pricing_dagster.stages.reports.charts import draw  # Matplotlib loads only when needed

    return table.once((name, currency), SOURCES[name], lambda: draw(name, table, currency))


@step([EXHIBITS], [asset for assets in SOURCES.values() for asset in assets], ["reports"])
def draw_exhibits(context: Context) -> pl.DataFrame:
    return EXHIBITS.from_rows(
        [
            asdict(exhibit)
            for name in SOURCES
            for exhibit in drawn(context.table, name, context.settings.reports.currency)
        ]
    )


@step(
    [JUDGEMENTS],
    [*PRICED, *PROJECTION, "large_losses", "development", "proposed_tables", "set_aside"],
    ["policies.exclude", "losses", "models", "rates"],
)
def list_judgements(context: Context) -> pl.DataFrame:
    table = context.table
    settings = context.settings
    found = [
        *on_policies(table("set_aside"), settings.policies.exclude),
        *on_losses(table, settings.losses),
        *on_models(table, settings.models),
        *on_rates(table("proposed_tables"), settings.rates),
    ]
    return JUDGEMENTS.from_rows([asdict(judgement) for judgement in found])
