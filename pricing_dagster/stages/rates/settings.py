"""The `rates` section of `review.yaml`."""

import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pricing_dagster.core.section import Level, Mapping, Names, Reason, Relativity, Section, Statement
from pricing_dagster.stages.ingest.settings import Format

ASSUMED = {"target_loss_ratio": 0.70, "expenses": 0.0, "retention": 0.85, "elasticity": -1.0}
_Ratio = Annotated[float, Field(gt=0.05, lt=2)]
AS_REVIEWED = "(as reviewed)"  # the first of the scenarios


class Expenses(Section):
    """What premium must pay for besides claims."""

    claims_handling: float = Field(0, ge=0, lt=1, description="As a share of claims.")
    fixed: float = Field(0, ge=0, lt=1, description="As a share of premium at current rates.")
    reinsurance: float = Field(0, ge=0, lt=1, description="Its net cost, as a share of premium at current rates.")
    variable: float = Field(0, ge=0, lt=1, description="Commission and the like, as a share of premium.")
    profit: float = Field(0, gt=-1, lt=1, description="As a share of premium.")

    @model_validator(mode="after")
    def _leaves_something(self) -> Self:
        if self.variable + self.profit > 0.9:
            raise ValueError("variable and profit leave under a tenth of premium for claims; write 17% as 0.17")
        return self

    @property
    def has_no_costs(self) -> bool:
        """As when only profit is given. No insurer runs for nothing, so the rate would be too low."""
        return not (self.claims_handling or self.fixed or self.variable)


class RateChange(Section):
    """A change to the overall rate, for terms written from a date. It is checked against the policy file."""

    date: datetime.date = Field(description="The day it took effect.")
    change: float = Field(gt=-0.9, lt=1, description="As a fraction: 0.05 for +5%.")


class PremiumTrend(Section):
    """A steady change in premium that is no change of rate and that no feature shows, such as indexation."""

    value: float = Field(ge=-0.5, le=0.5, description="A year, as a fraction. It is projected to the new rates' terms.")
    reason: Reason


class AsCharged(Section):
    """Premiums that look wrong and are real. Each key takes the reason."""

    nil: Statement | None = Field(None, description="Nil and negative premiums, such as free cover.")
    outlying: Statement | None = Field(None, description="Those eight times or more from like risks'.")
    short_terms: Statement | None = Field(None, description="Those out of step with their term's length.")


class Offers(Section):
    """Renewal offers and their outcomes, to fit demand to."""

    source: str = Field(description="A file with a row for each offer.")
    format: Format = Format()
    renewed: Mapping = Field(description="1 if the offer was taken up and 0 if not, such as `1 - lapse`.")
    price: Mapping = Field(description="The premium offered.")
    previous_price: Mapping = Field(description="The premium that it replaced.")
    controls: Names = Field([], description="Columns or expressions that affect both the price change and renewal.")


class Demand(Section):
    """How renewal responds to price."""

    retention: float | None = Field(
        None, gt=0, lt=1, description="The share that renews at today's price. Assumed 0.85."
    )
    elasticity: float | None = Field(None, ge=-20, le=0, description="Per cent of volume for 1% of price. Assumed -1.")
    offers: Offers | None = None

    @model_validator(mode="after")
    def _one_elasticity(self) -> Self:
        if self.offers and self.elasticity is not None:
            raise ValueError("give elasticity or offers, but not both")
        return self


class RenewalRule(Section):
    """The UK rule that no renewal costs more than the same risk as new business."""

    feature: str = Field(description="The feature that tells renewals from new business, such as tenure.")
    new_business: str = Field(description="Its value for new business.")


