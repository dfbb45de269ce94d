"""The `governance` section of `review.yaml`."""

from datetime import date
from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from pricing_dagster.core.section import Reason, Section

Metric = Literal["lorenz_gini", "r2", "rmse", "mae", "mape", "poisson_deviance", "gamma_deviance"]
METRICS: tuple[Metric, ...] = get_args(Metric)
SCORES = ("lorenz_gini", "r2")


class Bound(Section):
    """A score has a floor, and an error a ceiling."""

    min_score: float | None = Field(None, le=1, description="For lorenz_gini and r2.")
    max_error: float | None = Field(None, gt=0, description="For the other metrics.")


class Waiver(Section):
    """A known departure that does not block the release. The gate still shows as failed, and as waived."""

    gate: str = Field(description="A built-in gate, or one of the project's own.")
    subject: str | None = Field(
        None, description="As in the gates table. Without it, only a result that has no subject is covered."
    )
    ceiling: float | None = Field(
        None,
        description="The worst figure that is covered, as the gates table gives it: 1.4 for calibration at 140%, or "
        "0.8 for coverage at 80%. Without it, only a result that has no figure is covered.",
    )
    expires: date = Field(description="The last valuation date that it covers, and the last day to approve under it.")
    reason: Reason


class Governance(Section):
    """Each gate's threshold. A gate fails only where the departure is also statistically clear."""

    gates: str | None = Field(None, description="A Python file in the project that defines gates of its own.")
    waivers: list[Waiver] = []
    performance: dict[Metric, Bound] = Field(
        {}, description="Bounds on holdout metrics. lorenz_gini has a floor of 0 unless given."
    )
    challenger: float = Field(
        0.005, ge=0, lt=1, description="How much more deviance than a rival is material, as a share."
    )
    calibration: float = Field(0.05, gt=0, lt=1, description="Actual over expected, for the book.")
    calibration_by_band: float = Field(
        0.10, gt=0, lt=1, description="The same for each fifth of risks, relative to the book."
    )
    stability: float = Field(0.10, gt=0, lt=1, description="The greatest fall in Gini from one fold to a later one.")
    loss_ratio_parity: float = Field(
        0.10, gt=0, le=2, description="The gap between groups in premium over expected loss."
    )
    group_mean_gap: float = Field(0.10, gt=0, le=2, description="The gap in mean price. It only warns.")
    calibration_parity: float = Field(0.10, gt=0, le=2, description="The gap in actual over expected.")
    error_parity: float = Field(0.20, gt=0, le=2, description="The gap in mean error for each unit of expected cost.")
    proxy: float = Field(
        0.50, gt=0, le=5, description="A feature's gap in mean SHAP value over its mean size. It only warns."
    )
    robustness: float = Field(
        0.10, gt=0, lt=1, description="The mean change in price when a numeric feature moves by 2%."
    )
    drift_warn: float = Field(0.10, gt=0, description="The stability index at which drift warns.")
    drift: float = Field(0.25, gt=0, description="The stability index at which it fails.")
    maturity: float = Field(0.20, gt=0, lt=1, description="How far the latest claims may fall short.")
    unexplained_experience: float = Field(
        0.25, gt=0, description="How far frequency or severity may move in a year, net of mix and trend."
    )
    development: float = Field(
        0.05, gt=0, lt=1, description="The standard error of a tail, and how far claims stated to be final may move."
    )
    trend: float = Field(0.30, gt=0, description="The steepest yearly trend that is projected without a selection.")
    premium: float = Field(0.01, gt=0, lt=1, description="The share of the latest year's premium that may be in doubt.")
    rate_level: float = Field(
        0.02, gt=0, lt=1, description="How far the declared rate changes may be from those that the policy file shows."
    )
    current_tariff: float = Field(
        0.02, gt=0, lt=1, description="How far a supplied tariff may be from the premium charged, in total."
    )

    @model_validator(mode="after")
    def _bounds_of_the_right_kind(self) -> Self:
        for metric, bound in self.performance.items():
            needed, other = ("min_score", "max_error") if metric in SCORES else ("max_error", "min_score")
            if getattr(bound, needed) is None or getattr(bound, other) is not None:
                raise ValueError(f"performance.{metric} takes {needed} and not {other}")
        if self.drift_warn > self.drift:
            raise ValueError("drift_warn is above drift; lower it")
        return self
