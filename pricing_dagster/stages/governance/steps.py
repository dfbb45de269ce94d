"""Measuring the models, and judging the gates."""

import polars as pl

from pricing_dagster.core.errors import DataError
from pricing_dagster.stages.features.build import file_columns
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.fairness import fairness_table
from pricing_dagster.stages.governance.gates import run_gates, run_own_gates
from pricing_dagster.stages.governance.lift import lift
from pricing_dagster.stages.governance.performance import performance
from pricing_dagster.stages.governance.schemas import APPROVED_PRICES, FAIRNESS, GATES, LIFT, PERFORMANCE
from pricing_dagster.stages.governance.waivers import check_gate_names, with_waivers
from pricing_dagster.stages.rates.scorer import SCORING_TABLES, Scorer
from pricing_dagster.stages.rates.steps import RATED, current_rates
from pricing_dagster.stages.step import Context, Frames, step
from pricing_dagster.stages.tables import BOOK, PROJECTION


@step([PERFORMANCE, LIFT], RATED)
def measure_performance(context: Context) -> Frames:
    tables = context.table
    measured = performance(tables.holdout, tables.holdout_glm, tables.folds())
    return measured, lift(tables.holdout, tables.holdout_glm, current_rates(context))


@step([APPROVED_PRICES], [*BOOK, "raw_policies"], reads_outside=True)
def price_as_approved(context: Context) -> pl.DataFrame:
    """The approved review's prices for the holdout, for the gate that sets the new models against them."""
    book = context.table.book
    approved = context.history.approved()
    if approved is None or not book.is_dated or approved.valuation_date >= book.valuation_date:
        return APPROVED_PRICES.from_rows([])
    terms = book.experience["policy_row"].gather(book.first_row[book.terms_in(book.holdout)[0]])
    try:
        rows = file_columns(context.table.columns("raw_policies"), terms)
        prices = pl.concat(approved.scorer.score(part)["pure_premium"] for part in rows.parts())
    except DataError:
        prices = pl.Series([None])
    return APPROVED_PRICES.shaped(
        pl.DataFrame({"pure_premium": prices}).with_columns(
            review_id=pl.lit(approved.review_id), seen_to=approved.valuation_date
        )
    )


# What the gates may read, the project's own included. Only those read the rate action and its impact.
_EVIDENCE = (
    *RATED,
    *SCORING_TABLES,
    *PROJECTION,
    "raw_policies",
    "policy_predictions",
    "performance",
    "approved_prices",
    "large_losses",
    "development",
    "trend_points",
    "premium_checks",
    "indication",
    "rate_action",
    "proposed_tables",
    "impact",
)


@step([GATES, FAIRNESS], _EVIDENCE, ["policies", "rates.premium_as_charged", "governance", "protected", "features"])
def judge_gates(context: Context) -> Frames:
    evidence = evidence_of(context)
    own = run_own_gates(context.gates, context.table, _EVIDENCE)
    gates = pl.concat([run_gates(evidence), own])
    waivers = context.settings.governance.waivers
    check_gate_names(waivers, gates["gate"].to_list())
    return with_waivers(gates, waivers, evidence.book.valuation_date), fairness_table(evidence)


def evidence_of(context: Context) -> Evidence:
    tables = context.table
    settings = context.settings
    return Evidence(
        table=tables,
        raw_policies=tables.columns("raw_policies"),
        features=tables.columns("features"),
        predictions=tables.columns("policy_predictions"),
        holdout=tables.holdout,
        glm=tables.holdout_glm,
        folds=tables.folds(),
        release=tables.release,
        rates=current_rates(context),
        scorer=Scorer.from_tables(tables, settings.policies.model_dump(), context.transforms),
        protected=settings.protected,
        settings=settings.governance,
        premium_is=settings.policies.premium_is,
        as_charged=settings.rates.premium_as_charged,
    )
