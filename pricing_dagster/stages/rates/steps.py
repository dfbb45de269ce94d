"""From today's rates and the models to a rate action."""

import polars as pl

from pricing_dagster.core.arrays import Floats
from pricing_dagster.stages.losses.steps import term_of
from pricing_dagster.stages.rates import schemas
from pricing_dagster.stages.rates.action import frontier, rate_action
from pricing_dagster.stages.rates.current import current_premium, supplied_tariff
from pricing_dagster.stages.rates.demand import fit_demand, read_offers
from pricing_dagster.stages.rates.drift import fit_drift, with_premium_trend
from pricing_dagster.stages.rates.exchange import read_tariff
from pricing_dagster.stages.rates.impact import Customers, impact
from pricing_dagster.stages.rates.indication import Premium, indicate
from pricing_dagster.stages.rates.market import Market, market_of
from pricing_dagster.stages.rates.months import accident_months
from pricing_dagster.stages.rates.tables import rating_tables
from pricing_dagster.stages.rates.tariff import Tariff
from pricing_dagster.stages.step import Context, Frames, step
from pricing_dagster.stages.tables import BOOK, CODES, PRICED

RATED = (*PRICED, "supplied_tariff", "current_premium")


def _supplied(context: Context) -> Tariff | None:
    return supplied_tariff(context.table("supplied_tariff"), context.table.spec("release"))


def current_rates(context: Context) -> Floats | None:
    """Each term's annual premium at today's rates, or None for a book with neither premium nor a tariff."""
    terms = context.table.columns("current_premium")
    return terms["rate"].to_numpy() if terms.height else None


def _market(context: Context) -> Market | None:
    table = context.table
    indication = table.row("indication")
    drift = indication["cost_drift"] / indication["premium_drift"]
    return market_of(
        table("rating_tables"),
        table.columns("features"),
        table.latest,
        table.row("demand"),
        drift,
        context.settings.rates,
    )


def _customers(context: Context, tables: pl.DataFrame) -> Customers | None:
    if tables["current"].null_count():
        return None
    charged = context.table.columns("current_premium")["paid"].fill_null(0).to_numpy()
    return Customers.of(
        Tariff.from_frame(tables, "current"), context.table.columns("features"), context.table.latest, charged
    )


@step([schemas.SUPPLIED_TARIFF], [], ["rates.current_tariff"], reads_outside=True)
def read_current_tariff(context: Context) -> pl.DataFrame:
    return read_tariff(context.folder, context.settings.rates.current_tariff)


@step([schemas.RENEWAL_OFFERS, schemas.DEMAND], [], ["rates.demand"], reads_outside=True)
def estimate_demand(context: Context) -> Frames:
    offers = read_offers(context.folder, context.settings.rates.demand.offers)
    return offers, fit_demand(offers, context.settings.rates.demand)


@step(
    [schemas.CURRENT_PREMIUM, schemas.RATE_LEVEL, schemas.PREMIUM_CHECKS],
    [*BOOK, *CODES, "raw_policies", "supplied_tariff"],
    ["policies", "losses.term_months", "rates.rate_changes", "rates.premium_trend", "rates.premium_as_charged"],
)
def level_premium(context: Context) -> Frames:
    table = context.table
    return current_premium(
        book=table.book,
        raw_policies=table.columns("raw_policies"),
        features=table.columns("features"),
        spec=table.spec("release"),
        codes=table.codes("release"),
        supplied=_supplied(context),
        policies=context.settings.policies,
        settings=context.settings.rates,
        term_months=term_of(context),
    )


def _premium(context: Context) -> Premium | None:
    """Premium at current rates, with its standard error and its drift to the period that the new rates will cover."""
    rates = current_rates(context)
    if rates is None:
        return None
    table = context.table
    trend = table.row("trend")
    cover = table.columns("current_premium")["cover"].to_numpy()
    drift = fit_drift(table.release, rates, cover, trend, by_year=context.settings.policies.time == "year")
    declared = context.settings.rates.premium_trend
    if declared:
        drift = with_premium_trend(drift, declared.value, table.book.valuation_date, trend)
    measured_error = float(table("premium_checks").filter(check="rate_level")["standard_error"].sum())
    is_exact = table("supplied_tariff").height > 0
    return Premium(rates, 0.0 if is_exact else measured_error, drift)


@step(
    [schemas.INDICATION, schemas.SENSITIVITY],
    [*RATED, "premium_checks", "large_losses", "development", "trend"],
    ["policies", "rates"],
)
def indicate_change(context: Context) -> Frames:
    table = context.table
    current = _premium(context)
    return indicate(
        latest=table.latest,
        current=current,
        adjusted=table("adjusted_experience"),
        large_losses=table("large_losses"),
        development=table("development"),
        trend=table("trend"),
        settings=context.settings.rates,
    )


_LOSSES = ("capped_claims", "adjusted_experience", "large_losses", "development")


@step([schemas.ACCIDENT_MONTHS], [*BOOK, "current_premium", "policy_predictions", *_LOSSES])
def add_up_months(context: Context) -> pl.DataFrame:
    table = context.table
    pure_premium = table.columns("policy_predictions").where("basis", "release")["pure_premium"].to_numpy()
    losses = (table(name).filter(basis="release") for name in _LOSSES)
    return accident_months(table.book, table.columns("current_premium"), pure_premium, *losses)


@step(
    [schemas.RATING_TABLES, schemas.TABLE_FIT],
    RATED,
    ["rates.max_bands", "rates.max_interactions", "rates.renewal_rule"],
)
def make_tables(context: Context) -> Frames:
    return rating_tables(
        context.table.holdout,
        context.table.release,
        context.table.latest,
        context.table.columns("features"),
        current_rates(context),
        _supplied(context),
        context.settings.rates,
    )


@step(
    [schemas.RATE_ACTION, schemas.PROPOSED_TABLES, schemas.RATE_LIMITS],
    [*PRICED, "current_premium", "rating_tables", "indication", "demand"],
    ["rates"],
)
def choose_action(context: Context) -> Frames:
    indication = context.table.row("indication")
    demand = context.table.row("demand")
    assumed = ["target_loss_ratio"] if indication["assumed"] else []
    expenses = context.settings.rates.expenses
    if expenses and expenses.has_no_costs and indication["change"] is not None:
        assumed.append("expenses")
    assumed += [name for name in ("retention", "elasticity") if demand[f"{name}_from"] == "assumed"]
    tables = context.table("rating_tables")
    return rate_action(_market(context), _customers(context, tables), tables, indication, assumed)


@step([schemas.FRONTIER], [*PRICED, "rating_tables", "indication", "demand", "rate_action"], ["rates"])
def trace_frontier(context: Context) -> pl.DataFrame:
    return frontier(_market(context), context.table.row("rate_action"))


@step([schemas.IMPACT], [*PRICED, "current_premium", "proposed_tables"], ["rates.policy_bound"])
def measure_impact(context: Context) -> pl.DataFrame:
    tables = context.table("proposed_tables")
    return impact(tables, _customers(context, tables), context.settings.rates.policy_bound)
