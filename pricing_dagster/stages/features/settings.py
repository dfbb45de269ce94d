"""The `features` section of `review.yaml`."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from pricing_dagster.core.section import Name, Names, Section

MAX_FEATURES = 500


@dataclass(frozen=True)
class Coding:
    """What judgements on the models ask of a feature's codes: the edges of bands, and the values that they name."""

    cuts: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()
    is_ordered: bool = False


class Features(Section):
    """What a risk is priced on: columns of the policy file, or columns that transforms add."""

    transforms: str | None = Field(None, description="A Python file in the project that defines TRANSFORMS.")
    numeric: Names = Field([], description="Features with an order, fitted as curves.")
    categorical: Names = Field([], description="Features with levels.")
    monotone: dict[Name, Literal["increasing", "decreasing"]] = Field(
        {}, description="Numbers, or levels with an order, along which the price may move only one way."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [name.casefold() for name in ("policy_row", *self.names)]
        if not 0 < len(self.names) <= MAX_FEATURES:
            raise ValueError(f"list from 1 to {MAX_FEATURES} features under numeric and categorical")
        for name in (name for name in self.names if names.count(name.casefold()) > 1):
            raise ValueError(f"{name!r} is listed twice, or is the reserved name policy_row; keep one")
        return self

    @property
    def names(self) -> list[str]:
        return [*self.numeric, *self.categorical]

    @property
    def directions(self) -> dict[str, int]:
        return {name: 1 if way == "increasing" else -1 for name, way in self.monotone.items()}
