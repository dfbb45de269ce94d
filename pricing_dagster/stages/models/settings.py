"""The `models` section of `review.yaml`."""

from pydantic import Field

from pricing_dagster.core.section import Section


class Models(Section):
    """Tuning. Frequency and severity each have a study for each peril."""

    trials: int = Field(20, ge=0, le=1_000, description="Optuna trials in each study. With 0 the models stay additive.")
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds Optuna and CatBoost.")
