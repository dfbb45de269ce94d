"""The tables of the ingest stage."""

import json
from dataclasses import dataclass
from datetime import date
from typing import get_args

import polars as pl

from pricing_dagster.core.schema import PERIL, Table, day, flag, integer, number, text
from pricing_dagster.stages.ingest.settings import Fault

FILE_PREFIX = "file_"
EXCLUDED = "excluded"  # the reason, in set_aside, of a row that policies.exclude took out
_POLICY_ROW = integer("The term's row in raw_policies.", least=0)
_FILE_ROW = integer("The row in the source, counted from 1 below the header.", least=1)

RAW_POLICIES = Table(
    "raw_policies",
    "The policy file as read and mapped, less excluded_rows, in key order. Its own columns follow, as file_<column>.",
    {
        "policy_row": _POLICY_ROW,
        "source_row": _FILE_ROW,
        "policy_id": text("The id columns, joined.", nullable=True),
        "match_key": text("What a claim must carry to be matched.", nullable=True),
        "group": text("The policyholder or fleet.", nullable=True),
        "start_date": day("The first day of cover.", nullable=True),
        "end_date": day("The first day without cover.", nullable=True),
        "exposure": number("Years of cover in the whole term.", nullable=True),
        "premium": number("Premium, as the file gives it.", nullable=True),
        "term_share": number("The part of the written term left after a cancellation.", nullable=True),
    },
    key=("policy_row",),
    is_open=True,
)
RAW_CLAIMS = Table(
    "raw_claims",
    "The claims as read and mapped, less excluded_rows: a row for each claim, payment or valuation.",
    {
        "claim": integer("Rows of one claim share this number.", least=0),
        "source_row": _FILE_ROW,
        "claim_id": text("The claim number in the source.", nullable=True),
        "match_key": text("The policy that the claim names.", nullable=True),
        "policy_row": integer("The term, where claims are columns of the policy file.", nullable=True),
        "peril": PERIL,
        "date": day("The day of the loss.", nullable=True),
        "reported": day("The day the claim became known.", nullable=True),
        "booked": day("The day this amount became known.", nullable=True),
        "event": text("The catastrophe that caused it.", nullable=True),
        "claim_count": number("Claims that this row adds.", nullable=True),
        "claim_amount": number("Cost that this row adds.", nullable=True),
    },
    may_be_empty=True,
)
_FILE = text("Where the row came from.", one_of=("policies", "claims"))
EXCLUDED_ROWS = Table(
    "excluded_rows",
    "The terms that policies.exclude took out, and their claims, as read and mapped.",
    {
        "file": _FILE,
        "source_row": _FILE_ROW,
        "rule": integer("The first rule of policies.exclude that the term meets, counted from 1.", least=1),
        **{
            name: RAW_POLICIES.columns[name]
            for name in ("policy_id", "match_key", "start_date", "end_date", "exposure", "premium")
        },
        **{name: RAW_CLAIMS.columns[name] for name in ("date", "claim_count", "claim_amount")},
    },
    may_be_empty=True,
)
EXTRACT = Table(
    "extract",
    "The day the extract runs to, and how each source was read.",
    {
        "time": text("What the policies say of time.", one_of=("dates", "year", "none")),
        "dated_claims": flag("Whether each claim has a date, so that terms can be split."),
        "extract_date": day("The day the extract runs to."),
        "extract_date_from": text("Where that day came from."),
        "runs_later": flag("Whether claims show that the extract was taken after that day."),
        "sources": text("JSON: each source's name, Delta version, skipped rows and column types."),
        "notes": text("JSON: what was worked out from the data."),
    },
)


@dataclass(frozen=True)
class ExtractRow:
    """The one row of `extract`."""

    time: str
    dated_claims: bool
    extract_date: date
    extract_date_from: str
    runs_later: bool
    sources: str
    notes: str

    def headings(self, file: str) -> list[str]:
        """The columns that were read from the policies or the claims."""
        return list(json.loads(self.sources)[file]["reading"]["kinds"])


