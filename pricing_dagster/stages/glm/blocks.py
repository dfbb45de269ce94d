"""Terms that are solved together, and the penalties that make their data most likely."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, lapack

from pricing_dagster.core.arrays import Floats, total_by
from pricing_dagster.stages.glm.rows import sampled
from pricing_dagster.stages.glm.terms import Term
from pricing_dagster.stages.glm.wide import Levels

MAX_WIDTH = 240  # past this, more blocks: the cost then grows with the features and not with their cube
CURVATURE_ROWS = 20_000
_CHUNK = 512  # rows, whose part of the design stays in the processor's cache
_LEAST_VARIANCE = 1e-9
_MOST_VARIANCE = 10
_WEAK_EVIDENCE = 2
_UNDER_SAMPLED = 4  # a level has this many times the information that the sample gives it, or more


@dataclass(frozen=True)
class _Posterior:
    """The normal approximation to the posterior of a block's coefficients.

    It is in units of each one's prior standard deviation, `spread`, and so stays well-conditioned as a variance falls
    to zero. `covariance` is of the dense coefficients, and `wide_precision` of the wide factor's levels given those.
    """

    spread: Floats
    covariance: Floats
    wide_precision: Floats
    levels: Levels

    @property
    def _scales(self) -> tuple[Floats, Floats]:
        """What turns the levels' means into the shift in each level for a unit of each dense coefficient."""
        dense, wide = np.split(self.spread, [len(self.covariance)])
        return dense, wide * self.levels.information / self.wide_precision

    def solve(self, right_side: Floats) -> Floats:
        """The posterior mean, with the wide factor eliminated first (a Schur complement)."""
        dense, wide = np.split(right_side * self.spread, [len(self.covariance)])
        dense_scale, wide_scale = self._scales
        solved = self.covariance @ (dense - (wide * wide_scale) @ self.levels.mean * dense_scale)
        return np.concatenate(
            [solved, wide / self.wide_precision - self.levels.mean @ (solved * dense_scale) * wide_scale]
        )

    @property
    def variance(self) -> Floats:
        dense_scale, wide_scale = self._scales
        through_dense = wide_scale**2 * self.levels.quadratic(self.covariance * np.outer(dense_scale, dense_scale))
        return np.concatenate([np.diag(self.covariance), 1 / self.wide_precision + through_dense])


