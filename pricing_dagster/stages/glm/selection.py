"""Which terms stay in the model, by their evidence: the log marginal likelihood that each adds."""

import numpy as np

from pricing_dagster.core.arrays import Floats, total_by
from pricing_dagster.stages.glm.solver import Solver
from pricing_dagster.stages.glm.terms import Term

_SELECTION_PENALTY = 1.0  # taken off a term's evidence, since its variances were chosen to suit the data
_REAL_SHARES = np.linspace(0.025, 0.975, 20)  # the share of terms that are real: each as likely, before the data
_LEAST_BAYES_FACTOR = 2  # for some terms being real, against none
_LEAST_CHANCE = 0.2
_LEAST_EVIDENCE = 0.02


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


def weigh_evidence(solver: Solver) -> None:
    """Set each term's `evidence`."""
    score = solver.rows.score(solver.predicted)
    if solver.rows.is_poisson:
        information = solver.rows.information(solver.predicted)
        for term in solver.terms[1:]:
            term.likelihood_over_wald = _likelihood_over_wald(term, information)
    for block in solver.blocks:
        block.weigh_evidence(block.right_side(score), solver.dispersion)


def _chances_of_being_real(log_bayes_factors: Floats) -> Floats:
    """Each term's posterior probability, averaged over the unknown share of terms that are real."""
    log_if_real = np.log(_REAL_SHARES)[:, None] + log_bayes_factors
    log_either_way = np.logaddexp(np.log1p(-_REAL_SHARES)[:, None], log_if_real)
    log_by_share = log_either_way.sum(axis=1)
    log_total = np.logaddexp.reduce(log_by_share)
    if log_total - np.log(len(_REAL_SHARES)) < np.log(_LEAST_BAYES_FACTOR):
        return np.zeros(len(log_bayes_factors))
    return np.asarray(np.exp(log_by_share - log_total) @ np.exp(log_if_real - log_either_way))


def keep_credible(solver: Solver, terms: list[Term]) -> None:
    """Shrink each term by the chance that it is real, and drop the unlikely.

    The share of real terms is learned too: among sixty features of noise a weak effect is
    dropped, and among ten that matter it is kept. With no evidence for any, all go.
    """
    weigh_evidence(solver)
    chances = _chances_of_being_real(np.array([term.evidence for term in terms]) - _SELECTION_PENALTY)
    unlikely = []
    for term, chance in zip(terms, chances, strict=True):
        term.variances = term.variances * chance
        if chance < _LEAST_CHANCE or term.evidence < _LEAST_EVIDENCE:
            unlikely.append(term)
    solver.drop(unlikely)


def weak_among_screened(solver: Solver, terms: list[Term], feature_count: int) -> list[Term]:
    """Each screened term was the best of many candidates, so it needs more evidence than a main effect does."""
    weigh_evidence(solver)
    least = _SELECTION_PENALTY + 2 * np.log(feature_count + 1)
    return [term for term in terms if term.evidence < least]
