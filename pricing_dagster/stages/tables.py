"""A set of tables at fixed versions, and the objects that stages work with, each built once."""

from collections.abc import Callable, Hashable, Mapping, MutableMapping
from typing import Any

import polars as pl

from pricing_dagster.core.arrays import Ints, Mask
from pricing_dagster.core.columns import Columns
from pricing_dagster.stages.features.spec import FeatureSpec, apply_spec
from pricing_dagster.stages.folds.book import Book, parent_basis
from pricing_dagster.stages.losses.peril import PerilExperience, peril_experiences
from pricing_dagster.stages.models.pricing import PricingModels
from pricing_dagster.stages.models.validation import Validation

# The tables behind each object.
BOOK = ("experience", "periods", "cv_folds", "fold_blocks", "year_weights")
CODES = ("features", "feature_spec")
PERILS = (*BOOK, "capped_claims", "adjusted_experience")
PROJECTION = ("trend", "steps", "seasons")
MODELS = ("feature_spec", "frequency_model", "severity_model")
PRICED = (*PERILS, *CODES, *MODELS)


class Tables:
    """Only tables in `hashes` can be read, so a step cannot depend on one that it does not declare."""

    def __init__(
        self, hashes: Mapping[str, str], load: Callable[[str], Columns], memo: MutableMapping[Hashable, Any]
    ) -> None:
        self._hashes, self._load, self._memo = hashes, load, memo
        self._passing: dict[Hashable, Any] = {}

    def __call__(self, name: str) -> pl.DataFrame:
        return self.columns(name).frame()

    def columns(self, name: str) -> Columns:
        """How a table with a row for each term should be read."""
        if name not in self._hashes:
            raise KeyError(f"{name} is not among these tables")
        return self._load(name)

    def row(self, name: str) -> dict[str, Any]:
        return self(name).row(0, named=True)

    def once[Built](
        self, what: Hashable, names: tuple[str, ...], build: Callable[[], Built], *, keep: bool = True
    ) -> Built:
        """Built once for the whole run or, if it is not to be kept, once for each step."""
        key, memo = (what, *(self._hashes[name] for name in names)), self._memo if keep else self._passing
        try:
            built: Built = memo[key]
        except KeyError:
            pass
        else:
            return built
        built = memo[key] = build()
        return built

    @property
    def edition(self) -> Hashable:
        return tuple(self._hashes.items())

    @property
    def book(self) -> Book:
        return self.once(
            "book",
            BOOK,
            lambda: Book(
                self.columns("experience"),
                self("periods"),
                self("cv_folds"),
                self("fold_blocks")["block"].to_numpy(),
                self("year_weights"),
            ),
        )

    def spec(self, basis: str) -> FeatureSpec:
        return self.once(
            ("spec", basis),
            ("feature_spec",),
            lambda: FeatureSpec.from_json(self("feature_spec").filter(basis=basis)["spec"][0]),
        )

    def codes(self, basis: str) -> Ints:
        return self.once(("codes", basis), CODES, lambda: apply_spec(self.spec(basis), self.columns("features")))

    @property
    def peril_names(self) -> list[str]:
        return self.columns("adjusted_experience")["peril"].unique(maintain_order=True).to_list()

    def perils(self, basis: str) -> dict[str, PerilExperience]:
        return self.once(
            ("perils", basis),
            PERILS,
            lambda: peril_experiences(self.book, self("capped_claims"), self("adjusted_experience"), basis),
        )

    def models(self, name: str) -> PricingModels:
        """A basis's models, or a fold's."""
        spec = self.spec(parent_basis(name))
        return self.once(
            ("models", name),
            MODELS,
            lambda: PricingModels.from_tables(spec, self("frequency_model"), self("severity_model"), name),
        )

    def estimates(self, name: str) -> PricingModels:
        """The same models' additive parts, as they would be without any judgement."""
        spec = self.spec(parent_basis(name))
        return PricingModels.from_tables(spec, self("frequency_model"), self("severity_model"), name, estimated=True)

    def _validation(self, name: str, blocks: Mask, *, glm: bool = False) -> Validation:
        basis = parent_basis(name)
        return self.once(
            (name, blocks.tobytes(), glm),
            PRICED,
            lambda: Validation(self.book, self.perils(basis), self.models(name), self.codes(basis), blocks, glm),
            keep=not self.book.experience.is_large,
        )

    @property
    def holdout(self) -> Validation:
        return self._validation("judged", self.book.holdout)

    @property
    def holdout_glm(self) -> Validation:
        return self._validation("judged", self.book.holdout, glm=True)

    @property
    def release(self) -> Validation:
        """The released models on all the experience."""
        return self._validation("release", self.book.training("release"))

    @property
    def latest(self) -> Validation:
        """The released models on the book as it stands."""
        return self._validation("release", self.book.latest)

    def folds(self, role: str | None = None) -> dict[str, Validation]:
        return {name: self._validation(name, valid) for name, _, valid in self.book.folds(role)}
