"""The course of a level through time: a yearly trend, seasons, and at most two steps or turns in the trend.

    ln level = a + trend x time + season[calendar month] + steps and turns + drift + noise

Every term has a normal prior, so each hypothesis (how large the seasons and the drift are, and where the steps
fall) has its marginal likelihood in closed form: Rasmussen and Williams, Gaussian Processes for Machine
Learning, equations 2.23, 2.24 and 2.30. Counts and costs enter as the working response of a quasi-likelihood fit.
"""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy.special import ndtr

from pricing_dagster.core.arrays import Z90, Floats
from pricing_dagster.core.periods import YEAR_DAYS, Months
from pricing_dagster.stages.glm.convergence import warn_not_converged

# A prior is a mixture, written as (weight, standard deviation) on the log scale.
Mixture = tuple[tuple[float, float], ...]
SEASON_SIZES: Mixture = ((0.6, 0.0), (0.2, 0.05), (0.2, 0.2))
GOOD_AND_BAD_YEARS: Mixture = ((0.93, 0.0), (0.05, 0.025), (0.02, 0.08))
STEP_SIZE = 0.2
STEPS_A_YEAR = 0.04
TURN_SIZE = 0.07  # in the yearly trend
TURNS_A_YEAR = 0.015
_MONTHS_BETWEEN_TURNS = 3  # that are tried
_CELLS_AFTER_A_TURN = 12
_MONTHS_AFTER_A_TURN = 21  # with fewer, a slip in development would pass for one
LASTING_MONTHS = 6  # a step with fewer months after it could be weather or late claims
_LEAST_BEFORE = 0.02  # of the information, or the level before a step is unknown
_LEVEL_VARIANCE = 9.0  # so wide as to leave the level free
_SAMPLING_NOISE_CELLS = 8  # the claims' own sampling noise counts as this many cells in estimating the scatter
_OUTLIER = 4.0  # standard errors, past which a cell such as a storm's month loses weight
_NEGLIGIBLE = 1e-5  # of the likeliest hypothesis's weight
_LEAST_SCATTER = 0.7  # of the sampling variance. Months that lie closer to their line do so by chance.
_ITERATIONS = 8
_SETTLED = 0.1  # of a standard error
_NO_STEP = 2  # the first columns of the steps are empty, so that every hypothesis is a pair of columns
# The design's columns are the level, the trend and the twelve seasons.
_TREND = 1
_SEASONS = slice(2, 14)


@dataclass(frozen=True)
class Series:
    """Cells, latest first. `cover` gives the share of each cell that falls in each month.

    `ratio` is actual over expected, and `variance` that of its logarithm at the average level. For counts it falls as
    the level rises. The ratio moves as the level to the power of `elasticity`. `expected_variance` is that of the
    logarithm of the expected figure itself.
    """

    ratio: Floats
    variance: Floats
    cover: Floats
    is_count: bool = False
    elasticity: float = 1.0
    expected_variance: Floats | float = 0.0


@dataclass(frozen=True)
class Prior:
    """`trends` is a mixture of (weight, mean, standard deviation). `step_odds` is for each month, or for all.

    `within_year` is the spread of a steady rise or fall through each calendar year, which is no part of the trend.
    """

    trends: tuple[tuple[float, float, float], ...]
    step_odds: Floats | float = STEPS_A_YEAR / 12
    years: Mixture = GOOD_AND_BAD_YEARS
    within_year: float = 0.0


@dataclass(frozen=True)
class Step:
    """`age` is its first month at the new level, counted back from the latest.

    A turn's `size` is the rise in the yearly trend from that month on.
    """

    age: int
    size: float
    chance: float
    is_lasting: bool
    is_turn: bool = False


@dataclass(frozen=True)
class Course:
    """On the log scale. The errors allow for every hypothesis, and not only the one shown.

    `projection_variance` is that of the level projected, less the sampling variance of the average level.
    """

    trend: float = 0.0
    trend_error: float = 0.0
    projection_variance: float = 0.0
    steps: tuple[Step, ...] = ()
    seasons: Floats = field(default_factory=lambda: np.zeros(12))
    season_errors: Floats = field(default_factory=lambda: np.zeros(12))

    def to_come(self, months: Months, until: float) -> Floats:
        """From each month's level to that at a later time, seasons aside. `trend` is the latest."""
        total = self.trend * (until - months.time)
        for step in (step for step in self.steps if step.is_lasting):
            before = _years_before(months, step.age)
            total += -step.size * before if step.is_turn else step.size * (before > 0)
        return np.asarray(total)


