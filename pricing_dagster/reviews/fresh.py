"""The experience since a review's valuation date, beside what the review expected of it."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.core.errors import PricingError
from pricing_dagster.core.periods import DAY, Months, Quarter, month_start, months_between, share_of_month
from pricing_dagster.engine.draft import Draft
from pricing_dagster.project.folder import Choices
from pricing_dagster.reviews.replay import recorded_choices
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.features.build import file_columns
from pricing_dagster.stages.features.spec import apply_spec
from pricing_dagster.stages.ingest import steps as ingest_steps
from pricing_dagster.stages.losses.caps import Cap, capped
from pricing_dagster.stages.losses.development import BY_YEAR
from pricing_dagster.stages.losses.large import whole_claims
from pricing_dagster.stages.losses.movements import shares_at
from pricing_dagster.stages.losses.peril import TARGETS
from pricing_dagster.stages.losses.projection import Projection
from pricing_dagster.stages.models.pricing import Prices

c = pl.col


@dataclass(frozen=True)
class Fresh:
    """`cells` has a row for each term and quarter: exposure, and actual and expected claims and capped cost.

    `claims` has each single claim's term, and its cost at the priced level. `part_year_variance` is what the
    seasons, and development within a year, add to the variance of ln(expected cost).
    """

    valuation_date: date
    codes: Ints
    prices: Prices
    cells: pl.DataFrame
    claims: pl.DataFrame
    part_year_variance: float


def fresh_experience(review: Sealed, current: Choices, today: date) -> Fresh | None:
    """Today's files, read with today's mapping and the review's features and exclusions. None if nothing is new."""
    then = recorded_choices(review)
    since = review.valuation_date + DAY
    if current.settings.policies.time == "none":
        raise PricingError(
            "review.yaml gives the policies no dates or year, so new experience cannot be told from old. Map them "
            "under policies."
        )
    policies = current.settings.policies.model_copy(update={"exclude": then.settings.policies.exclude})
    settings = current.settings.model_copy(
        update={"policies": policies, "features": then.settings.features, "protected": then.settings.protected}
    )
    draft = Draft(Choices(current.folder, settings, then.transforms), review.store, None, today)
    draft.build(ingest_steps.read_sources)
    draft.settle_quarter()
    draft.build(ingest_steps.earn_experience)
    dated = draft.table.row("extract")["dated_claims"]
    valuation: date = draft.table("periods")["valuation_date"][0]
    rows = (
        draft.table("experience")
        .with_row_index("experience_row")
        .filter(c("to_date") > since if dated else c("from_date") >= since)
    )
    if rows.is_empty():
        return None
    rows = rows.with_columns(c("experience_row").cast(pl.Int32), term=c("policy_row").rle_id())
    terms = file_columns(draft.table.columns("raw_policies"), rows["policy_row"].unique(maintain_order=True)).frame()
    codes = apply_spec(review.scorer.models.spec, review.scorer.features(review.scorer.source_of(terms))[0])
    prices = review.scorer.models.price(codes)
    months = _by_month(rows, since, valuation, dated)
    claims = whole_claims(draft.table("used_claims"), settings.losses).join(
        rows.select("experience_row", "term", "from_date"), on="experience_row"
    )
    claims = claims.filter(~c("catastrophe"), c("date").fill_null(since) >= since).with_columns(
        day=pl.coalesce("date", "from_date")
    )
    if "nil_count" not in review.columns("capped_claims").columns:  # its models count claims without a cost too
        claims = claims.with_columns(c("claim_count") + c("nil_count"))
    return Fresh(valuation, codes, prices, *_against_expected(review, codes, prices, months, claims, valuation))


def _by_month(rows: pl.DataFrame, since: date, valuation: date, dated: bool) -> pl.DataFrame:
    """Exposure by term and month. An undated claim is shown in the quarter that its term began, and so is the term."""
    parts = []
    for number in range(months_between(since, valuation) + 1):
        start = max(month_start(since, number), since)
        end = month_start(since, number + 1)
        days = (
            pl.min_horizontal("to_date", pl.lit(end)) - pl.max_horizontal("from_date", pl.lit(start))
        ).dt.total_days()
        share = days / (c("to_date") - c("from_date")).dt.total_days()
        day = pl.lit(start) if dated else c("from_date")
        parts.append(
            rows.filter(days > 0).select(
                "term",
                exposure=c("exposure") * share,
                day=day,
                age=months_between(start, valuation),
            )
        )
    return pl.concat(parts)


