"""Newton's method over blocks of terms, and the choice of which terms stay."""

import numpy as np

from pricing_dagster.core.arrays import Floats, chunks, look_up, total_by
from pricing_dagster.stages.glm.blocks import Block, into_blocks
from pricing_dagster.stages.glm.rows import Rows
from pricing_dagster.stages.glm.terms import Term, period_term

_OCCAM = 1.0  # what choosing a term's variances from the data costs its log evidence
_SHARES = np.linspace(0.025, 0.975, 20)
_WATCHED_ROWS = 5_000
_STALE = 0.25  # the share of the information that may move between rows before the curvature is taken again
_PRIOR_ROWS = 10  # a few costs can be fitted exactly by luck, so their scatter about a flat rate keeps this weight


def _likelihood_over_wald(term: Term, expected_claims: Floats) -> float:
    """What dropping a term costs the Poisson likelihood, over what its curvature says: (E t + ln E e^-t) / (var t / 2).

    Curvature understates a level that has no claims (Hauck and Donner, 1977), and overstates a tiny one that has some.
    """
    share = total_by(term.codes, expected_claims, term.size) / expected_claims.sum()
    effect = term.table(term.coefficients)[share > 0]
    share = share[share > 0]
    effect = effect - share @ effect
    variance = float(share @ effect**2)
    return float(np.log(share @ np.exp(-effect)) / (variance / 2)) if variance > 1e-6 else 1.0


class Solver:
    """A fit in progress: its terms, and each row's prediction."""

    def __init__(self, rows: Rows, offset: Floats | None = None) -> None:
        self.rows = rows
        self.terms = [period_term(rows.period)]
        offset = np.zeros(len(rows)) if offset is None else offset
        self.log_predicted = offset + np.log(rows.level(np.exp(offset)))
        self.predicted = np.exp(self.log_predicted)
        self.blocks: list[Block] = []
        self.dispersion = rows.dispersion(self.predicted)
        self._flat_dispersion = self.dispersion
        self._measured_at = self._watched_information()

    def _watched_information(self) -> Floats:
        at = slice(None, None, len(self.rows) // _WATCHED_ROWS + 1)
        return self.rows.take(at).information(self.predicted[at])

    @property
    def is_stale(self) -> bool:
        """Whether the predictions have left the curvature behind, as when a few risks have all the claims."""
        moved = np.abs(self._watched_information() - self._measured_at).sum()
        return bool(moved > _STALE * self._measured_at.sum())

    def measure(self, terms: list[Term] | None = None) -> None:
        """Take the curvature afresh, for all terms or for some while the rest hold still."""
        chosen = self.terms if terms is None else [self.terms[0], *terms]
        self.dispersion = self.rows.dispersion(self.predicted)
        if not self.rows.is_poisson:
            self.dispersion += (self._flat_dispersion - self.dispersion) * _PRIOR_ROWS / (len(self.rows) + _PRIOR_ROWS)
        self.blocks = into_blocks(chosen, self.rows.information(self.predicted))
        self._measured_at = self._watched_information()

    def sweep(self, updates: int = 0) -> float:
        """One Newton step in each block, after `updates` of its variances. Returns the log-likelihood gained."""
        gained = 0.0
        for block in self.blocks:
            pull = block.pull(self.rows.score(self.predicted))
            if updates:
                block.estimate_variances(pull, self.dispersion, updates)
            gained += self._step(block, block.target(pull, self.dispersion))
        return gained

    def settle(self, tolerance: float = 0.3) -> None:
        for _ in range(12):
            if self.sweep() < tolerance:
                return

    def _step(self, block: Block, target: Floats) -> float:
        start, prior = block.coefficients, block.prior
        change = target - start
        moves = zip(block.terms, block.places, strict=True)
        shift = look_up(((term.table(change[place]), term.codes) for term, place in moves), len(self.rows))

        def objective(log_predicted: Floats, predicted: Floats, coefficients: Floats) -> float:
            penalty = float((coefficients**2 / prior).sum()) / 2
            loss = sum(self.rows.take(at).loss(log_predicted[at], predicted[at]).sum() for at in chunks(len(shift)))
            return float(loss) / self.dispersion + penalty

        before = objective(self.log_predicted, self.predicted, start)
        longest = min(1.0, 4 / max(shift.max(), -shift.min(), 1e-12))
        for length in longest * 0.5 ** np.arange(8):
            log_predicted = self.log_predicted + length * shift
            predicted = np.exp(log_predicted)
            after = objective(log_predicted, predicted, start + length * change)
            if after <= before:
                self.log_predicted, self.predicted = log_predicted, predicted
                for term, place in zip(block.terms, block.places, strict=True):
                    term.coefficients = term.coefficients + length * change[place]
                return before - after
        return 0.0

    def add_offset(self, shift: Floats) -> None:
        self.log_predicted = self.log_predicted + shift
        self.predicted = np.exp(self.log_predicted)

    def drop(self, terms: list[Term]) -> None:
        if terms:
            self.add_offset(-look_up(((term.table(term.coefficients), term.codes) for term in terms), len(self.rows)))
            self.terms = [term for term in self.terms if term not in terms]

    def weigh_evidence(self) -> None:
        score = self.rows.score(self.predicted)
        if self.rows.is_poisson:
            information = self.rows.information(self.predicted)
            for term in self.terms[1:]:
                term.likelihood_over_wald = _likelihood_over_wald(term, information)
        for block in self.blocks:
            block.weigh_evidence(block.pull(score), self.dispersion)

    def keep_credible(self, terms: list[Term]) -> None:
        """Shrink each term by the chance that it is real, and drop the unlikely.

        The share of real terms is learned too: among sixty features of noise a weak effect is
        dropped, and among ten that matter it is kept. With no evidence for any, all go.
        """
        self.weigh_evidence()
        log_odds = np.array([term.evidence for term in terms]) - _OCCAM
        either = np.logaddexp(np.log1p(-_SHARES)[:, None], np.log(_SHARES)[:, None] + log_odds)
        by_share = either.sum(axis=1)
        overall = np.logaddexp.reduce(by_share)
        chance = np.exp(by_share - overall) @ np.exp(np.log(_SHARES)[:, None] + log_odds - either)
        if overall - np.log(len(_SHARES)) < np.log(2):
            chance[:] = 0
        for term, real in zip(terms, chance, strict=True):
            term.variances = term.variances * real
        self.drop([term for term, real in zip(terms, chance, strict=True) if real < 0.2 or term.evidence < 0.02])
