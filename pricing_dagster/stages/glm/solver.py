"""Newton's method over blocks of terms. docs/additive-model.md has the equations."""

import numpy as np

from pricing_dagster.core.arrays import Floats, chunks, look_up
from pricing_dagster.stages.glm.blocks import Block, into_blocks
from pricing_dagster.stages.glm.rows import Rows
from pricing_dagster.stages.glm.terms import Term, period_term

MAX_SWEEPS = 12
MAX_REMEASUREMENTS = 8
VARIANCE_UPDATES = 5  # before each Newton step, while the variances are being estimated
TOLERANCE = 0.3  # a sweep that gains less penalised log-likelihood than this has converged
_MAX_LOG_STEP = 4  # the most that one step may move any row's log prediction
_STEP_LENGTHS = 0.5 ** np.arange(8)
_ROUNDING = 1e-12  # of the objective. Were a last small step left to rounding, two processors would differ.
_MONITORED_ROWS = 5_000
_STALE_SHARE = 0.25  # of the Fisher weights, which may move between rows before the curvature is measured again
_PRIOR_ROWS = 10  # a few costs can be fitted exactly by chance, so their dispersion about a flat rate keeps this weight


class Solver:
    """A fit in progress: its terms, and each row's prediction. The first term holds the periods' levels.

    `converged` turns false, and stays so, when a loop gives up before it meets its test.
    """

    def __init__(self, rows: Rows, offset: Floats | None = None) -> None:
        self.rows = rows
        self.terms = [period_term(rows.period)]
        offset = np.zeros(len(rows)) if offset is None else offset
        self.log_predicted = offset + np.log(rows.level(np.exp(offset)))
        self.predicted = np.exp(self.log_predicted)
        self.blocks: list[Block] = []
        self.dispersion = rows.dispersion(self.predicted)
        self.converged = True
        self._flat_dispersion = self.dispersion
        self._measured_information = self._monitored_information()
        self._has_stalled = False

    def _monitored_information(self) -> Floats:
        sample = slice(None, None, len(self.rows) // _MONITORED_ROWS + 1)
        return self.rows.take(sample).information(self.predicted[sample])

    @property
    def is_stale(self) -> bool:
        """Whether the predictions have moved far since the curvature was measured, as when few risks have claims."""
        moved = np.abs(self._monitored_information() - self._measured_information).sum()
        return bool(moved > _STALE_SHARE * self._measured_information.sum())

    def measure(self) -> None:
        """Estimate the dispersion, and the curvature of the likelihood, at the present predictions."""
        self.dispersion = self.rows.dispersion(self.predicted)
        if not self.rows.is_poisson:
            self.dispersion += (self._flat_dispersion - self.dispersion) * _PRIOR_ROWS / (len(self.rows) + _PRIOR_ROWS)
        self.blocks = into_blocks(self.terms, self.rows.information(self.predicted))
        self._measured_information = self._monitored_information()

    def sweep(self, updates: int = 0) -> float:
        """One Newton step in each block, after `updates` of its variances. Returns the log-likelihood gained."""
        gained = 0.0
        self._has_stalled = False
        for block in self.blocks:
            right_side = block.right_side(self.rows.score(self.predicted))
            if updates:
                block.estimate_variances(right_side, self.dispersion, updates)
            gained += self._step(block, block.target(right_side, self.dispersion))
        return gained

    def refresh_curvature(self) -> None:
        """Measure and sweep until the curvature, on which the variances rest, is that of the predictions."""
        for _ in range(MAX_REMEASUREMENTS):
            if not self.is_stale:
                return
            self.measure()
            self.sweep(updates=VARIANCE_UPDATES)
        if self.is_stale:
            self.converged = False

    def settle(self) -> None:
        """Sweep, with the variances held, until the coefficients stop moving."""
        for _ in range(MAX_SWEEPS):
            if self.sweep() < TOLERANCE:
                if self._has_stalled:
                    self.converged = False
                return
        self.converged = False

    def _step(self, block: Block, target: Floats) -> float:
        """Move towards `target`, halving the step until it does no harm. Returns the log-likelihood gained."""
        start = block.coefficients
        prior = block.prior
        change = target - start
        moves = zip(block.terms, block.places, strict=True)
        shift = look_up(((term.table(change[place]), term.codes) for term, place in moves), len(self.rows))

        def objective(log_predicted: Floats, predicted: Floats, coefficients: Floats) -> float:
            penalty = float((coefficients**2 / prior).sum()) / 2
            loss = sum(self.rows.take(at).loss(log_predicted[at], predicted[at]).sum() for at in chunks(len(shift)))
            return float(loss) / self.dispersion + penalty

        before = objective(self.log_predicted, self.predicted, start)
        longest = min(1.0, _MAX_LOG_STEP / max(shift.max(), -shift.min(), 1e-12))
        for length in longest * _STEP_LENGTHS:
            log_predicted = self.log_predicted + length * shift
            predicted = np.exp(log_predicted)
            after = objective(log_predicted, predicted, start + length * change)
            if after <= before + _ROUNDING * abs(before):
                self.log_predicted = log_predicted
                self.predicted = predicted
                for term, place in zip(block.terms, block.places, strict=True):
                    term.coefficients = term.coefficients + length * change[place]
                return max(before - after, 0.0)
        # Rounding can refuse every step at the optimum. Anywhere else, the slope still promises a gain.
        slope = self.rows.score(self.predicted) @ shift / self.dispersion - (start / prior) @ change
        if not np.isfinite(slope) or abs(slope) / 2 > TOLERANCE:
            self._has_stalled = True
        return 0.0

    def add_offset(self, shift: Floats) -> None:
        self.log_predicted = self.log_predicted + shift
        self.predicted = np.exp(self.log_predicted)

    def drop(self, terms: list[Term]) -> None:
        """Take terms out of the model and of the predictions. The blocks are out of date until `measure`."""
        if terms:
            self.add_offset(-look_up(((term.table(term.coefficients), term.codes) for term in terms), len(self.rows)))
            self.terms = [term for term in self.terms if term not in terms]
