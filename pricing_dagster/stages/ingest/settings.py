"""The `policies`, `claims` and `data_quality` sections of `review.yaml`."""

import codecs
import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from pricing_dagster.core.section import ENV_NAME, Mapping, Name, Names, Reason, Section, Texts, TimeZone

Kind = Literal["text", "number", "date"]
Fault = Literal[
    "missing_id",
    "invalid_dates",
    "invalid_exposure",
    "invalid_premium",
    "repeated_terms",
    "overlapping_terms",
    "invalid_claims",
    "unmatched_claims",
    "ambiguous_claims",
    "claims_without_exposure",
]


def header_key(name: str) -> str:
    """What two spellings of one header share."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def names_a_policy_year(column: str) -> bool:
    return bool(re.match(r"\W*(policy|underwriting|uw)", column, re.IGNORECASE))


class Format(Section):
    """How a file is written. Each is worked out where the file leaves no doubt."""

    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = Field(None, description="Between cells.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    dates: str | None = Field(None, description='A strftime pattern, such as "%d/%m/%Y".')
    missing: Texts = Field([], description="Cells that mean empty, besides NA, N/A, #N/A, NULL, NaN and \\N.")
    encoding: str = Field("utf-8", description="Such as windows-1252. A byte-order mark overrides it.")
    time_zone: TimeZone | None = Field(
        None, description="Where times that have a zone become days, such as Europe/Paris."
    )
    sheet: str | None = Field(None, description="The sheet of a workbook that has several.")
    types: dict[Name, Kind] = Field({}, description="Columns to read as text, number or date, whatever they look like.")

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            codecs.lookup(encoding)
            b"".decode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding. Try utf-8 or windows-1252") from None
        return encoding


class Query(Section):
    """Rows from a database."""

    query: str = Field(description="One SELECT statement. It runs in a read-only transaction.")
    url_env: str = Field(
        pattern=ENV_NAME, description="The name of the environment variable that holds the database's URL."
    )


_SOURCE = "A CSV, TSV, Excel or Parquet file, a glob, a Delta table or a query. `{quarter}` is filled in."


class Exclusion(Section):
    """Terms that the review leaves out, with their claims."""

    where: Name = Field(description="A SQL condition on the policy file's columns, such as \"channel = 'fleet'\".")
    reason: Reason


class Policies(Section):
    """One row for each term of cover."""

    source: str | Query = Field(description=_SOURCE)
    format: Format = Format()
    id: Names = Field([], description="The columns that name a policy. Renewals share them. Without, each row is one.")
    group: Mapping | None = Field(None, description="The policyholder or fleet, kept on one side of a split.")
    start_date: Mapping | None = Field(None, description="The first day of cover.")
    end_date: Mapping | None = Field(None, description="The day cover ends. It may be empty while a term is in force.")
    end_inclusive: bool | None = Field(
        None, description="Whether the end date is covered. By default it is if renewals start the day after it."
    )
    cancel_date: Mapping | None = Field(None, description="The day a cancelled term ended, and empty otherwise.")
    year: Mapping | None = Field(None, description="The row's year, for a book without dates.")
    year_is: Literal["accident", "policy"] | None = Field(
        None,
        description="Whether a row is the cover given in its year, or a term that began in it. By default policy if "
        "the column's name says policy, underwriting or uw.",
    )
    exposure: Mapping | None = Field(None, description="Years of cover in the row. By default the dates' span.")
    several_risks_a_row: bool = Field(False, description="Lets exposure far exceed the time covered, as for a fleet.")
    premium: Mapping | None = Field(None, description="The premium charged.")
    premium_is: Literal["written", "annual", "earned"] = Field(
        "written", description="For the row's whole term, for a year of cover, or already earned at the valuation date."
    )
    exclude: list[Exclusion] = Field([], description="Terms to leave out of the experience and of today's book.")

    @model_validator(mode="after")
    def _one_kind_of_time(self) -> Self:
        if (self.start_date is None) != (self.end_date is None):
            raise ValueError("give start_date and end_date together, or give year")
        if self.start_date and self.year:
            raise ValueError("give start_date with end_date, or year, but not both")
        if self.year_is and not self.year:
            raise ValueError("year_is needs year")
        if self.cancel_date and not self.start_date:
            raise ValueError("cancel_date needs start_date and end_date")
        if self.exposure is None and not self.start_date:
            raise ValueError("without dates, exposure is needed: name its column, or write 1 for whole years")
        return self

    @property
    def time(self) -> Literal["dates", "year", "none"]:
        return "dates" if self.start_date else "year" if self.year else "none"

    @property
    def spreads_an_amount(self) -> bool:
        """Whether an amount for the whole term is earned by time, which needs a real end date."""
        return bool(self.exposure or (self.premium and self.premium_is == "written"))

    @property
    def by_policy_year(self) -> bool:
        return self.year_is == "policy" if self.year_is else names_a_policy_year(self.year or "")


class PerPolicy(Section):
    """One peril's columns in the policy file."""

    count: Mapping = Field(description="The number of claims.")
    amount: Mapping = Field(description="Their total cost.")


