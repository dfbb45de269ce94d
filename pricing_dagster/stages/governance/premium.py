"""Gates on the premium that the rate change is measured from."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.significance import critical_z, verdict
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.rates.schemas import IN_THE_FILE

_OUT_OF_SCALE = 5.0  # times the target loss ratio, either way
_UNLIKE_A_YEAR = 0.5  # the log of a term's length in years, either way
_EXPLAINED_BY_TERM = 0.6  # of the log of the indicated change


def _wrong_scale(evidence: Evidence) -> Iterator[Result]:
    """Comparing like risks cannot show an error that every row shares, but the loss ratio can."""
    indication = evidence.table("indication").row(0, named=True)
    needed = 1 + indication["uncredited_change"]
    term = evidence.table("trend")["term_months"][0]
    finding = f"The loss ratio at current rates is {indication['loss_ratio']:.0%}"
    if needed <= 0 or abs(np.log(needed)) > np.log(_OUT_OF_SCALE):
        yield Result("fail", f"{finding}, as if premium and claims were in different units.", needed - 1)
        return
    log_years = np.log(term / 12)
    # A year's premium taken as a term's is out by the term's length, and so is the reverse.
    misread = {"written": log_years, "earned": log_years, "annual": -log_years}[evidence.premium_is]
    could_be_misread = abs(log_years) > _UNLIKE_A_YEAR and not evidence.as_charged.short_terms
    if could_be_misread and np.log(needed) / misread > _EXPLAINED_BY_TERM:
        finding += f" on terms of {term:g} months, as if policies.premium_is were not {evidence.premium_is}."
        yield Result("fail", finding, needed - 1)


@gate(advice="Correct policies.premium or policies.premium_is, or say why it is real under rates.premium_as_charged.")
def premium(evidence: Evidence) -> Iterator[Result]:
    """The share of the latest year's premium that is odd or misread, unless a reason is given for it."""
    limit = evidence.settings.premium
    if not evidence.book.has_premium:
        yield Result("not_applicable", "The book has no premium.")
    else:
        checks = evidence.table("premium_checks").filter(pl.col("check").is_in(IN_THE_FILE))
        results = [
            Result("fail" if effect > limit and not reason else "pass", finding, effect, limit)
            for effect, reason, finding in checks.select("effect", "reason", "finding").rows()
        ]
        results += _wrong_scale(evidence)
        yield from results or [Result("pass", "Premium fits its terms and like risks.", 0.0, limit)]


def _reconciled(evidence: Evidence, check: str, limit: float, otherwise: str) -> Result:
    """A row of `premium_checks`. One whose standard error is over the limit cannot pass."""
    checks = evidence.table("premium_checks").filter(check=check)
    if checks.is_empty():
        return Result("not_applicable", otherwise)
    effect, error, finding = checks.select("effect", "standard_error", "finding").row(0)
    if abs(effect) <= limit < error:
        return Result("insufficient_data", f"{finding} It could be {error:.0%} out.", effect, limit)
    return Result(verdict(abs(effect) > limit, abs(effect) > critical_z(2) * error), finding, effect, limit)


@gate(
    advice="Give every change of the last two years in rates.rate_changes, as it worked out on the book, and any"
    " indexation that no feature shows in rates.premium_trend."
)
def rate_level(evidence: Evidence) -> Iterator[Result]:
    """The declared rate changes against those measured in the policy file."""
    yield _reconciled(evidence, "rate_level", evidence.settings.rate_level, "It needs premium, and dates or a year.")


@gate(advice="Give the tariff in force as rates.current_tariff, or its change under rates.rate_changes.")
def current_tariff(evidence: Evidence) -> Iterator[Result]:
    """A supplied tariff against the premium charged, at today's rates."""
    limit = evidence.settings.current_tariff
    yield _reconciled(evidence, "current_tariff", limit, "It needs both a supplied tariff and premium.")