def _years_before(months: Months, age: int) -> Floats:
    return np.asarray(np.maximum(months.edges[age + 1] - (months.edges[1:] + months.edges[:-1]) / 2, 0) / YEAR_DAYS)


def _season_covariance() -> Floats:
    """Mostly one wave a year, with some of each shorter wave. Its diagonal is 1, and a year's seasons sum to 0."""
    waves = np.arange(1, 7)
    apart = np.subtract.outer(np.arange(12), np.arange(12))
    power = waves**-2.0 / (waves**-2.0).sum()
    return np.asarray(np.cos(2 * np.pi * apart[..., None] * waves / 12) @ power)


class _Hypotheses:
    """Every combination of the priors' parts (the first axis of each array), and every choice of steps."""

    def __init__(self, series: Series, months: Months, prior: Prior) -> None:
        information = 1 / series.variance
        time = series.cover @ months.time
        self.centre = float(np.average(time, weights=information))
        self.design = np.column_stack(
            [np.ones(len(time)), time - self.centre, series.cover @ np.eye(12)[months.of_year]]
        )
        covered = np.flatnonzero(series.cover.any(axis=0))
        nearness = np.exp(-np.abs(np.subtract.outer(months.time[covered], months.time[covered])))
        drift = series.cover[:, covered] @ nearness @ series.cover[:, covered].T

        parts = list(product(prior.trends, SEASON_SIZES, prior.years))
        self.log_prior = np.log([trend[0] * season[0] * years[0] for trend, season, years in parts])
        self.has_seasons = np.array([season[1] + prior.within_year > 0 for _, season, _ in parts])
        self.mean = np.zeros((len(parts), self.design.shape[1]))
        self.mean[:, _TREND] = [trend[1] for trend, _, _ in parts]
        self.covariance = np.zeros((len(parts), self.design.shape[1], self.design.shape[1]))
        self.covariance[:, 0, 0] = _LEVEL_VARIANCE
        self.covariance[:, _TREND, _TREND] = [trend[2] ** 2 for trend, _, _ in parts]
        self.covariance[:, _SEASONS, _SEASONS] = np.multiply.outer(
            [season[1] ** 2 for _, season, _ in parts], _season_covariance()
        )
        ramp = prior.within_year * (np.arange(12) - 5.5) / 12
        self.covariance[:, _SEASONS, _SEASONS] += np.outer(ramp, ramp)
        self.signal = self.design @ self.covariance @ self.design.T
        self.signal += np.multiply.outer([years[1] ** 2 for _, _, years in parts], drift)
        self.latest = int(covered[0])
        self._place_steps(series, months, information, np.broadcast_to(prior.step_odds, len(months.time)))

    def _place_steps(self, series: Series, months: Months, information: Floats, odds: Floats) -> None:
        after = series.cover.cumsum(axis=1)
        before = 1 - information @ after / information.sum()
        step_ages = np.flatnonzero((after[0] > 0.99) & (before > _LEAST_BEFORE) & (odds > 0))
        latest_turn = self.latest + _MONTHS_AFTER_A_TURN - 1
        turn_ages = np.arange(latest_turn, step_ages.max(initial=0) - LASTING_MONTHS, _MONTHS_BETWEEN_TURNS)
        turn_ages = turn_ages[(after[:, turn_ages] > 0.5).sum(axis=0) >= _CELLS_AFTER_A_TURN]
        # A turn's column is scaled so that its coefficient has the same prior as a step's.
        turns = [series.cover @ _years_before(months, int(age)) * TURN_SIZE / STEP_SIZE for age in turn_ages]
        ages = np.r_[step_ages, turn_ages]
        self.ages = np.r_[[-1] * _NO_STEP, ages]
        self.is_step = np.r_[[False] * _NO_STEP, np.arange(len(ages)) < len(step_ages)]
        self.steps = np.column_stack([np.zeros((len(after), _NO_STEP)), after[:, step_ages], *turns])
        first, second = np.nonzero(np.subtract.outer(ages, ages) >= LASTING_MONTHS)
        self.first = np.r_[0, np.arange(len(ages)) + _NO_STEP, first + _NO_STEP]
        self.second = np.r_[1, np.ones(len(ages), dtype=int), second + _NO_STEP]
        self.step_count = (self.first >= _NO_STEP).astype(int) + (self.second >= _NO_STEP)
        turn_odds = np.full(len(turn_ages), TURNS_A_YEAR / (12 / _MONTHS_BETWEEN_TURNS))
        log_odds = np.r_[np.zeros(_NO_STEP), np.log(odds[step_ages]), np.log(turn_odds)]
        self.step_log_prior = log_odds[self.first] + log_odds[self.second]


