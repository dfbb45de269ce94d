"""The `reports` section of `review.yaml`."""

from pydantic import Field

from pricing_dagster.core.section import Section


class Reports(Section):
    """The committee pack."""

    currency: str = Field("", max_length=4, description="The sign to put before amounts, such as £.")