def _against_expected(
    review: Sealed, codes: Ints, prices: Prices, months: pl.DataFrame, claims: pl.DataFrame, valuation: date
) -> tuple[pl.DataFrame, pl.DataFrame, float]:
    """The `cells`, `claims` and `part_year_variance` of `Fresh`.

    Expected claims = exposure x frequency x the month's trend and season x the share reported by now. Expected cost
    follows alike. Both leave out the loads, as actual cost is capped.
    """
    models = review.scorer.models
    projection = Projection.read(review.table)
    terms = len(prices.frequency)
    term = months["term"].to_numpy()
    age = months["age"].to_numpy()
    claim_term = claims["term"].to_numpy()
    calendar = Months.ending(valuation, age.max() + 1)
    elapsed = share_of_month(review.valuation_date), share_of_month(valuation)
    month_error = np.zeros(months.height)
    expected_count, expected_cost = np.zeros((2, months.height))
    cost = claims["claim_amount"].to_numpy().copy()
    cost_level = np.ones(claims.height)
    for number, peril in enumerate(models.perils):
        pattern = review.table("development").filter(basis="release", peril=peril)
        counts_known, cost_known = (
            shares_at(pattern[name].to_numpy(), *elapsed).take(age, mode="clip")
            for name in ("count_share", "cost_share")
        )
        courses = [projection.of(basis="release", peril=peril, target=target) for target in TARGETS]
        frequency_level, severity_level = (course.level(calendar)[age] for course in courses)
        count = (
            prices.frequencies[number][term]
            / models.frequency[peril].load
            * months["exposure"].to_numpy()
            * frequency_level
            * counts_known
        )
        factor: Floats = cost_known / counts_known * severity_level
        expected_count += count
        own_cost = count * (prices.severities[number] / models.severity[peril].load_at(codes))[term] * factor
        expected_cost += own_cost
        month_error += own_cost * np.hypot(*(course.season(calendar, "error")[age] for course in courses))
        if pattern["source"][0] in BY_YEAR:  # one share for a whole year says little of its youngest months
            month_error += own_cost * np.abs(np.log(cost_known))
        own = (claims["peril"].str.to_lowercase() == peril.lower()).to_numpy()
        cap = Cap.from_row(review.table("caps").filter(basis="release", peril=peril).row(0, named=True))
        limits = cap.at(codes[:, claim_term[own]])
        cost[own] = capped(cost[own], claims["claim_count"].to_numpy()[own], limits)
        by_term = total_by(term, count * factor, terms) / np.maximum(total_by(term, count, terms), 1e-300)
        cost_level[own] = np.where(by_term > 0, by_term, 1)[claim_term[own]]
    expected = months.select("term", "day", "exposure", expected_count=expected_count, expected_cost=expected_cost)
    both = pl.concat(
        [expected, claims.select("term", "day", count="claim_count", cost=cost)], how="diagonal"
    ).fill_null(0)
    quarter = c("day").replace_strict(
        {day: str(Quarter.of(day)) for day in both["day"].unique()}, return_dtype=pl.String
    )
    cells = both.group_by("term", quarter=quarter, maintain_order=True).agg(pl.exclude("day").sum())
    single = claims.select("term", "peril", "claim_count", cost=c("claim_amount") / cost_level)
    part_year_variance = (month_error.sum() / expected_cost.sum()) ** 2 * _share_not_cancelled(len(calendar.time))
    return cells, single.filter(c("claim_count") == 1, c("cost") > 0), float(part_year_variance)


def _share_not_cancelled(months: int) -> float:
    """The share of a month's error variance that is allowed for over this many. Errors cancel in each whole year.

    >>> _share_not_cancelled(1), _share_not_cancelled(12)
    (1.0, 0.0)
    """
    odd_months = months % 12
    return odd_months * (12 - odd_months) / 11 / months
