"""Steps from models to a decision: rates and governance."""

import polars as pl

from pricing_dagster.arrays import Floats
from pricing_dagster.audit.approvals import approved_review
from pricing_dagster.audit.chain import read_chain
from pricing_dagster.audit.sealed import Sealed
from pricing_dagster.errors import DataError
from pricing_dagster.features.build import file_columns
from pricing_dagster.governance import performance
from pricing_dagster.governance.evidence import Evidence
from pricing_dagster.governance.fairness import fairness_table
from pricing_dagster.governance.gates import run_gates
from pricing_dagster.governance.schemas import APPROVED_PRICES, FAIRNESS, GATES, LIFT, PERFORMANCE
from pricing_dagster.graph.data_steps import Frames, term_of
from pricing_dagster.graph.step import Context, step
from pricing_dagster.graph.tables import BOOK, CODES, PRICED, PROJECTION
from pricing_dagster.rates import schemas
from pricing_dagster.rates.action import frontier, rate_action
from pricing_dagster.rates.current import current_premium, supplied_tariff
from pricing_dagster.rates.demand import fit_demand, read_offers
from pricing_dagster.rates.drift import fit_drift, with_premium_trend
from pricing_dagster.rates.exchange import read_tariff
from pricing_dagster.rates.impact import Customers, impact
from pricing_dagster.rates.indication import Premium, indicate
from pricing_dagster.rates.market import Market, market_of
from pricing_dagster.rates.tables import rating_tables
from pricing_dagster.rates.tariff import Tariff
from pricing_dagster.scoring.scorer import SCORING_TABLES, Scorer

_RATED = (*PRICED, "supplied_tariff", "current_premium")


def _supplied(c: Context) -> Tariff | None:
    return supplied_tariff(c.table("supplied_tariff"), c.table.spec("release"))


def _rates(c: Context) -> Floats | None:
    """Each term's annual premium at today's rates, or None for a book with neither premium nor a tariff."""
    terms = c.table.columns("current_premium")
    return terms["rate"].to_numpy() if terms.height else None


def _market(c: Context) -> Market | None:
    t, indication = c.table, c.table.row("indication")
    drift = indication["cost_drift"] / indication["premium_drift"]
    return market_of(t("rating_tables"), t.columns("features"), t.latest, t.row("demand"), drift, c.settings.rates)


def _customers(c: Context, tables: pl.DataFrame) -> Customers | None:
    if tables["current"].null_count():
        return None
    charged = c.table.columns("current_premium")["paid"].fill_null(0).to_numpy()
    return Customers.of(Tariff.from_frame(tables, "current"), c.table.columns("features"), c.table.latest, charged)


@step("rates", [schemas.SUPPLIED_TARIFF], [], ["rates.current_tariff"], reads_outside=True)
def read_current_tariff(c: Context) -> pl.DataFrame:
    return read_tariff(c.folder, c.settings.rates.current_tariff)


@step("rates", [schemas.RENEWAL_OFFERS, schemas.DEMAND], [], ["rates.demand"], reads_outside=True)
def estimate_demand(c: Context) -> Frames:
    offers = read_offers(c.folder, c.settings.rates.demand.offers)
    return offers, fit_demand(offers, c.settings.rates.demand)


@step(
    "rates",
    [schemas.CURRENT_PREMIUM, schemas.RATE_LEVEL, schemas.PREMIUM_CHECKS],
    [*BOOK, *CODES, "raw_policies", "supplied_tariff"],
    ["policies", "losses.term_months", "rates.rate_changes", "rates.premium_trend", "rates.premium_as_charged"],
)
def level_premium(c: Context) -> Frames:
    t, s = c.table, c.settings
    coded = t.spec("release"), t.codes("release")
    policies, features = t.columns("raw_policies"), t.columns("features")
    return current_premium(t.book, policies, features, coded, _supplied(c), s.policies, s.rates, term_of(c))


@step(
    "rates",
    [schemas.INDICATION, schemas.SENSITIVITY],
    [*_RATED, "premium_checks", "large_losses", "development", "trend"],
    ["policies", "rates"],
)
def indicate_change(c: Context) -> Frames:
    t, rates, current = c.table, _rates(c), None
    if rates is not None:
        errors = t("premium_checks").filter(check="rate_level")["standard_error"]
        cover = t.columns("current_premium")["cover"].to_numpy()
        drift = fit_drift(t.release, rates, cover, t.row("trend"), c.settings.policies.time == "year")
        if declared := c.settings.rates.premium_trend:
            drift = with_premium_trend(drift, declared.value, t.book.valuation_date, t.row("trend"))
        current = Premium(rates, 0.0 if t("supplied_tariff").height else float(errors.sum()), drift)
    losses = t("adjusted_experience"), t("large_losses"), t("development"), t("trend")
    return indicate(t.latest, current, *losses, c.settings.rates)


