"""What each kind of audit record holds. Records are JSON, so dates are ISO text."""

from typing import Any, Literal, NotRequired, TypedDict

Kind = Literal["review", "approval", "withdrawal", "purge"]
Verdict = Literal["fail", "warn", "pass", "insufficient_data", "not_applicable"]
WaiverState = Literal["used", "not needed", "expired", "exceeded", "does not apply"]


class Totals(TypedDict):
    """As read, before any row was set aside."""

    policies: int
    exposure: float
    claim_count: int
    claim_amount: float
    premium: float | None


class Holdout(TypedDict):
    """The judged models' metrics. A book without dates has no `start` or `end`."""

    split: str
    start: str | None
    end: str | None
    gini: float
    poisson_deviance: float
    gamma_deviance: float | None
    actual_over_expected: float


class Fold(TypedDict):
    fold: str
    role: str
    split: str
    train_end: str | None
    valid_start: str | None
    valid_end: str | None


class Coverage(TypedDict):
    """Of the intervals for the cost of a claim, and of those for a year's loss."""

    level: float
    marginal: float | None
    min_decile: float | None
    max_decile: float | None
    spread: float | None
    pattern: str | None
    annual_loss: float | None
    annual_loss_among_claimants: float | None
    verdict: Verdict


class RateAction(TypedDict):
    """Its figures are None for a book without premium."""

    status: str
    change: float | None
    loss_ratio_today: float | None
    loss_ratio: float | None
    volume: float | None
    note: str


class StandingWaiver(TypedDict):
    """A line of governance.waivers, and what became of it. `finding` is its state in words."""

    gate: str
    subject: str | None
    ceiling: float | None
    expires: str
    reason: str
    state: WaiverState
    finding: str


class Results(TypedDict):
    """The figures that `pricing run --json` prints, and that page one of the pack shows."""

    valuation_date: str
    priced_date: str | None
    totals: Totals
    holdout: dict[str, Any]  # a `Holdout`, whose metrics the reports look up by name
    folds: list[Fold]
    coverage: Coverage
    gates: dict[str, Verdict]
    waived_gates: NotRequired[dict[str, str]]  # those that failed and do not block, with their standing waivers' terms
    standing_waivers: NotRequired[list[StandingWaiver]]
    pure_premium: dict[str, float]  # percentiles by exposure, such as p50
    rate_change: float | None
    rate_change_interval: Any  # [lower, upper], or None with no rate change
    rate_action: dict[str, Any]  # a `RateAction`
    assumed: list[str]


class ReviewContents(TypedDict):
    """The part of a review's record that does not depend on the records before it."""

    methods: NotRequired[int]  # absent means 1
    name: str
    dagster_run_id: str | None
    mlflow_run_ids: list[str]
    results: Results
    objections: dict[str, str]  # what must be waived for an approval, by name
    judgements: NotRequired[list[dict[str, Any]]]  # the table of that name
    features: list[str]
    seeds: dict[str, int]
    sources: dict[str, dict[str, Any]]
    libraries: dict[str, str]
    settings: dict[str, Any]  # in the shape that the sealing release gave them
    transforms: str | None
    gates: NotRequired[str | None]
    assets: dict[str, dict[str, Any]]  # the fields of each `AssetVersion`


class ReviewRecord(ReviewContents):
    format: int
    previous_review: str | None
    holdout_looks: int
    choices_hash: str


class DecisionRecord(TypedDict):
    """An approval, or a withdrawal, which has no waivers."""

    by: str
    why: str
    waivers: NotRequired[dict[str, str]]


class PurgeRecord(TypedDict):
    """`versions` gives the Delta versions that were erased, by table."""

    by: str
    why: str
    reviews: list[str]
    versions: dict[str, list[int]]
