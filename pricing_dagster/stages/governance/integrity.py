"""Gates on whether the test was a fair one: the split and the scoring path."""

from collections.abc import Iterator

import numpy as np

from pricing_dagster.stages.features.build import file_columns
from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.verdicts import Result

_QUOTES = 90
_SKEW_TOLERANCE = 1e-9


@gate(
    advice="Give at least two years of terms, with policies.start_date or policies.year. If there are none, say so "
    "under governance.waivers."
)
def out_of_time(evidence: Evidence) -> Iterator[Result]:
    """The holdout must follow all the rows that the judged models were trained on."""
    fold = evidence.book.cv_folds.row(-1, named=True)
    is_later = fold["split"] == "out_of_time" and fold["train_end"] < fold["valid_start"]
    finding = (
        f"The holdout, {fold['valid_start']} to {fold['valid_end']}, follows all training."
        if is_later
        else fold["note"]
    )
    yield Result("pass" if is_later else "fail", finding)


@gate(advice="Check policies.id and policies.group, and materialise cv_folds again.")
def split_overlap(evidence: Evidence) -> Iterator[Result]:
    """No group, or no period in a split by time, may be on both sides of a fold."""
    book = evidence.book
    group = book.experience["group"].to_numpy()
    day = book.experience["from_date"]
    shared = 0
    for (_, train, valid), split in zip(book.folds(), book.cv_folds["split"], strict=True):
        trained = train[book.block]
        validated = valid[book.block]
        if split == "by_group":
            shared += int((np.bincount(group, trained)[group[validated]] > 0).sum())
        else:
            shared += int((day.filter(trained) >= day.filter(validated).min()).sum())
    finding = (
        f"{shared:,} rows share a group or a period with the other side of their fold."
        if shared
        else "No row or group is on both sides of a fold."
    )
    yield Result("fail" if shared else "pass", finding, shared, 0)


@gate(advice="Make every function in features.transforms depend on its own row alone, and run the review again.")
def train_serve_skew(evidence: Evidence) -> Iterator[Result]:
    """Price some of the book's own rows as quotes, from the stored models, together and alone."""
    released = evidence.predictions.where("basis", "release")
    sample = np.arange(0, released.height, released.height // _QUOTES + 1)
    stored = released[sample].frame(["policy_row", "pure_premium"])
    rows = file_columns(evidence.raw_policies, stored["policy_row"]).frame()
    together = evidence.scorer.score(rows)["pure_premium"]
    alone = evidence.scorer.score(rows[-1:])["pure_premium"]
    reviewed = np.r_[stored["pure_premium"], stored["pure_premium"][-1]]
    gap = float(np.abs(np.r_[together, alone] / reviewed - 1).max())
    if gap <= _SKEW_TOLERANCE:
        yield Result("pass", "Quotes get the review's own prices.", gap, _SKEW_TOLERANCE)
    else:
        yield Result("fail", f"Quotes differ from the review's own prices by up to {gap:.2%}.", gap, _SKEW_TOLERANCE)
