"""A model card: what the models are for, what they learned from, how they were tested, and their limits."""

import polars as pl

from pricing_dagster.core import words
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.ingest.claim_rows import ONLY_PERIL
from pricing_dagster.stages.reports.limitations import limitations
from pricing_dagster.stages.reports.summary import Summary

_KINDS = {
    "flat": "a flat rate",
    "additive": "a penalised additive model",
    "boosted": "a penalised additive model with boosted trees",
}


def model_card(review: Sealed, summary: Summary) -> dict[str, list[str]]:
    """Each section's heading and its lines."""
    record = review.record
    used = dict(review.table("reconciliation").select("measure", "used").rows())
    purpose = [
        f"To price a year of cover for {record['name']}, as at {review.results['valuation_date']}. It is not for "
        "reserving, or for judging a claim."
    ]
    for target in ("frequency", "severity"):
        kinds = (
            review.table(f"{target}_model").filter(basis="release").group_by("kind", maintain_order=True).agg("peril")
        )
        for kind, perils in kinds.rows():
            whose = "" if perils == [ONLY_PERIL] else f" for {words.listed(perils)}"
            purpose.append(f"{target.capitalize()} is {_KINDS[kind]}{whose}.")
    fairness = review.table("gates").filter(pl.col("subject").is_in(record["settings"]["protected"]))
    return {
        "Purpose": purpose,
        "Data": [
            f"{words.count(used['policy_rows'])} terms with {words.count(used['exposure'])} years of cover and "
            f"{words.count(used['claim_count'])} claims, "
            f"from {words.listed([source['name'] for source in record['sources'].values()])}.",
            f"Features: {words.listed(record['features'], 60)}.",
        ],
        "Validation": [
            *(
                f"Fold {fold} ({role}). {note}"
                for fold, role, note in review.table("cv_folds").select("fold", "role", "note").rows()
            ),
            f"Sets of choices that this holdout has judged: {record['holdout_looks']}. The released models are "
            "refitted on all the data.",
        ],
        "Results": [
            summary.points["Model performance"],
            summary.points["Interval coverage"],
            f"{summary.release} {summary.approval}",
            *summary.caveats,
        ],
        "Fairness": [
            f"{column} ({verdict}): {finding}"
            for column, verdict, finding in fairness.select("subject", "verdict", "finding").rows()
            if verdict != "not_applicable"
        ]
        or ["No protected column is named, so fairness is untested."],
        "Limits": limitations(review) or ["None was found in this book's data."],
    }


def card_markdown(title: str, card: dict[str, list[str]]) -> str:
    sections = (
        f"## {name}\n\n" + "\n".join(f"- {words.markdown(line)}" for line in lines) for name, lines in card.items()
    )
    return "\n\n".join([f"# Model card: {words.markdown(title)}", *sections]) + "\n"
