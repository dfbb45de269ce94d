"""From the sources to earned experience."""

from functools import partial

from pricing_dagster.core.errors import raise_all
from pricing_dagster.stages.features.probing import columns_unread
from pricing_dagster.stages.features.transforms import quoted_names
from pricing_dagster.stages.ingest import schemas
from pricing_dagster.stages.ingest.experience import Earned, earn
from pricing_dagster.stages.ingest.extract import Extract, Uses, read_extract
from pricing_dagster.stages.ingest.reconciliation import (
    absurd_claims,
    control_problems,
    missing_years,
    quality_problems,
    repeated_claims,
    totals_read,
)
from pricing_dagster.stages.step import Context, Frames, step

RAW = ("raw_policies", "raw_claims", "extract")


def extract_of(context: Context) -> Extract:
    s = context.settings
    uses = Uses(
        s.features.numeric,
        s.features.categorical,
        s.protected,
        None if context.transforms is None else quoted_names(context.transforms),
        partial(columns_unread, context.transforms, s.features.names),
    )
    return read_extract(context.folder, s.policies, s.claims, uses, s.valuation_date, context.quarter, context.today)


@step(
    [schemas.RAW_POLICIES, schemas.RAW_CLAIMS, schemas.EXTRACT],
    [],
    ["valuation_date", "policies", "claims", "features", "protected"],
    reads_outside=True,
)
def read_sources(context: Context) -> Frames:
    read = extract_of(context)
    raise_all(read.problems)
    return read.raw_policies, read.raw_claims, read.extract


def earned_and_problems(context: Context) -> tuple[Earned, list[str]]:
    policies, claims, quality = (
        context.table.columns("raw_policies"),
        context.table("raw_claims"),
        context.settings.data_quality,
    )
    earned = earn(
        policies,
        claims,
        context.table.row("extract"),
        context.settings.policies,
        context.settings.claims,
        quality,
        context.quarter,
        context.settings.folds.ibnr_buffer_months,
    )
    problems = control_problems(totals_read(policies, claims), quality.control_totals)
    sources = " and ".join(
        dict.fromkeys(
            source if isinstance(source, str) else "the query"
            for source in (context.settings.policies.source, context.settings.claims.source)
            if source
        )
    )
    found = quality_problems(earned.set_aside, earned.reconciliation, quality) or missing_years(earned.periods)
    found += repeated_claims(claims, quality.control_totals) + absurd_claims(claims, quality)
    return earned, problems + [f"{sources}: {problem}" for problem in found]


@step(
    [schemas.EXPERIENCE, schemas.USED_CLAIMS, schemas.PERIODS, schemas.SET_ASIDE, schemas.RECONCILIATION],
    RAW,
    ["policies", "claims", "data_quality", "folds.ibnr_buffer_months"],
)
def earn_experience(context: Context) -> Frames:
    earned, problems = earned_and_problems(context)
    raise_all(problems)
    return earned.experience, earned.used_claims, earned.periods, earned.set_aside, earned.reconciliation
