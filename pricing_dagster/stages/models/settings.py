"""The `models` section of `review.yaml`."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, model_validator

from pricing_dagster.core.levels import level_key
from pricing_dagster.core.section import Level, Name, Reason, Relativity, Section, Statement
from pricing_dagster.stages.features.settings import Coding

MAX_BANDS = 100
_Target = Literal["frequency", "severity"]


class _Judgement(Section):
    peril: str | None = Field(None, description="By default every peril.")
    target: _Target | None = Field(None, description="By default both.")
    reason: Reason

    @property
    def is_for_whole_price(self) -> bool:
        """Only such a judgement can be written into the rating tables, which are for all perils together."""
        return self.peril is None and self.target is None

    def applies_to(self, peril: str, target: str) -> bool:
        return (self.peril or peril).casefold() == peril.casefold() and self.target in (None, target)

    def overlaps(self, other: _Judgement) -> bool:
        return self.applies_to(other.peril or self.peril or "", other.target or self.target or "")


class FactorJudgement(_Judgement):
    """How one feature is treated."""

    feature: Name = Field(description="A feature or, for a control, any column of the policy file.")
    use: bool = Field(True, description="false leaves it out of these models.")
    fixed: dict[Level, Relativity] | None = Field(
        None,
        min_length=1,
        description="{level: relativity}, for every level. A number's relativity holds up to the next number listed.",
    )
    control: bool = Field(False, description="Fitted, so that no other feature stands in for it, and not charged for.")
    bands: list[float] | None = Field(
        None, min_length=1, max_length=MAX_BANDS, description="For a number, where each band after the first begins."
    )
    groups: dict[Level, list[Level]] | None = Field(
        None, min_length=1, description="{name: the levels that share its relativity}. Other levels stay apart."
    )
    order: list[Level] | None = Field(
        None, min_length=2, max_length=MAX_BANDS, description="Every level, in order. They are fitted as a curve."
    )
    smoothing: float | None = Field(
        None, ge=-4, le=8, description="Steps more, or less, than the data choose. Each is ten times the penalty."
    )

    @property
    def treatments(self) -> list[str]:
        given = {"use": not self.use, "control": self.control, "smoothing": self.smoothing is not None}
        listed = ("fixed", "bands", "groups", "order")
        return [name for name in listed if getattr(self, name)] + [name for name, is_on in given.items() if is_on]

    @property
    def levels(self) -> list[str]:
        """Those that it names."""
        grouped = [level for members in (self.groups or {}).values() for level in members]
        return [*(self.fixed or ()), *grouped, *(self.order or ())]

    def for_target(self, target: str) -> FactorJudgement:
        """A scale for frequency and severity together is applied once, to frequency."""
        is_taken = self.fixed and self.target is None and target == "severity"
        return self.model_copy(update={"fixed": None, "use": False}) if is_taken else self

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if not self.treatments:
            raise ValueError(
                f"say what to do with {self.feature}: use, fixed, control, bands, groups, order or smoothing"
            )
        _require_compatible(self, self)
        if self.bands and any(low >= high for low, high in pairwise(self.bands)):
            raise ValueError(f"the bands of {self.feature} must rise; list each number once, lowest first")
        keys = [level_key(level) for level in self.levels]
        for level, key in zip(self.levels, keys, strict=True):
            if keys.count(key) > 1:
                raise ValueError(f"the level {level!r} of {self.feature} is listed twice; keep one")
        if self.order and not self.is_for_whole_price:
            raise ValueError(f"the order of {self.feature} holds for every model; remove peril and target from it")
        return self


def _require_compatible(one: FactorJudgement, other: FactorJudgement) -> None:
    """A model may leave out a feature that the others band or smooth. No other two lines may contradict each other."""
    given = one.treatments if one is other else one.treatments + other.treatments
    is_exception = one is not other and "use" in given and not {"fixed", "control"} & set(given)
    if is_exception:
        return
    is_repeated = len(set(given)) < len(given)
    excludes_the_rest = len(given) > 1 and bool({"use", "fixed"} & set(given))
    codings = {"bands", "groups", "order"} & set(given)
    if is_repeated or excludes_the_rest or len(codings) > 1:
        raise ValueError(f"{one.feature} is given {' and '.join(given)} for the same model; keep one")


class InteractionJudgement(_Judgement):
    """Two features whose effects must, or must not, depend on each other."""

    features: list[Name] = Field(min_length=2, max_length=2, description="The two.")
    use: bool = Field(True, description="true fits it however weak the evidence, and false forbids it.")

    @model_validator(mode="after")
    def _two_features(self) -> Self:
        if self.features[0] == self.features[1]:
            raise ValueError(f"{self.features[0]} is listed twice; name two features")
        return self


class Models(Section):
    """Tuning, and judgements on the models. Frequency and severity each have a study for each peril."""

    trials: int = Field(20, ge=0, le=1_000, description="Optuna trials in each study. With 0 the models stay additive.")
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds Optuna and CatBoost.")
    factors: list[FactorJudgement] = []
    interactions: list[InteractionJudgement] = []
    towards_current_tariff: Statement | None = Field(
        None, description="Why prices should start from today's relativities, and leave them only on evidence."
    )
    candidates: list[Name] = Field(
        [], max_length=100, description="Columns that are not features, to see actual over expected on."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for number, one in enumerate(self.factors):
            for other in self.factors[:number]:
                if one.feature == other.feature and one.overlaps(other):
                    _require_compatible(one, other)
        for number, pair in enumerate(self.interactions):
            for earlier in self.interactions[:number]:
                if set(pair.features) == set(earlier.features) and pair.overlaps(earlier):
                    raise ValueError(f"the interaction of {' and '.join(pair.features)} is given twice; keep one")
            for factor in self.factors:
                is_unfitted = bool(factor.fixed) or not factor.use
                if is_unfitted and pair.use and factor.feature in pair.features and pair.overlaps(factor):
                    raise ValueError(f"{factor.feature} is fixed or left out, so it can have no interaction")
        return self

    @property
    def controls(self) -> list[str]:
        return list(dict.fromkeys(factor.feature for factor in self.factors if factor.control))

    @property
    def codings(self) -> dict[str, Coding]:
        """What each feature's codes must keep apart, for these judgements to hold exactly."""
        return {name: coding for name, coding in self._codings() if coding != Coding()}

    def _codings(self) -> Iterator[tuple[str, Coding]]:
        for name in dict.fromkeys(factor.feature for factor in self.factors):
            own = [factor for factor in self.factors if factor.feature == name]
            order = next((factor.order for factor in own if factor.order), None)
            levels = order or [level for factor in own for level in factor.levels]
            cuts = sorted({cut for factor in own for cut in factor.bands or ()})
            yield name, Coding(tuple(cuts), tuple(dict.fromkeys(levels)), is_ordered=order is not None)

    @property
    def for_fitting(self) -> Models:
        """Without what changes no model."""
        return self.model_copy(update={"candidates": []})

    @property
    def for_tables(self) -> Models:
        """The judgements that the rating tables follow."""
        factors = [factor for factor in self.factors if factor.is_for_whole_price]
        return Models(factors=factors, interactions=[pair for pair in self.interactions if pair.is_for_whole_price])

    def of(self, peril: str, target: str) -> Models:
        """With only the judgements on one model."""
        factors = [factor.for_target(target) for factor in self.factors if factor.applies_to(peril, target)]
        interactions = [pair for pair in self.interactions if pair.applies_to(peril, target)]
        return self.model_copy(update={"factors": factors, "interactions": interactions})

    def has_judgements_on(self, peril: str) -> bool:
        named = (judgement.peril or peril for judgement in (*self.factors, *self.interactions))
        return bool(self.towards_current_tariff) or peril.casefold() in map(str.casefold, named)

    @property
    def without_reasons(self) -> str:
        """As JSON. Settings that agree on this give the same models."""
        reasons = {"__all__": {"reason"}}
        return self.model_dump_json(exclude={"factors": reasons, "interactions": reasons})

    @property
    def perils_named(self) -> list[str]:
        return [judgement.peril for judgement in (*self.factors, *self.interactions) if judgement.peril]
