"""The decision and its five points: page one of the pack, and the same in Markdown and plain text."""

import textwrap
from dataclasses import dataclass

from pricing_dagster.core import words
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.rates.impact import DOUBLES, HALVES
from pricing_dagster.stages.reports.limitations import limitations
from pricing_dagster.store.approvals import approval_of, failed_gates, status, waivers_of
from pricing_dagster.store.chain import Entry


@dataclass(frozen=True)
class Summary:
    title: str
    decision: str
    release: str
    is_blocked: bool
    objections: list[str]
    points: dict[str, str]
    approval: str
    waivers: dict[str, str]

    @property
    def caveats(self) -> list[str]:
        return [*self.objections, *(f"Waived, {words.spaced(name)}: {why}" for name, why in self.waivers.items())]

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
    results, failed = review.results, failed_gates(review.results)
    action, state = results["rate_action"], status(chain, review.review_id)
    approval, waivers = approval_of(chain, review.review_id), waivers_of(chain, review.review_id)
    if action["change"] is None:
        decision = "Technical prices only: the book has no premium to change."
    else:
        rests = " It rests on assumptions." * bool(results["assumed"])
        decision = (
            f"{'Calculated' if set(failed) - set(waivers) else 'Recommended'} rate change: "
            f"{words.change(action['change'])}.{rests}"
        )
    several = f"{len(failed)} gates" if len(failed) > 1 else "One gate"
    release = (
        "The gates allow release."
        if not failed
        else f"{several} failed, and {'each was' if len(failed) > 1 else 'it was'} waived."
        if waivers
        else f"{several} failed, so it may not be released."
    )
    signed = (
        f"Approved by {approval.body['by']} on "
        f"{approval.recorded_at[:10]}{', and since superseded' * (state == 'superseded')}."
        if approval
        else ""
    )
    found = limitations(review)
    points = {
        "Model performance": _performance(review),
        "Interval coverage": _coverage(review),
        "Pure premium": _pure_premium(review),
        "Rate action": _action(review),
        "Limitations": " ".join(found[:4]) + f" The model card lists {len(found) - 4} more." * (len(found) > 4)
        or "None was found in this book's data.",
    }
    return Summary(
        f"{review.record['name']}: rate review for {review.quarter}",
        decision,
        release,
        bool(failed) and not waivers,
        [f"{words.spaced(gate).capitalize()}: {review.record['objections'][gate]}" for gate in failed],
        points,
        signed or ("Its approval was withdrawn." if state == "withdrawn" else "It is not yet approved."),
        waivers,
    )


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
    failed = " The intervals failed their gate, and are withheld from quotes." * (coverage["verdict"] == "fail")
    if coverage["verdict"] == "warn":
        failed = f" {review.table('gates').filter(gate='coverage')['finding'][0]}"
    return (
        f"The {words.percent(coverage['level'], 0)} intervals for the cost of a claim covered "
        f"{words.percent(coverage['marginal'])} of holdout claims, "
        f"and {words.percent(coverage['min_decile'])} in the least covered risk band.{failed}"
    )


def _pure_premium(review: Sealed) -> str:
    results, currency = review.results, review.record["settings"]["reports"]["currency"]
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
    loss_ratio, volume = words.percent(action["loss_ratio"]), words.percent(action["volume"], 0)
    demand = ", on assumed demand" * bool({"retention", "elasticity"} & set(results["assumed"]))
    outcome = f"{loss_ratio} on {volume} of today's volume{demand}"
    if review.table("rate_action")["demand_counts"][0] is False:
        outcome = f"{loss_ratio} on today's book, and might leave {volume} of its volume"
    gap = abs(action["change"] - results["rate_change"]) > 0.001 and action["status"] == "met"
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
        f"at least {verb} on {words.count(terms[band])} term{'s' * (terms[band] > 1)}"
        for band, verb in ((DOUBLES, "doubles"), (HALVES, "halves"))
        if band in terms
    ]
    premium = f" Premium {words.listed(extremes)}." if extremes else ""
    return f" Against {review.customers_basis}, {up} of the book pays more and {down} pays less.{premium}"


def _has_own_target(review: Sealed) -> bool:
    rates = review.record["settings"]["rates"]
    return bool(rates["target_loss_ratio"] or rates["points_below_today"] is not None) and rates["expenses"] is not None
