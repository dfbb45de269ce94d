"""The `intervals` section of `review.yaml`."""

from typing import Literal

from pydantic import Field

from pricing_dagster.core.section import Section


class Intervals(Section):
    """Intervals for the cost of a claim and for a policy's annual loss."""

    level: float = Field(0.9, ge=0.5, le=0.999, description="The share of outcomes that an interval should cover.")
    score: Literal["raw", "pearson", "pearson_weighted", "deviance"] = Field(
        "pearson_weighted", description="The conformal score."
    )
    referral_share: float = Field(0.1, ge=0, le=0.5, description="The share of the book to refer as most uncertain.")