@step(
    "rates",
    [schemas.RATING_TABLES, schemas.TABLE_FIT],
    _RATED,
    ["rates.max_bands", "rates.max_interactions", "rates.renewal_rule"],
)
def make_tables(c: Context) -> Frames:
    return rating_tables(
        c.table.holdout,
        c.table.release,
        c.table.latest,
        c.table.columns("features"),
        _rates(c),
        _supplied(c),
        c.settings.rates,
    )


@step(
    "rates",
    [schemas.RATE_ACTION, schemas.PROPOSED_TABLES, schemas.RATE_LIMITS],
    [*PRICED, "current_premium", "rating_tables", "indication", "demand"],
    ["rates"],
)
def choose_action(c: Context) -> Frames:
    indication, demand = c.table.row("indication"), c.table.row("demand")
    assumed = ["target_loss_ratio"] if indication["assumed"] else []
    assumed += [name for name in ("retention", "elasticity") if demand[f"{name}_from"] == "assumed"]
    tables = c.table("rating_tables")
    return rate_action(_market(c), _customers(c, tables), tables, indication, assumed)


@step("rates", [schemas.FRONTIER], [*PRICED, "rating_tables", "indication", "demand", "rate_action"], ["rates"])
def trace_frontier(c: Context) -> pl.DataFrame:
    return frontier(_market(c), c.table.row("rate_action"))


@step("rates", [schemas.IMPACT], [*PRICED, "current_premium", "proposed_tables"], ["rates.policy_bound"])
def measure_impact(c: Context) -> pl.DataFrame:
    tables = c.table("proposed_tables")
    return impact(tables, _customers(c, tables), c.settings.rates.policy_bound)


@step("governance", [PERFORMANCE, LIFT], _RATED)
def measure_performance(c: Context) -> Frames:
    t = c.table
    measured = performance.performance(t.holdout, t.holdout_glm, t.folds())
    return measured, performance.lift(t.holdout, t.holdout_glm, _rates(c))


@step("governance", [APPROVED_PRICES], [*BOOK, "raw_policies"], reads_outside=True)
def price_as_approved(c: Context) -> pl.DataFrame:
    book, entry = c.table.book, approved_review(read_chain(c.store))
    approved = Sealed(c.store, entry) if entry else None
    if approved is None or not book.is_dated or approved.valuation_date >= book.valuation_date:
        return APPROVED_PRICES.from_rows([])
    terms = book.experience["policy_row"].gather(book.first_row[book.terms_in(book.holdout)[0]])
    try:
        rows = file_columns(c.table.columns("raw_policies"), terms)
        prices = pl.concat(approved.scorer.score(part)["pure_premium"] for part in rows.parts())
    except DataError:
        prices = pl.Series([None])
    return APPROVED_PRICES.shaped(
        pl.DataFrame({"pure_premium": prices}).with_columns(
            review_id=pl.lit(approved.review_id), seen_to=approved.valuation_date
        )
    )


@step(
    "governance",
    [GATES, FAIRNESS],
    [
        *_RATED,
        *SCORING_TABLES,
        "raw_policies",
        "policy_predictions",
        "performance",
        "approved_prices",
        "large_losses",
        "development",
        *PROJECTION,
        "trend_points",
        "premium_checks",
        "indication",
    ],
    ["policies", "rates.premium_as_charged", "governance", "protected", "features"],
)
def judge_gates(c: Context) -> Frames:
    evidence = evidence_of(c)
    return run_gates(evidence), fairness_table(evidence)


def evidence_of(c: Context) -> Evidence:
    t, s = c.table, c.settings
    scorer = Scorer.from_tables(t, s.policies.model_dump(), c.transforms)
    return Evidence(
        t,
        t.columns("raw_policies"),
        t.columns("features"),
        t.columns("policy_predictions"),
        t.holdout,
        t.holdout_glm,
        t.folds(),
        t.release,
        _rates(c),
        scorer,
        s.protected,
        s.governance,
        s.policies.premium_is,
        s.rates.premium_as_charged,
    )