class Claims(Section):
    """A file of claims, or columns of the policy file."""

    source: str | Query | None = Field(None, description=_SOURCE)
    format: Format = Format()
    match: Names | dict[str, str] = Field(
        [], description="Columns in both files, or {claims column: policies column}. By default policies.id."
    )
    date: Mapping | None = Field(None, description="The day of the loss. The claim goes to the term then in force.")
    amount: Names = Field([], description="The cost. Several, such as [paid, reserve], are added up.")
    peril: Mapping | None = Field(None, description="Each peril is modelled apart.")
    id: Names = Field([], description="The claim number, where a claim has several rows.")
    report_date: Mapping | None = Field(None, description="The day the claim was reported.")
    transaction_date: Mapping | None = Field(None, description="The day a row's payment or change was booked.")
    valued_on: Mapping | None = Field(None, description="The day of a row that gives the claim's cost so far.")
    event: Mapping | None = Field(None, description="A catastrophe's code, and empty for other claims.")
    per_policy: dict[str, PerPolicy] = Field({}, description="For each peril, in place of a claims file.")

    @model_validator(mode="after")
    def _file_or_columns(self) -> Self:
        if (self.source is None) == (not self.per_policy):
            raise ValueError("give either source, for a claims file, or per_policy, for columns of the policy file")
        extra = [key for key, value in self if key != "per_policy" and value and value != Format()]
        if self.per_policy and extra:
            raise ValueError(f"{extra[0]} applies to a claims file; remove it, or replace per_policy with source")
        if self.source and not self.amount:
            raise ValueError("amount is needed: name the column that holds each claim's cost")
        if self.transaction_date and self.valued_on:
            raise ValueError("give transaction_date or valued_on, but not both")
        if (self.transaction_date or self.valued_on) and not self.id:
            raise ValueError("id is needed to tell which rows belong to one claim")
        if (self.transaction_date or self.valued_on or self.report_date) and not self.date:
            raise ValueError("date is needed to tell how late a claim was reported or paid")
        return self


class ControlTotals(Section):
    """Figures from the source system, which the extract as read must match."""

    policies: int | None = Field(None, description="Rows of the policy file.")
    exposure: float | None = Field(None, description="Years of cover.")
    premium: float | None = Field(None, description="Premium.")
    claim_count: int | None = Field(None, description="Claims.")
    claim_amount: float | None = Field(None, description="The cost of claims.")
    tolerance: float = Field(0.5, ge=0, description="The difference allowed, in each total's own unit.")


class DataQuality(Section):
    """Faults that may set aside more than 1% of the book, and what is known to be right."""

    accept: list[Fault] = Field([], description="These rows are not this book's, and their cost is left out.")
    load: list[Fault] = Field([], description="These claims are this book's, and their cost is spread over it.")
    largest_claim: float | None = Field(
        None, gt=0, description="Claims up to this amount are real, however far they stand above the rest."
    )
    control_totals: ControlTotals = ControlTotals()

    @model_validator(mode="after")
    def _one_treatment(self) -> Self:
        both = set(self.accept) & set(self.load)
        if both:
            raise ValueError(f"{min(both)} is under both accept and load; keep one")
        return self
