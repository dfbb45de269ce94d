"""The `folds` section of `review.yaml`."""

from pydantic import Field

from pricing_dagster.core.section import Section


class Folds(Section):
    """Walk-forward validation. The last fold validates on the holdout, and the one before on the calibration period."""

    count: int = Field(3, ge=3, le=10, description="Folds. All but the last two tune.")
    ibnr_buffer_months: int = Field(6, ge=0, le=36, description="The gap between a fold's training and its validation.")
    least_training_months: int = Field(18, ge=1, description="The least that a walk-forward fold may tune on.")
    seed: int = Field(0, ge=0, description="Seeds a split that is not by time.")
