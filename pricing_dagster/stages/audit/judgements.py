"""The table of judgements."""

from dataclasses import dataclass

from pricing_dagster.core.schema import Table, flag, text

JUDGEMENTS = Table(
    "judgements",
    "Each judgement in review.yaml, beside the estimate that it replaced.",
    {
        "setting": text("Where it is in review.yaml."),
        "subject": text("What it is about."),
        "estimate": text("What the data alone gave.", nullable=True),
        "selected": text("What was used or, if it does not apply, why not."),
        "reason": text("The reason given.", nullable=True),
        "applies": flag("Whether it still has anything to act on."),
    },
    may_be_empty=True,
)


@dataclass(frozen=True)
class Judgement:
    setting: str
    subject: str
    estimate: str | None
    selected: str
    reason: str | None
    applies: bool = True
