"""From the sources to earned experience."""

from functools import partial

from pricing_dagster.core.errors import raise_all
from pricing_dagster.stages.features.probing import columns_unread
from pricing_dagster.stages.features.transforms import quoted_names
from pricing_dagster.stages.ingest import schemas
from pricing_dagster.stages.ingest.book_files import Uses
from pricing_dagster.stages.ingest.experience import Earned, earn
from pricing_dagster.stages.ingest.extract import Extract, read_extract
from pricing_dagster.stages.ingest.plausibility import (
    control_problems,
    missing_years,
    placeholder_claims,
    repeated_claims,
)
from pricing_dagster.stages.ingest.reconciliation import quality_problems, totals_read
from pricing_dagster.stages.step import Context, Frames, step

RAW = ("raw_policies", "raw_claims", "extract", "excluded_rows")


def extract_of(context: Context) -> Extract:
    """The sources as read, with any problems that `pricing check` can go on past."""
    settings = context.settings
    uses = Uses(
        numeric=settings.features.numeric,
        categorical=settings.features.categorical,
        protected=settings.protected,
        studied=settings.studied_columns,
        quoted=None if context.transforms is None else quoted_names(context.transforms),
        unread=partial(columns_unread, context.transforms, settings.features.names),
    )
    return read_extract(
        context.folder,
        settings.policies,
        settings.claims,
        uses,
        settings.valuation_date,
        context.quarter,
        context.today,
    )


@step(
    [schemas.RAW_POLICIES, schemas.RAW_CLAIMS, schemas.EXTRACT, schemas.EXCLUDED_ROWS],
    [],
    ["valuation_date", "policies", "claims", "features", "protected", "studied_columns"],
    reads_outside=True,
)
def read_sources(context: Context) -> Frames:
    read = extract_of(context)
    raise_all(read.problems)
    return read.raw_policies, read.raw_claims, read.extract, read.excluded_rows


def earned_and_problems(context: Context) -> tuple[Earned, list[str]]:
    """The earned experience, and a message for each reason that the run must stop."""
    settings = context.settings
    quality = settings.data_quality
    policies = context.table.columns("raw_policies")
    claims = context.table("raw_claims")
    excluded = context.table("excluded_rows")
    earned = earn(
        policies,
        claims,
        excluded,
        schemas.ExtractRow(**context.table.row("extract")),
        settings.policies,
        settings.claims,
        quality,
        context.quarter,
        settings.folds.ibnr_buffer_months,
    )
    in_the_data = quality_problems(earned.set_aside, earned.reconciliation, quality) or missing_years(earned.periods)
    in_the_data += repeated_claims(claims, quality.control_totals)
    in_the_data += placeholder_claims(claims, quality)
    sources = [source for source in (settings.policies.source, settings.claims.source) if source]
    names = " and ".join(dict.fromkeys(source if isinstance(source, str) else "the query" for source in sources))
    problems = control_problems(totals_read(policies, claims, excluded), quality.control_totals)
    return earned, problems + [f"{names}: {problem}" for problem in in_the_data]


@step(
    [schemas.EXPERIENCE, schemas.USED_CLAIMS, schemas.PERIODS, schemas.SET_ASIDE, schemas.RECONCILIATION],
    RAW,
    ["policies", "claims", "data_quality", "folds.ibnr_buffer_months"],
)
def earn_experience(context: Context) -> Frames:
    earned, problems = earned_and_problems(context)
    raise_all(problems)
    return earned.experience, earned.used_claims, earned.periods, earned.set_aside, earned.reconciliation
