"""From today's rates and the models to a rate action."""

import polars as pl

from pricing_dagster.core.arrays import Floats, Ints
from pricing_dagster.stages.features.tariff.tables import Tariff
from pricing_dagster.stages.losses.steps import term_of
from pricing_dagster.stages.rates import schemas
from pricing_dagster.stages.rates.action import frontier, rate_action, technical_action
from pricing_dagster.stages.rates.current import current_premium, supplied_tariff
from pricing_dagster.stages.rates.demand import fit_demand, read_offers
from pricing_dagster.stages.rates.distil import Brief
from pricing_dagster.stages.rates.drift import fit_drift, with_premium_trend
from pricing_dagster.stages.rates.impact import Customers, impact
from pricing_dagster.stages.rates.indication import Premium, indicate
from pricing_dagster.stages.rates.market import Market, market_of
from pricing_dagster.stages.rates.months import accident_months
from pricing_dagster.stages.rates.scenarios import SCENARIOS, side_by_side
from pricing_dagster.stages.rates.table_rules import TableRule, on_base_levels, table_rules, with_named_levels_apart
from pricing_dagster.stages.rates.tables import Tariffs, make_tariffs, rating_tables, table_fit
from pricing_dagster.stages.step import Context, Frames, step
from pricing_dagster.stages.tables import BOOK, CODES, PRICED

RATED = (*PRICED, "supplied_tariff", "current_premium")


def _supplied(context: Context) -> Tariff | None:
    return supplied_tariff(context.table("supplied_tariff"), context.table.spec("release"))


def current_rates(context: Context) -> Floats | None:
    """Each term's annual premium at today's rates, or None for a book with neither premium nor a tariff."""
    terms = context.table.columns("current_premium")
    return terms["rate"].to_numpy() if terms.height else None


def _cells(context: Context, layout: Tariff, terms: Ints) -> list[Ints]:
    """Some terms' cells in each table. Several steps ask, and a what-if seldom changes the bands."""
    features = context.table.columns("features")
    key = "cells", layout.layout().write_csv(), len(terms)
    return context.table.once(
        key, ("features", *BOOK), lambda: layout.cells(features[terms]), keep=not features.is_large
    )


def _today(context: Context, tables: pl.DataFrame) -> list[Ints]:
    return _cells(context, Tariff.from_frame(tables, "technical"), context.table.latest.terms)


def _current(tables: pl.DataFrame) -> Tariff | None:
    return None if tables["current"].null_count() else Tariff.from_frame(tables, "current")


def _judged_tables(context: Context) -> tuple[pl.DataFrame, list[TableRule]]:
    """`rating_tables` on the actuary's base levels, and what each table is held to."""
    settings = context.settings.rates
    tables = on_base_levels(context.table("rating_tables"), settings.tables)
    technical = Tariff.from_frame(tables, "technical")
    return tables, table_rules(technical, _current(tables), settings, context.settings.models.for_tables)


def _market(context: Context, tables: pl.DataFrame, rules: list[TableRule]) -> Market | None:
    table = context.table
    indication = table.row("indication")
    drift = indication["cost_drift"] / indication["premium_drift"]
    today = _today(context, tables)
    return market_of(tables, today, table.latest, table.row("demand"), drift, context.settings.rates, rules)


def _customers(context: Context, tables: pl.DataFrame) -> Customers | None:
    current = _current(tables)
    if current is None:
        return None
    charged = context.table.columns("current_premium")["paid"].fill_null(0).to_numpy()
    return Customers.of(current, _today(context, tables), context.table.latest, charged)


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
    declared = context.settings.rates.for_indication.premium_trend
    if declared:
        drift = with_premium_trend(drift, declared.value, table.book.valuation_date, trend)
    measured_error = float(table("premium_checks").filter(check="rate_level")["standard_error"].sum())
    is_exact = table("supplied_tariff").height > 0
    return Premium(rates, 0.0 if is_exact else measured_error, drift)


@step(
    [schemas.INDICATION, schemas.SENSITIVITY],
    [*RATED, "premium_checks", "large_losses", "development", "trend"],
    ["policies", "rates.for_indication"],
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
        settings=context.settings.rates.for_indication,
    )


