"""The tables of the rates stage."""

from typing import Any

import polars as pl

from pricing_dagster.core.schema import Column, Table, day, flag, integer, number, text
from pricing_dagster.stages.features.tariff.schemas import RELATIVITY, TARIFF_COLUMNS


def _maybe(description: str, **rules: Any) -> Column:
    return number(description, nullable=True, **rules)


_ASSUMED = Column(pl.List(pl.String), "The settings that were assumed and not given.")

CURRENT_PREMIUM = Table(
    "current_premium",
    "Each term's premium for a year of cover, as it was charged and at today's rates.",
    {
        "policy_row": integer("The term's row in raw_policies.", least=0),
        "cover": number("Years of cover as written, up to one: a running term counts in full.", least=0),
        "paid": _maybe("As charged, however odd. Customers' changes are measured from it."),
        "charged": _maybe("As charged, or that of like risks where premium_checks found it odd."),
        "rate": number("At today's rates: from the supplied tariff, or else brought on level."),
    },
    key=("policy_row",),
    may_be_empty=True,
)
RATE_LEVEL = Table(
    "rate_level",
    "The level of rates by start date, net of mix, over today's.",
    {
        "from_date": day("The first start date of a half-month or a year. Thin ones are joined."),
        "terms": integer("Terms that began in it.", least=0),
        "measured": number("Their premium over that of like risks.", least=0),
        "standard_error": number("Of its logarithm.", least=0),
        "declared": number("The level that rates.rate_changes and rates.premium_trend give.", least=0),
        "used": number("The declared level, corrected where the measured one clearly differs.", least=0),
    },
    key=("from_date",),
    may_be_empty=True,
)
IN_THE_FILE = ("reading", "nil", "outlying")
PREMIUM_CHECKS = Table(
    "premium_checks",
    "The premium set against its term's length, like risks, the declared rate changes and a supplied tariff.",
    {
        "check": text("What was compared.", one_of=(*IN_THE_FILE, "rate_level", "current_tariff")),
        "effect": number("The share of the latest year's premium that is in doubt."),
        "reason": text("Why rates.premium_as_charged says that it is real.", nullable=True),
        "standard_error": _maybe("Of today's measured rate level.", least=0),
        "on_level_factor": _maybe("From the latest year's premium to today's rates."),
        "finding": text("The same in words."),
    },
    key=("check",),
    may_be_empty=True,
)
RENEWAL_OFFERS = Table(
    "renewal_offers",
    "The renewal offers named in review.yaml, if any. A column for each control follows.",
    {
        "renewed": number("1 or 0.", least=0),
        "price": number("The premium offered.", least=0),
        "previous_price": number("The premium before.", least=0),
    },
    may_be_empty=True,
    is_open=True,
)
_SOURCE = text("Where it came from.", one_of=("assumed", "stated", "fitted"))
DEMAND = Table(
    "demand",
    "Renewal at today's price, and how it responds to a change.",
    {
        "retention": number("The share that renews at today's price.", least=0),
        "retention_from": _SOURCE,
        "elasticity": number("Per cent of volume for 1% of price."),
        "elasticity_from": _SOURCE,
        "standard_error": _maybe("Of a fitted elasticity."),
        "seen_from": _maybe("A fitted elasticity is trusted for price changes from here: the offers' 1st percentile."),
        "seen_to": _maybe("And up to here: their 99th."),
    },
)
_DRIVERS = ("experience", "development", "trend", "model", "selections")
INDICATION = Table(
    "indication",
    "The indicated rate change, and by peril if rates.peril_shares splits the premium. Else, only projected cost.",
    {
        "peril": text("The peril, or empty for the whole book.", nullable=True),
        "exposure": number("The latest year's.", least=0),
        "claims": number("Claims in all years.", least=0),
        "projected_cost": number("The latest year's exposure at the released pure premium, with drift.", least=0),
        "premium": _maybe("The same exposure at current rates, with drift."),
        "cost_drift": number("The factor on cost for the mix of risks moving on to the priced date.", least=0),
        "premium_drift": number(
            "The same on premium, with rates.premium_trend. Drift that is not clear is left out.", least=0
        ),
        "loss_ratio": _maybe("Projected cost over that premium."),
        "uncredited_change": _maybe("The change before credibility."),
        "credibility": _maybe("The weight on it."),
        "change": _maybe("The indicated change."),
        "lower": _maybe("Its 90% interval."),
        "upper": _maybe("Its 90% interval."),
        "target_loss_ratio": _maybe("As stated, or else what the indicated change gives."),
        "assumed": flag("Whether the change rests on an assumed 70% loss ratio."),
        "experience": _maybe("The reported loss ratio of all years, at current rates."),
        "development": _maybe("The factor for claims not yet known."),
        "trend": _maybe("The factor for estimated trend, and for steps and seasons."),
        "model": _maybe("The factor for today's mix of risks, and for drift in mix or premium."),
        "selections": _maybe("The factor for overrides, expenses or target, and credibility."),
        "selected_trend": _maybe("The part of that factor that comes of selected trends."),
        "selected_level": _maybe("The part that comes of selections on the level of cost, such as loads."),
    },
    key=("peril",),
    rules={
        "the five factors multiply to 1 + change": (
            pl.fold(1.0, lambda a, b: a * b, _DRIVERS, return_dtype=pl.Float64) - 1 - pl.col("change")
        ).abs()
        < 1e-9
    },
)
ACCIDENT_MONTHS = Table(
    "accident_months",
    "Premium and cost by accident month, which the bridge between two reviews compares. It needs premium or a tariff.",
    {
        "month": day("Its first day. A book without dates has one row, and no month.", nullable=True),
        "is_latest": flag("Whether it is in the latest year, which the indication is for."),
        "exposure": number("Years of cover.", least=0),
        "charged": _maybe("The premium earned, as charged."),
        "premium": number("The same at current rates."),
        "modelled": number("Its exposure at the released pure premium.", least=0),
        "ultimate": number("The whole cost reported, and what the models expect is still to come. It is not trended."),
    },
    key=("month",),
    may_be_empty=True,
)
SENSITIVITY = Table(
    "sensitivity",
    "The indicated change if one selection were a step lower or higher.",
    {
        "selection": text("What moves."),
        "step": text("By how much."),
        "if_lower": number("The change."),
        "if_higher": number("The change."),
    },
    key=("selection",),
    may_be_empty=True,
)
RATING_TABLES = Table(
    "rating_tables",
    "The released models as a base rate and multiplicative tables, beside the current tariff.",
    TARIFF_COLUMNS
    | {
        "exposure": number("Years of cover in the row's cell.", least=0),
        "claims": number("Claims in it.", least=0),
        "observed": _maybe("Its capped cost a year with each risk's loads, one-way, relative to the book's."),
        "modelled": _maybe("The same, as the released models predict it."),
        "technical": number("The relativity of pure premium, with the same average as today's.", least=1e-9),
        "technical_lower": _maybe("A 90% interval from the cell's own claims."),
        "technical_upper": _maybe("A 90% interval from the cell's own claims."),
        "current": _maybe("Today's relativity, supplied or inferred.", least=1e-9),
    },
)
TABLE_FIT = Table(
    "table_fit",
    "How much holdout skill the tables keep, and how well the current tariff matches the premium charged.",
    {
        "model_skill": number("The share of a flat rate's Tweedie deviance that the judged models remove."),
        "table_skill": number("The same for tables made from them."),
        "skill_kept": _maybe("The ratio; empty where the models have no skill to keep."),
        "model_gini": number("On capped cost."),
        "table_gini": number("On capped cost."),
        "current_from": text("Where the current tariff came from.", nullable=True, one_of=("supplied", "inferred")),
        "current_r2": _maybe("The share of the variance of log premium that it explains."),
        "current_within_10": _maybe("The share of exposure that it prices within 10% of the premium charged."),
    },
)
_OUTCOME = {
    "target_loss_ratio": _maybe("The loss ratio aimed at."),
    "meets_target": flag("Whether the limits allow it.", nullable=True),
    "loss_ratio": _maybe("Under the rounded tables; after customers respond, where demand counts."),
    "volume": _maybe("As a share of today's."),
    "change": _maybe("The average rate change on today's book."),
    "premium_change": _maybe("The change in total premium, after customers respond."),
    "demand_counts": flag("Whether demand shaped the tables. If not, volume is only an illustration.", nullable=True),
    "assumed": _ASSUMED,
}
RATE_ACTION = Table(
    "rate_action",
    "The recommended change, and what it is expected to do.",
    {
        "status": text("Whether the target is reached.", one_of=("met", "blocked", "not_applicable")),
        "note": text("The same in words."),
        "loss_ratio_today": _maybe("Projected, at current rates."),
        "base_change": _maybe("The change in the base rate."),
        **_OUTCOME,
    },
)
PROPOSED_TABLES = Table(
    "proposed_tables",
    "The tables to load. Without premium they are the technical ones.",
    {
        **RATING_TABLES.columns,
        "relativity": RELATIVITY,
        "premium_decimals": integer("On the base row, the decimals that a premium is rounded to.", nullable=True),
        "forced_by": text(
            "The rule or judgement that puts it outside its current and technical relativities.", nullable=True
        ),
    },
)
RATE_LIMITS = Table(
    "rate_limits",
    "Each limit on the rate action, and what it costs.",
    {
        "limit": text("The setting."),
        "setting": _maybe("Its value."),
        "reached": _maybe("The figure that it limits. For policy_bound, the largest move from premium charged."),
        "binds": flag("Whether it holds the action back."),
        "shadow_price": _maybe(
            "The objective's gain for a unit rise in the setting; empty unless the best tables meet the target."
        ),
    },
    key=("limit",),
    may_be_empty=True,
)
FRONTIER = Table(
    "frontier",
    "Loss ratio against volume, at other targets.",
    _OUTCOME | {"volume_floor_binds": flag("Whether the volume floor holds this point back.")},
    key=("target_loss_ratio",),
    may_be_empty=True,
)
IMPACT = Table(
    "impact",
    "Price changes on the latest year's book, against the premium charged.",
    {
        "kind": text(
            "against_charged: by size of change. spread: the same against today's tariff. extreme: those that double, "
            "halve, move over a tenth or pass the policy bound. segment: by band. mover: the joint bands that move "
            "most.",
            one_of=("spread", "against_charged", "extreme", "segment", "mover"),
        ),
        "table": text("A segment's feature.", nullable=True),
        "band": text("The range of change, the band, or the bands."),
        "terms": number("Terms.", least=1),
        "share": number("Their share of exposure.", least=0),
        "change": number("The change in their premium."),
        "share_up": number("The share of them that pays more.", least=0),
        "share_down": number("The share that pays less.", least=0),
    },
    may_be_empty=True,
)
