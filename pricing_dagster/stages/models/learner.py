"""Tuning and fitting one peril's frequency or severity, with an actuary's judgements and without them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, Mask
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.rows import Rows
from pricing_dagster.stages.losses.peril import PerilExperience, Target
from pricing_dagster.stages.models.current_tariff import borne_out
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.models.training import Fit, add_trees, fit_relativities
from pricing_dagster.stages.models.treatment import Shape
from pricing_dagster.stages.models.trees import Trees
from pricing_dagster.stages.models.tuning import Choice, Study, tune


@dataclass(frozen=True)
class Learner:
    """The first `priced` of `features` and `codes` are the review's features, and any others are controls.

    `settings` has only this model's judgements, and `centre` the log relativities that it is shrunk towards, if any.
    """

    peril: PerilExperience
    target: Target
    features: Sequence[Feature]
    codes: Ints
    priced: int
    settings: Models
    centre: Sequence[Floats] = ()

    @property
    def experience(self) -> tuple[Target, bytes]:
        """What it learns from, besides the book's terms and their features."""
        return self.target, self.peril.digest(self.target)

    def _shape(self, rows: Rows) -> Shape:
        return Shape.of(self.features, self.priced, self.settings, borne_out(self.centre, rows))

    def _rows(self, blocks: Mask) -> Rows:
        return self.peril.rows(self.target, blocks, self.codes)

    def _excess(self, blocks: Mask) -> Floats | None:
        return self.peril.priced_excess(blocks) if self.target == "severity" else None

    def tune(self, folds: Sequence[tuple[Mask, Mask]]) -> Study:
        splits = []
        features = self.features
        for train, valid in folds:
            rows = self._rows(train)
            shape = self._shape(rows)
            features = shape.features
            splits.append((shape.rows(rows), shape.rows(self._rows(valid))))
        return tune(splits, features, self.settings.trials, self.settings.seed)

    def fit(self, blocks: Mask, choice: Choice | None) -> Fit:
        """With the judgements, and the trees that tuning chose."""
        rows = self._rows(blocks)
        shape = self._shape(rows)
        shaped = shape.rows(rows)
        excess = self._excess(blocks)
        if excess is not None:
            excess = excess / shape.offset(rows.codes)
        fit = fit_relativities(shaped, shape.features, excess, is_departure=bool(self.centre))
        fit = add_trees(fit, shaped, shape.features, choice, self.settings.seed)
        trees = fit.trees
        if trees:
            trees = replace(trees, inputs=trees.inputs.recoded([treatment.code for treatment in shape.treatments]))
        large = shape.restored(fit.large, rows, with_offsets=False) if fit.large else None
        return replace(fit, additive=shape.restored(fit.additive, rows), large=large, trees=trees)

    def estimate(self, blocks: Mask) -> Fit:
        """The additive model that the data alone would give."""
        rows = self.peril.rows(self.target, blocks, self.codes[: self.priced])
        return fit_relativities(rows, self.features[: self.priced], self._excess(blocks))

    def held(self, trees: Trees, fitted_to: Sequence[Feature]) -> Trees:
        """Another review's trees in these codes, blind to what the judgements keep from trees."""
        former = [old.codes_for(new) for old, new in zip(fitted_to, self.features, strict=False)]
        inputs = trees.inputs.recoded(former)
        treatments = Shape.of(self.features, self.priced, self.settings, self.centre).treatments
        values = []
        for index, own in zip(inputs.features, inputs.values, strict=True):
            group = treatments[index].code * treatments[index].feature.guidance.is_for_trees
            middles = {code: np.median(own[group == code]) for code in np.unique(group)}
            values.append(np.array([middles[code] for code in group], dtype=np.float32))
        return replace(trees, inputs=replace(inputs, values=tuple(values)))