_LOSSES = ("capped_claims", "adjusted_experience", "large_losses", "development")


@step([schemas.ACCIDENT_MONTHS], [*BOOK, "current_premium", "policy_predictions", *_LOSSES])
def add_up_months(context: Context) -> pl.DataFrame:
    table = context.table
    pure_premium = table.columns("policy_predictions").where("basis", "release")["pure_premium"].to_numpy()
    losses = (table(name).filter(basis="release") for name in _LOSSES)
    return accident_months(table.book, table.columns("current_premium"), pure_premium, *losses)


_LAYOUT_SETTINGS = ("rates.for_layout", "models.for_tables")


def _brief(context: Context) -> Brief:
    return Brief(_supplied(context), context.settings.rates.for_layout, context.settings.models.for_tables)


@step([schemas.RATING_TABLES], RATED, [*_LAYOUT_SETTINGS, "rates.levels_named"])
def make_tables(context: Context) -> pl.DataFrame:
    table = context.table
    brief = _brief(context)
    key = brief.settings.model_dump_json(), brief.judgements.without_reasons

    def distilled() -> Tariffs:
        return make_tariffs(table.release, table.latest, table.columns("features"), current_rates(context), brief)

    tariffs = table.once(("tariffs", key), RATED, distilled)
    named = context.settings.rates.levels_named
    tariffs = tariffs.with_factors(with_named_levels_apart(tariffs.technical, table.spec("release"), named))

    def with_experience() -> pl.DataFrame:
        return rating_tables(tariffs, _cells(context, tariffs.technical, table.release.terms), table.release)

    return table.once(("rating tables", key, tariffs.technical.layout().write_csv()), RATED, with_experience)


@step([schemas.TABLE_FIT], [*RATED, "rating_tables"], _LAYOUT_SETTINGS)
def judge_tables(context: Context) -> pl.DataFrame:
    table = context.table
    tables = table("rating_tables")
    current = _current(tables)
    today = _today(context, tables) if current else []
    features = table.columns("features")
    return table_fit(current, today, table.holdout, table.latest, features, current_rates(context), _brief(context))


@step(
    [schemas.RATE_ACTION, schemas.PROPOSED_TABLES, schemas.RATE_LIMITS],
    [*PRICED, "current_premium", "rating_tables", "indication", "demand"],
    ["rates", "models.for_tables"],
)
def choose_action(context: Context) -> Frames:
    tables, rules = _judged_tables(context)
    market = _market(context, tables, rules)
    customers = _customers(context, tables)
    if market is None or customers is None:
        return technical_action(tables, rules, _today(context, tables), context.table.latest.exposure)
    indication = context.table.row("indication")
    demand = context.table.row("demand")
    assumed = ["target_loss_ratio"] if indication["assumed"] else []
    expenses = context.settings.rates.expenses
    if expenses and expenses.has_no_costs and indication["change"] is not None:
        assumed.append("expenses")
    assumed += [name for name in ("retention", "elasticity") if demand[f"{name}_from"] == "assumed"]
    return rate_action(market, customers, tables, indication, assumed)


@step(
    [schemas.FRONTIER],
    [*PRICED, "rating_tables", "indication", "demand", "rate_action"],
    ["rates", "models.for_tables"],
)
def trace_frontier(context: Context) -> pl.DataFrame:
    return frontier(_market(context, *_judged_tables(context)), context.table.row("rate_action"))


@step([schemas.IMPACT], [*PRICED, "current_premium", "proposed_tables"], ["rates.policy_bound"])
def measure_impact(context: Context) -> pl.DataFrame:
    tables = context.table("proposed_tables")
    return impact(tables, _customers(context, tables), context.settings.rates.policy_bound)


# A scenario may change any setting, and so read other files.
@step([SCENARIOS], ["indication", "rate_action", "impact"], ["scenarios"], reads_outside=True)
def work_out_scenarios(context: Context) -> pl.DataFrame:
    return side_by_side(context.table, context.settings.scenarios, context.what_if)
