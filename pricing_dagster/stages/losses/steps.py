"""Claims capped, developed and brought to one level."""

from dataclasses import replace
from functools import partial

import polars as pl

from pricing_dagster.stages.folds.book import BASES
from pricing_dagster.stages.folds.years import require_weight
from pricing_dagster.stages.ingest.term_length import A_YEAR, term_months
from pricing_dagster.stages.losses import schemas
from pricing_dagster.stages.losses.adjusted import adjust_experience
from pricing_dagster.stages.losses.development import fit_development
from pricing_dagster.stages.losses.history import MOST_EXTRACTS, claim_history
from pricing_dagster.stages.losses.large import Claimants, apply_caps, fit_caps
from pricing_dagster.stages.losses.loads import fit_loads
from pricing_dagster.stages.losses.peril import require_perils
from pricing_dagster.stages.losses.projection import Projection
from pricing_dagster.stages.losses.trend import Timing, fit_trend, unfinished_year
from pricing_dagster.stages.losses.triangles import read_triangle
from pricing_dagster.stages.step import Context, Frames, step
from pricing_dagster.stages.tables import BOOK, CODES, PROJECTION


@step([schemas.SUPPLIED_TRIANGLE], [], ["losses.development.triangle"], reads_outside=True)
def read_development_triangle(context: Context) -> pl.DataFrame:
    return read_triangle(context.folder, context.settings.losses.development.triangle)


def _claimants(context: Context) -> Claimants:
    table = context.table
    specs = {basis: table.spec(basis) for basis in BASES}
    build = partial(Claimants.of, table.book, table("used_claims"), table.columns("features"), specs)
    return table.once("claimants", (*BOOK, *CODES, "used_claims"), build)


@step([schemas.CAPS], [*BOOK, *CODES, "used_claims"], ["losses.for_caps"])
def choose_caps(context: Context) -> pl.DataFrame:
    settings = context.settings.losses.for_caps
    return fit_caps(context.table.book, context.table("used_claims"), _claimants(context), settings)


@step([schemas.CAPPED_CLAIMS], [*BOOK, *CODES, "used_claims", "caps"], ["losses.for_caps"])
def cap_large_losses(context: Context) -> pl.DataFrame:
    settings = context.settings.losses.for_caps
    return apply_caps(context.table("used_claims"), _claimants(context), context.table("caps"), settings)


def _perils(context: Context) -> list[str]:
    return context.table.columns("capped_claims")["peril"].unique().sort().to_list()


@step(
    [schemas.CLAIM_HISTORY],
    [*BOOK, "extract", "raw_claims", "excluded_rows", "capped_claims"],
    ["claims"],
    reads_outside=True,
)
def compare_extracts(context: Context) -> pl.DataFrame:
    claims = context.settings.claims
    if claims.transaction_date:  # a ledger is its own history
        return schemas.CLAIM_HISTORY.from_rows([])
    earlier = context.history.extracts_before(context.quarter, claims.amount, MOST_EXTRACTS)
    return claim_history(context.table.book, context.table, earlier)


@step(
    [schemas.DEVELOPMENT],
    [*BOOK, "used_claims", "capped_claims", "supplied_triangle", "claim_history"],
    ["losses.for_development"],
)
def develop_claims(context: Context) -> pl.DataFrame:
    table = context.table
    settings = context.settings.losses.for_development
    require_perils("losses", settings.perils_named, _perils(context))
    return fit_development(
        table.book,
        table("used_claims"),
        table("capped_claims"),
        table("supplied_triangle"),
        table("claim_history"),
        settings,
    )


def term_of(context: Context) -> float:
    """How many months a policy runs."""
    stated = context.settings.losses.term_months
    if stated:
        return stated
    if context.settings.policies.time != "dates":
        return A_YEAR
    return term_months(context.table.columns("raw_policies"), context.table.book.valuation_date)


@step(
    [schemas.TREND, schemas.TREND_POINTS, schemas.STEPS, schemas.SEASONS],
    [*BOOK, *CODES, "raw_policies", "extract", "capped_claims", "development"],
    ["losses.for_trend", "losses.term_months", "policies"],
)
def estimate_trend(context: Context) -> Frames:
    table = context.table
    settings = context.settings.losses.for_trend
    require_perils("losses", settings.perils_named, _perils(context))
    require_weight(table.book)
    policies = context.settings.policies
    months = term_of(context)
    timing = Timing(months, by_year=policies.time == "year")
    if policies.by_policy_year and not table.row("extract")["dated_claims"]:
        half_a_term = months / A_YEAR / 2  # in years
        timing = replace(timing, lag=half_a_term, open_year=unfinished_year(table.book))
    coded = {basis: (table.spec(basis), table.codes(basis)) for basis in BASES}
    return fit_trend(table.book, table("capped_claims"), table("development"), coded, timing, settings)


@step(
    [schemas.ADJUSTED_EXPERIENCE],
    [*BOOK, "capped_claims", "development", *PROJECTION],
    ["losses.development.method"],
)
def level_experience(context: Context) -> pl.DataFrame:
    table = context.table
    method = context.settings.losses.development.method
    return adjust_experience(table.book, table("capped_claims"), table("development"), Projection.read(table), method)


@step(
    [schemas.LARGE_LOSSES],
    [*BOOK, "caps", "capped_claims", "set_aside", "development", "adjusted_experience"],
    ["losses.for_loads"],
)
def load_large_losses(context: Context) -> pl.DataFrame:
    table = context.table
    settings = context.settings.losses.for_loads
    require_perils("losses", settings.perils_named, _perils(context))
    return fit_loads(
        table.book,
        table("caps"),
        table("capped_claims"),
        table("set_aside"),
        table("development"),
        table("adjusted_experience"),
        settings,
    )