class _Posterior:
    """The weight of each hypothesis, given ln(level) in each cell and its variance."""

    def __init__(self, space: _Hypotheses, level: Floats, variance: Floats) -> None:
        self.space = space
        total = space.signal + np.diag(variance)
        self.precision = np.linalg.inv(total)
        self.departure = level - space.mean @ space.design.T
        weighted = np.einsum("hij,hj->hi", self.precision, self.departure)
        evidence = -(np.linalg.slogdet(total)[1] + np.einsum("hi,hi->h", weighted, self.departure)) / 2

        # The sizes of each pair of steps are a regression with two coefficients, solved by hand for speed.
        gram = space.steps.T @ self.precision @ space.steps + np.eye(space.steps.shape[1]) / STEP_SIZE**2
        score = weighted @ space.steps
        first = space.first
        second = space.second
        diagonal = np.einsum("hii->hi", gram)
        cross = gram[:, first, second]
        determinant = diagonal[:, first] * diagonal[:, second] - cross**2
        self.first_variance = diagonal[:, second] / determinant
        self.second_variance = diagonal[:, first] / determinant
        self.step_covariance = -cross / determinant
        self.first_size = self.first_variance * score[:, first] + self.step_covariance * score[:, second]
        self.second_size = self.step_covariance * score[:, first] + self.second_variance * score[:, second]
        gain = self.first_size * score[:, first] + self.second_size * score[:, second]
        step_evidence = (gain - np.log(determinant * STEP_SIZE**4)) / 2

        log_weight = (space.log_prior + evidence)[:, None] + space.step_log_prior + step_evidence
        self.weight = np.exp(log_weight - log_weight.max())
        self.weight /= self.weight.sum()
        self._choose(variance)

    def _choose(self, variance: Floats) -> None:
        """The likeliest numbers of steps and of turns, at their likeliest months. All else is averaged."""
        space = self.space
        by_steps = self.weight.sum(axis=0)
        self.count_chances = np.bincount(space.step_count, by_steps, 3)
        # One number for each combination of how many changes there are and how many of them are steps.
        family = 3 * space.step_count + space.is_step[space.first] + space.is_step[space.second]
        chosen = int(np.argmax(by_steps * (family == np.bincount(family, by_steps).argmax())))
        count = space.step_count[chosen]
        self.given = self.weight[:, chosen] / by_steps[chosen]
        self.columns = np.array([space.first[chosen], space.second[chosen]])
        sizes = np.column_stack([self.first_size[:, chosen], self.second_size[:, chosen]])
        self.sizes = self.given @ sizes
        weighted = np.einsum("hij,hj->hi", self.precision, self.departure - sizes @ space.steps[:, self.columns].T)
        self.gain = space.covariance @ space.design.T
        self.by_part = space.mean + np.einsum("hpi,hi->hp", self.gain, weighted)
        self.coefficients = self.given @ self.by_part
        self.residual = variance * (self.given @ weighted)
        self.residual_cells = float(self.given @ np.einsum("hii->hi", self.precision) @ variance) - count

    def steps(self) -> tuple[Step, ...]:
        space = self.space
        taken = [(at, float(size)) for at, size in zip(self.columns, self.sizes, strict=True) if at >= _NO_STEP]
        # The larger of two steps is there if any is, and the other only if there are two.
        largest_first = sorted(taken, key=lambda step: -abs(step[1]))
        return tuple(
            Step(
                age=int(space.ages[at]),
                size=size if space.is_step[at] else size * TURN_SIZE / STEP_SIZE,
                chance=float(self.count_chances[rank:].sum()),
                is_lasting=space.ages[at] - space.latest + 1 >= LASTING_MONTHS,
                is_turn=not space.is_step[at],
            )
            for rank, (at, size) in enumerate(largest_first, 1)
        )

    def error(self, estimate: float, of_coefficients: Floats, of_steps: float) -> float:
        """Of an estimate of `of_coefficients` @ coefficients + `of_steps` x the sum of the steps.

        The mixture has long tails, so this is the standard error of the normal with the same 90% interval.
        """
        space = self.space
        shared = of_coefficients @ self.gain
        weights = np.einsum("hij,hj->hi", self.precision, shared)
        mean = space.mean @ of_coefficients + np.einsum("hi,hi->h", weights, self.departure)
        variance = of_coefficients @ space.covariance @ of_coefficients - np.einsum("hi,hi->h", weights, shared)
        influence = of_steps * space.is_step - weights @ space.steps
        first = influence[:, space.first]
        second = influence[:, space.second]
        bias = (mean - estimate)[:, None] + first * self.first_size + second * self.second_size
        step_variance = first**2 * self.first_variance + second**2 * self.second_variance
        step_variance += 2 * first * second * self.step_covariance
        likely = self.weight > self.weight.max() * _NEGLIGIBLE
        weight = self.weight[likely] / self.weight[likely].sum()
        spread = np.sqrt(np.maximum(variance[:, None] + step_variance, 1e-16))[likely]
        bias = bias[likely]
        reach = np.linspace(0, 3.2, 17)[:, None] * np.sqrt(weight @ (bias**2 + spread**2))
        covered = (ndtr((reach - bias) / spread) - ndtr((-reach - bias) / spread)) @ weight
        return float(np.interp(0.9, covered, reach[:, 0])) / Z90

    def seasons(self) -> tuple[Floats, Floats]:
        """Each month's season and its error. They are shown, and used, only if more likely than not."""
        space = self.space
        is_likely = self.given @ space.has_seasons > 0.5
        seasons = self.coefficients[_SEASONS] if is_likely else np.zeros(12)
        gain = self.gain[:, _SEASONS]
        variance = np.einsum("hii->hi", space.covariance)[:, _SEASONS] - (gain @ self.precision * gain).sum(axis=2)
        squares = self.given @ (variance + (self.by_part[:, _SEASONS] - seasons) ** 2)
        return seasons, np.sqrt(np.maximum(squares, 0))


