"""The decision and its five points: page one of the pack, and the same in Markdown and plain text."""

import textwrap
from dataclasses import dataclass

import polars as pl

from pricing_dagster.core import words
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.rates.impact import DOUBLES, HALVES
from pricing_dagster.stages.reports.limitations import limitations
from pricing_dagster.store.approvals import approval_of, failed_gates, status, waivers_of
from pricing_dagster.store.chain import Entry

_LIMITATIONS_SHOWN = 4
_SHOWS_IN_PRINT = 0.001  # the least difference between two rate changes


@dataclass(frozen=True)
class Summary:
    """`objections` are the failed gates' findings, and `points` the five paragraphs by their headings.

    `waivers` are those that let a gate or a setting through, and `other_waivers` the standing ones that did not.
    """

    title: str
    decision: str
    release: str
    is_blocked: bool
    objections: list[str]
    points: dict[str, str]
    approval: str
    waivers: dict[str, str]
    other_waivers: list[str]

    @property
    def caveats(self) -> list[str]:
        waived = (f"Waived, {words.spaced(name)}: {why}" for name, why in self.waivers.items())
        return [*self.objections, *waived, *self.other_waivers]

    def to_text(self, width: int = 100) -> str:
        lines = [self.title, f"{self.decision} {self.release}", *(f"! {line}" for line in self.caveats), ""]
        lines += [f"{name}: {text}" for name, text in self.points.items()]
        return "\n".join(textwrap.fill(line.replace("\u2212", "-"), width, subsequent_indent="  ") for line in lines)

    def to_markdown(self) -> str:
        safe = words.markdown
        parts = [
            f"# {safe(self.title)}",
            f"**{safe(self.decision)}** {safe(self.release)} {safe(self.approval)}",
            *(f"> {safe(line)}" for line in self.caveats),
        ]
        return (
            "\n\n".join([*parts, "\n".join(f"- **{name}.** {safe(text)}" for name, text in self.points.items())]) + "\n"
        )


def summarise(review: Sealed, chain: list[Entry]) -> Summary:
    """A review's summary, with its approval and waivers as the chain now has them."""
    failed = failed_gates(review.results)
    waivers = waivers_of(chain, review.review_id)
    unwaived = [gate for gate in failed if gate not in waivers]
    return Summary(
        title=f"{review.record['name']}: rate review for {review.quarter}",
        decision=_decision(review, is_recommended=not unwaived),
        release=_release(len(failed), len(unwaived)),
        is_blocked=bool(unwaived),
        objections=[f"{words.spaced(gate).capitalize()}: {review.record['objections'][gate]}" for gate in failed],
        points={
            "Model performance": _performance(review),
            "Interval coverage": _coverage(review),
            "Pure premium": _pure_premium(review),
            "Rate action": _action(review),
            "Limitations": _first_limitations(review),
        },
        approval=_approval(review, chain),
        waivers=waivers,
        other_waivers=_other_waivers(review),
    )


def _other_waivers(review: Sealed) -> list[str]:
    lines = []
    for waiver in review.results.get("standing_waivers", []):
        name = words.spaced(waiver["gate"]) + (f" ({waiver['subject']})" if waiver["subject"] else "")
        if waiver["state"] != "used":
            lines.append(f"Standing waiver of {name}, {waiver['state']}: {waiver['finding']}")
        elif waiver["gate"] not in review.results["waived_gates"]:
            lines.append(f"Standing waiver of {name}: {waiver['finding']} {_uncovered(review, waiver['gate'])}")
    return lines


def _uncovered(review: Sealed, gate: str) -> str:
    rows = review.table("gates").filter(pl.col("waiver").is_null(), gate=gate, verdict="fail")
    subjects = rows["subject"].drop_nulls().unique(maintain_order=True).to_list()
    whose = f", with the subject {words.listed(subjects)}" if subjects else ""
    return f"No waiver covers another failure of the gate{whose}."


def _decision(review: Sealed, *, is_recommended: bool) -> str:
    change = review.results["rate_action"]["change"]
    if change is None:
        return "Technical prices only: the book has no premium to change."
    decision = f"{'Recommended' if is_recommended else 'Calculated'} rate change: {words.change(change)}."
    return f"{decision} It rests on assumptions." if review.results["assumed"] else decision


def _release(failures: int, unwaived: int) -> str:
    if not failures:
        return "The gates allow release."
    gates = f"{failures} gates" if failures > 1 else "One gate"
    if not unwaived:
        return f"{gates} failed, and {'each' if failures > 1 else 'it'} was waived."
    if unwaived < failures:
        return f"{gates} failed, {unwaived} with no waiver, so it may not be released."
    return f"{gates} failed, so it may not be released."


def _approval(review: Sealed, chain: list[Entry]) -> str:
    state = status(chain, review.review_id)
    approval = approval_of(chain, review.review_id)
    if not approval:
        return "Its approval was withdrawn." if state == "withdrawn" else "It is not yet approved."
    signed = f"Approved by {approval.body['by']} on {approval.recorded_at[:10]}"
    return f"{signed}, and since superseded." if state == "superseded" else f"{signed}."