class Block:
    """Some dense terms and at most one wide factor, with the curvature of the likelihood in them.

    Curvature is rounded, and comes from a sample of a large book. That changes the path of Newton's method and not
    its end, because slopes always come from every row.
    """

    def __init__(self, terms: list[Term], information: Floats) -> None:
        self.terms = sorted(terms, key=lambda term: term.basis is None)
        ends = np.cumsum([term.width for term in self.terms])
        self.places = [slice(end - term.width, end) for term, end in zip(self.terms, ends, strict=True)]
        self.wide = self.terms[-1] if self.terms[-1].basis is None else None
        self._measure(information)

    def _measure(self, information: Floats) -> None:
        """`dense` is the curvature within the wide factor's levels, and `levels` has that between them."""
        dense = [(term, term.basis) for term in self.terms if term.basis is not None]
        width = sum(term.width for term, _ in dense)
        self.levels = Levels.of(self.wide, dense, information, CURVATURE_ROWS) if self.wide else Levels.none(width)
        self.dense = np.zeros((width, width))
        kept, weight = sampled(information, CURVATURE_ROWS)
        for start in range(0, len(kept), _CHUNK):
            at = kept[start : start + _CHUNK]
            design = np.hstack([basis.take(term.codes[at], axis=0) for term, basis in dense])
            if self.wide:
                design -= self.levels.mean.take(self.wide.codes[at], axis=0)
            design *= np.sqrt(weight[start : start + _CHUNK])[:, None]
            self.dense += design.T @ design
        if len(kept) < len(information):  # a level too rare for the sample must not look free to move
            for (term, basis), place in zip(dense, self.places, strict=False):
                exact = total_by(term.codes, information, term.size)
                missed = np.where(total_by(term.codes[kept], weight, term.size) < exact / _UNDER_SAMPLED, exact, 0)
                self.dense[place, place] += basis.T @ (basis * missed[:, None])

    @property
    def coefficients(self) -> Floats:
        return np.concatenate([term.coefficients for term in self.terms])

    @property
    def prior(self) -> Floats:
        return np.concatenate([term.prior for term in self.terms])

    def right_side(self, score: Floats) -> Floats:
        """The right-hand side of Newton's equations: X' score + curvature x coefficients."""
        dense, wide = np.split(self.coefficients, [len(self.dense)])
        by_level = self.levels.information * (self.levels.mean @ dense + wide)
        held = np.concatenate([self.dense @ dense + by_level @ self.levels.mean, by_level])
        return np.asarray(np.concatenate([term.total(score) for term in self.terms]) + held)

    def posterior(self, prior: Floats, dispersion: float) -> _Posterior:
        spread = np.sqrt(prior / dispersion)
        dense, wide = np.split(spread, [len(self.dense)])
        graded = self.levels.graded_information
        wide_variance = wide[0] ** 2 if self.wide else 0.0
        precision = (self.dense + self.levels.gram(graded / (1 + graded * wide_variance))) * np.outer(dense, dense)
        precision.flat[:: len(dense) + 1] += 1
        root = lapack.dtrtri(np.linalg.cholesky(precision), lower=1)[0]
        return _Posterior(spread, root.T @ root, 1 + self.levels.information * wide_variance, self.levels)

    def target(self, right_side: Floats, dispersion: float) -> Floats:
        """The coefficients at the end of a full Newton step."""
        posterior = self.posterior(self.prior, dispersion)
        return posterior.solve(right_side) * posterior.spread

    @cached_property
    def _shapes(self) -> Floats:
        return np.asarray(block_diag(*(term.shapes for term in self.terms)))

    def estimate_variances(self, right_side: Floats, dispersion: float, updates: int) -> None:
        """Fellner-Schall updates: a variance settles where its coefficients' size equals their degrees of freedom.

        Wood and Fasiolo, A generalized Fellner-Schall method for smoothing parameter optimization, Biometrics (2017).
        """
        variances = np.concatenate([term.variances for term in self.terms])
        free = np.concatenate([np.full(len(term.variances), bool(term.features)) for term in self.terms])
        for _ in range(updates):
            prior = variances @ self._shapes
            posterior = self.posterior(prior, dispersion)
            size = self._shapes @ (posterior.solve(right_side) ** 2 / dispersion / prior)
            freedom = self._shapes @ (np.maximum(1 - posterior.variance, 1e-14) / prior)
            variances = np.where(free, np.clip(variances * size / freedom, _LEAST_VARIANCE, _MOST_VARIANCE), variances)
        ends = np.cumsum([len(term.variances) for term in self.terms])
        for term, found in zip(self.terms, np.split(variances, ends[:-1]), strict=True):
            term.variances = found

    def weigh_evidence(self, right_side: Floats, dispersion: float) -> None:
        """How much each term raises the log marginal likelihood.

        Weak terms are taken out one by one before the next is weighed, so that of two features that
        say the same thing the second gets the credit, and they are not both dropped.
        """
        posterior = self.posterior(self.prior, dispersion)
        solved = posterior.solve(right_side) / np.sqrt(dispersion)
        if self.wide:
            place = self.places[-1]
            precision = posterior.wide_precision
            self.wide.evidence = (
                float(self.wide.likelihood_over_wald * solved[place] ** 2 @ precision - np.log(precision).sum()) / 2
            )
        mean = solved[: len(self.dense)]
        covariance = posterior.covariance

        def gain(term: Term, place: slice) -> float:
            own = covariance[place, place]
            wald = mean[place] @ np.linalg.solve(own, mean[place])
            return float(term.likelihood_over_wald * wald + np.linalg.slogdet(own)[1]) / 2

        placed = zip(self.terms, self.places, strict=True)
        dense = [(term, place) for term, place in placed if term.features and term is not self.wide]
        for term, place in sorted(dense, key=lambda pair: gain(*pair)):
            term.evidence = gain(term, place)
            if term.evidence < _WEAK_EVIDENCE:
                leverage = np.linalg.solve(covariance[place, place], covariance[place]).T
                mean = mean - leverage @ mean[place]
                covariance = covariance - leverage @ covariance[place]

    def record_uncertainty(self, dispersion: float) -> None:
        """The posterior variance of each entry of each term's table."""
        posterior = self.posterior(self.prior, dispersion)
        for term, place in zip(self.terms, self.places, strict=True):
            if term.basis is None:
                term.uncertainty = term.prior / posterior.wide_precision
            else:
                scaled = term.basis * np.sqrt(term.prior)
                term.uncertainty = np.einsum("ij,ij->i", scaled @ posterior.covariance[place, place], scaled)


def into_blocks(terms: list[Term], information: Floats) -> list[Block]:
    """Every block holds the first term, the periods' levels, since everything else moves against it."""
    periods = terms[0]
    dense_terms = [term for term in terms[1:] if term.basis is not None]
    wide_terms = [term for term in terms if term.basis is None]
    groups = [[periods]]
    for term in dense_terms:
        if sum(other.width for other in groups[-1]) + term.width > MAX_WIDTH:
            groups.append([periods])
        groups[-1].append(term)
    for number, wide in enumerate(wide_terms):
        if number == len(groups):  # its own feature's curve goes with it, or the two would converge slowly
            groups.append([periods, *(term for term in dense_terms if term.features == wide.features)])
        groups[number].append(wide)
    return [Block(group, information) for group in groups]