class TableJudgement(Section):
    """A judgement on one of the tables to load. The base rate takes up the difference."""

    feature: Names = Field(min_length=1, max_length=2, description="The table's feature, or a two-way table's two.")
    select: dict[Level, Relativity] = Field(
        {}, description="{level, band or a number in a band: the relativity to load}, whatever level_bound allows."
    )
    frozen: bool = Field(False, description="It stays as it is today, as do its two-way tables.")
    bound: float | None = Field(None, ge=0, lt=1, description="Its own level_bound.")
    least: Relativity | None = Field(None, description="No relativity of it is lower.")
    most: Relativity | None = Field(None, description="None is higher.")
    base_level: Level | None = Field(
        None, description="The level whose relativity is 1. Moves and bounds are then measured against it."
    )
    reason: Reason

    @property
    def name(self) -> str:
        return " x ".join(self.feature)

    @property
    def levels(self) -> list[str]:
        return [*self.select, *filter(None, [self.base_level])]

    @model_validator(mode="after")
    def _says_something_possible(self) -> Self:
        moves_it = bool(self.select or self.least or self.most) or self.bound is not None
        if not (moves_it or self.frozen or self.base_level):
            raise ValueError(f"say what to do with {self.name}: select, frozen, bound, least, most or base_level")
        if self.frozen and moves_it:
            raise ValueError(f"{self.name} is frozen, so it takes no select, bound, least or most")
        if self.levels and len(self.feature) > 1:
            raise ValueError(f"{self.name} is a two-way table, which takes no select or base_level")
        least = self.least or 0
        most = self.most or float("inf")
        given = [*self.select.values(), *([1.0] if self.base_level else [])]
        if least > most or not all(least <= relativity <= most for relativity in given):
            raise ValueError(f"the relativities given for {self.name} are not all between its least and its most")
        if self.base_level and self.select.get(self.base_level, 1) != 1:
            raise ValueError(f"the base level of {self.name} has a relativity of 1; remove it from select")
        return self


class Rates(Section):
    """The indication, the rating tables and the limits on the rate action."""

    expenses: Expenses | None = None
    target_loss_ratio: _Ratio | None = Field(None, description="By default what expenses allow, or an assumed 0.70.")
    points_below_today: float | None = Field(
        None, gt=-50, lt=50, description="The target, as points under the loss ratio at current rates."
    )
    credibility_standard: float = Field(1082, gt=0, description="Claims for full credibility.")
    complement: float = Field(0, gt=-1, lt=1, description="The change that takes the rest of the weight.")
    peril_shares: dict[str, Annotated[float, Field(gt=0)]] = Field(
        {}, description="Each peril's share of premium. Without it there is no rate change by peril."
    )
    current_tariff: str | None = Field(
        None,
        description="A workbook, a folder of CSV files or an export. By default it is inferred from premium.",
    )
    rate_changes: list[RateChange] = []
    premium_trend: PremiumTrend | None = None
    premium_as_charged: AsCharged = AsCharged()
    demand: Demand = Demand()
    objective: Literal["indicated", "margin"] = Field(
        "indicated",
        description="The least distance from the indicated tables, or with stated or fitted demand the most margin.",
    )
    volume_floor: float | None = Field(None, gt=0, lt=1.5, description="The least volume, as a share of today's.")
    level_bound: float = Field(0.15, ge=0, lt=1, description="The most that one level's relativity may move.")
    policy_bound: float | None = Field(
        None,
        ge=0.005,
        lt=1,
        description="The most that a policy may move from today's tariff, which may not be what it paid.",
    )
    renewal_rule: RenewalRule | None = None
    tables: list[TableJudgement] = []
    frontier: list[_Ratio] = Field(
        [0.68, 0.70, 0.72, 0.74, 0.76],
        max_length=50,
        description="Loss ratios to solve for, besides those around today's.",
    )
    max_bands: int = Field(
        16, ge=2, le=50, description="The most bands in a numeric feature's table, or groups in a large factor's."
    )
    max_interactions: int = Field(4, ge=0, le=10, description="The most two-way tables.")

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.target_loss_ratio is not None and self.points_below_today is not None:
            raise ValueError("give target_loss_ratio or points_below_today, but not both")
        return self

    @model_validator(mode="after")
    def _each_table_once(self) -> Self:
        for number, judgement in enumerate(self.tables):
            if any(set(judgement.feature) == set(earlier.feature) for earlier in self.tables[:number]):
                raise ValueError(f"tables lists {judgement.name} twice; put both judgements on one line")
        return self

    @property
    def levels_named(self) -> dict[str, list[str]]:
        return {judgement.name: sorted(judgement.levels) for judgement in self.tables if judgement.levels}

    @property
    def for_layout(self) -> Rates:
        """Only what shapes the technical tables."""
        return Rates(max_bands=self.max_bands, max_interactions=self.max_interactions, renewal_rule=self.renewal_rule)

    @property
    def for_indication(self) -> Rates:
        """Without the judgements on tables, which cannot move it."""
        return self.model_copy(update={"tables": []})

    @property
    def target_is_assumed(self) -> bool:
        return self.expenses is None and self.target_loss_ratio is None and self.points_below_today is None
