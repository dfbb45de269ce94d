"""The `rates` section of `review.yaml`."""

import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pricing_dagster.core.section import Mapping, Names, Reason, Section, Statement
from pricing_dagster.stages.ingest.settings import Format

ASSUMED = {"target_loss_ratio": 0.70, "expenses": 0.0, "retention": 0.85, "elasticity": -1.0}
_Ratio = Annotated[float, Field(gt=0.05, lt=2)]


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

    @property
    def target_is_assumed(self) -> bool:
        return self.expenses is None and self.target_loss_ratio is None and self.points_below_today is None