def fit_course(series: Series, months: Months, prior: Prior, projected_to: float) -> Course:
    """The scatter of the cells is estimated with the course, as the dispersion of any quasi-likelihood is."""
    space = _Hypotheses(series, months, prior)
    ratio = series.ratio / np.average(series.ratio, weights=1 / series.variance)
    fitted = np.zeros(len(ratio))
    outlier_factor = np.ones(len(ratio))
    scatter = 1.0
    for _ in range(_ITERATIONS):
        variance = series.variance * np.exp(-fitted) if series.is_count else series.variance
        sampling = variance / series.elasticity**2
        working = fitted + (ratio * np.exp(-fitted * series.elasticity) - 1) / series.elasticity
        posterior = _Posterior(space, working, sampling * scatter * outlier_factor + series.expected_variance)
        move = np.clip(working - posterior.residual - fitted, -1, 1)
        fitted = fitted + move

        squares = posterior.residual**2 / (sampling + series.expected_variance / scatter)
        outlier_factor = np.maximum(squares / (scatter * _OUTLIER**2), 1)
        last_scatter = scatter
        cells = _SAMPLING_NOISE_CELLS + max(posterior.residual_cells, 0)
        scatter = (_SAMPLING_NOISE_CELLS + (squares / outlier_factor).sum()) / cells
        if (np.abs(move) < _SETTLED * np.sqrt(sampling)).all() and abs(np.log(scatter / last_scatter)) < _SETTLED:
            break
    else:
        warn_not_converged("The fit of trend, steps and seasons")

    steps = posterior.steps()
    future = np.zeros(space.design.shape[1])
    future[:2] = 1, projected_to - space.centre
    projected = future @ posterior.coefficients + sum(
        step.size for step in steps if step.is_lasting and not step.is_turn
    )
    trend = float(posterior.coefficients[_TREND])
    # However close the months lie to their line, no error is stated as much less than sampling alone would give.
    widened = np.sqrt(max(_LEAST_SCATTER / last_scatter, 1))
    trend_error = widened * posterior.error(trend, np.eye(len(future))[_TREND], 0)
    level_error = widened * posterior.error(projected, future, 1)
    projection_variance = max(level_error**2 - 1 / (1 / sampling).sum(), 0.0)
    return Course(trend, float(trend_error), projection_variance, steps, *posterior.seasons())