PERIODS = Table(
    "periods",
    "The windows that experience is cut into: years back from the valuation date, each split at the IBNR buffer.",
    {
        "window": integer("The window's number.", least=0),
        "period": integer("The year's number, from 0.", least=0),
        "label": text("The year's name."),
        "start_date": day("The window's first day.", nullable=True),
        "end_date": day("The day after its last.", nullable=True),
        "valuation_date": day("The day the review is as at."),
        "exposure": number("Years of cover earned.", least=0),
        "premium": number("Premium earned.", nullable=True),
        "claim_count": number("Claims.", least=0),
        "claim_amount": number("Their cost."),
    },
    key=("window",),
)
EXPERIENCE = Table(
    "experience",
    "Earned exposure, premium and claims for each term in each window.",
    {
        "policy_row": _POLICY_ROW,
        "policy": integer("Renewals of one policy share this number.", least=0),
        "group": integer("Terms of one policyholder or fleet share this number.", least=0),
        "window": integer("The window, in periods.", least=0),
        "from_date": day("The first day earned here.", nullable=True),
        "to_date": day("The day after the last.", nullable=True),
        "exposure": number("Years of cover earned."),
        "premium": number("Premium earned.", nullable=True),
        "claim_count": number("Claims.", least=0),
        "claim_amount": number("Their cost, net of recoveries."),
    },
    rules={"exposure is above 0": pl.col("exposure") > 0},
)
USED_CLAIMS = Table(
    "used_claims",
    "The claims in the experience, each with the row that it belongs to.",
    {
        "experience_row": integer("The row of experience, from 0.", least=0),
        **{name: RAW_CLAIMS.columns[name] for name in ("claim", "peril", "date", "reported", "booked", "event")},
        "claim_count": number("Claims that this row adds.", least=0),
        "claim_amount": number("Cost that this row adds."),
    },
)
SET_ASIDE = Table(
    "set_aside",
    "Each row that could not be used or was excluded, with the reason and what it held.",
    {
        "file": _FILE,
        "source_row": _FILE_ROW,
        "column": text(
            "The heading of the column that holds the fault, or of each that may. Empty where no column is at fault.",
            nullable=True,
        ),
        "reason": text(
            "The fault. no_exposure is ordinary data, and excluded is a judgement.",
            one_of=(*get_args(Fault), "no_exposure", EXCLUDED),
        ),
        "rule": integer("The rule of policies.exclude that took it out, counted from 1.", nullable=True, least=1),
        "treatment": text("Whether its cost is spread over the book.", one_of=("loaded", "left out")),
        "policy_rows": number("1 for a whole term, and 0 for a claim or part of a term.", least=0),
        "exposure": number("Years of cover set aside."),
        "premium": number("Premium set aside."),
        "claim_rows": number("1 for a row of claims.", least=0),
        "claim_count": number("Claims set aside."),
        "claim_amount": number("Cost set aside."),
    },
    may_be_empty=True,
)
MEASURES = ("policy_rows", "exposure", "premium", "claim_rows", "claim_count", "claim_amount")
_GAP = pl.col("read") - pl.col("used") - pl.col("not_yet_earned") - pl.col("set_aside") - pl.col("excluded")
RECONCILIATION = Table(
    "reconciliation",
    "Read = used + not yet earned + set aside + excluded, for rows, exposure and money.",
    {
        "measure": text("What is counted.", one_of=MEASURES),
        "read": number("As read and mapped."),
        "used": number("In the experience."),
        "not_yet_earned": number("After the valuation date, or cancelled before it was earned."),
        "set_aside": number("In set_aside, for a fault or for having no exposure."),
        "excluded": number("In set_aside, by a rule of policies.exclude."),
    },
    key=("measure",),
    rules={"read = used + not yet earned + set aside + excluded": _GAP.abs() <= 1e-6 + 1e-9 * pl.col("read").abs()},
)