def _first_limitations(review: Sealed) -> str:
    found = limitations(review)
    shown = found[:_LIMITATIONS_SHOWN]
    if len(found) > len(shown):
        shown.append(f"The model card lists {len(found) - len(shown)} more.")
    return " ".join(shown) or "None was found in this book's data."


def _performance(review: Sealed) -> str:
    holdout = review.results["holdout"]
    judged = {row["model"]: row for row in review.table("performance").filter(basis="judged").to_dicts()}
    where = (
        f"On the unseen year to {holdout['end']}"
        if holdout["split"] == "out_of_time"
        else "On the part of the book that was kept aside"
    )
    deviances = [
        f"{name} deviance is {words.figures(holdout[key], 4)} ({words.figures(judged['flat'][key], 4)} for a flat rate)"
        for name, key in (("Poisson", "poisson_deviance"), ("gamma", "gamma_deviance"))
        if holdout[key] is not None
    ]
    return (
        f"{where}, Gini is {words.decimal(holdout['gini'])} and cost was "
        f"{words.percent(holdout['actual_over_expected'], 0)} of expected. {', and '.join(deviances)}."
    )


def _coverage(review: Sealed) -> str:
    coverage = review.results["coverage"]
    if coverage["verdict"] == "insufficient_data":
        return "There are too few single claims to tell whether the intervals hold."
    failed = ""
    if coverage["verdict"] == "fail":
        failed = " The intervals failed their gate, and are withheld from quotes."
    elif coverage["verdict"] == "warn":
        failed = f" {review.table('gates').filter(gate='coverage')['finding'][0]}"
    return (
        f"The {words.percent(coverage['level'], 0)} intervals for the cost of a claim covered "
        f"{words.percent(coverage['marginal'])} of holdout claims, "
        f"and {words.percent(coverage['min_decile'])} in the least covered risk band.{failed}"
    )


def _pure_premium(review: Sealed) -> str:
    results = review.results
    currency = review.record["settings"]["reports"]["currency"]
    p25, p75, p95 = (words.money(results["pure_premium"][name], currency) for name in ("p25", "p75", "p95"))
    return (
        f"Half of the book is expected to cost from {p25} to {p75} a year (P25 to P75), and one risk in twenty over "
        f"{p95} (P95), {words.cost_level(results['priced_date'])}."
    )


def _action(review: Sealed) -> str:
    results = review.results
    action = results["rate_action"]
    if action["change"] is None:
        return str(action["note"])
    lower, upper = map(words.change, results["rate_change_interval"])
    target = (
        f"{'an assumed' if 'target_loss_ratio' in results['assumed'] else 'a'} target of "
        f"{words.percent(review.table('indication')['target_loss_ratio'][0])}"
    )
    loss_ratio = words.percent(action["loss_ratio"])
    volume = words.percent(action["volume"], 0)
    demand = ", on assumed demand" if {"retention", "elasticity"} & set(results["assumed"]) else ""
    outcome = f"{loss_ratio} on {volume} of today's volume{demand}"
    if review.table("rate_action")["demand_counts"][0] is False:
        outcome = f"{loss_ratio} on today's book, and might leave {volume} of its volume"
    gap = abs(action["change"] - results["rate_change"]) > _SHOWS_IN_PRINT and action["status"] == "met"
    shift = (
        " The two changes differ as the tables also shift who renews." if gap and not _has_own_target(review) else ""
    )
    return (
        f"Current rates would give a loss ratio of {words.percent(action['loss_ratio_today'])} against {target}. "
        "The indicated change is "
        f"{words.change(results['rate_change'])} (90% interval {lower} to {upper}). The proposed tables move rates "
        f"by {words.change(action['change'])}, for a loss ratio of {outcome}.{shift} {action['note']}"
        f"{_customers(review)}"
    )


def _customers(review: Sealed) -> str:
    impact = review.table("impact")
    changes = impact.filter(kind="against_charged")
    if changes.is_empty():
        return ""
    up, down = (
        words.percent(float(changes["share"].dot(changes[side]) or 0), 0) for side in ("share_up", "share_down")
    )
    terms = dict(impact.filter(kind="extreme").select("band", "terms").rows())
    extremes = [
        f"at least {verb} on {words.count(terms[band])} {'terms' if terms[band] > 1 else 'term'}"
        for band, verb in ((DOUBLES, "doubles"), (HALVES, "halves"))
        if band in terms
    ]
    premium = f" Premium {words.listed(extremes)}." if extremes else ""
    return f" Against {review.customers_basis}, {up} of the book pays more and {down} pays less.{premium}"


def _has_own_target(review: Sealed) -> bool:
    rates = review.record["settings"]["rates"]
    return bool(rates["target_loss_ratio"] or rates["points_below_today"] is not None) and rates["expenses"] is not None
