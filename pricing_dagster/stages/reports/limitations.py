"""What this book's own data say a reader should be wary of, most serious first."""

from collections.abc import Iterator

import polars as pl

from pricing_dagster.core import words
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.glm.convergence import NOT_CONVERGED
from pricing_dagster.stages.rates.schemas import IN_THE_FILE
from pricing_dagster.stages.rates.settings import ASSUMED

SKILL_TARGET = 0.9
_NOTABLE = 0.002  # of cost or of premium
_LONG_TAIL = 0.02  # a tail factor's distance from 1
_TRACE = 1e-4
_CLOSE_TARIFF = 0.8  # of the book, priced within 10% of what it was charged
_MUCH_ABOVE_CAP = 0.03  # of cost
c = pl.col


def assumptions(review: Sealed) -> str:
    """The settings that were assumed, each with its value."""

    def value(name: str) -> str:
        return words.decimal(ASSUMED[name], 0) if name == "elasticity" else words.percent(ASSUMED[name], 0)

    return words.listed([f"{words.spaced(name)} {value(name)}" for name in review.results["assumed"]])


def limitations(review: Sealed) -> list[str]:
    kinds = (_worse_than_flat, _of_judgements, _of_the_data, _of_the_rates, _of_the_models)
    return [limitation for kind in kinds for limitation in kind(review)]


def _worse_than_flat(review: Sealed) -> Iterator[str]:
    judged = {row["model"]: row for row in review.table("performance").filter(basis="judged").to_dicts()}
    worse = [
        name
        for name, key in (("the number of claims", "poisson_deviance"), ("the cost of a claim", "gamma_deviance"))
        if judged["model"][key] is not None and judged["model"][key] > judged["flat"][key] * (1 + _TRACE)
    ]
    if worse:
        yield f"On the holdout the models are worse than a flat rate at predicting {words.listed(worse)}."


def _of_judgements(review: Sealed) -> Iterator[str]:
    lapsed = review.table("judgements").filter(~c("applies"))
    named = [f"{subject} ({setting})" for setting, subject in lapsed.select("setting", "subject").rows()]
    if named:
        yield f"These judgements in review.yaml no longer have anything to act on: {words.listed(named)}."
    excluded = review.table("judgements").filter("applies", setting="policies.exclude")
    for terms, reason in excluded.select("estimate", "reason").rows():
        yield f"The review leaves out {terms}: {reason.rstrip('.')}."


def _of_the_data(review: Sealed) -> Iterator[str]:
    if review.superseded_version:
        yield (
            f"Version {review.superseded_version} sealed this review, and its methods for development, trend, "
            "premium, large losses and the rate action have since been corrected. Run the review again before "
            "relying on its rate change or tables."
        )
    if review.results["assumed"]:
        yield f"These are assumed and not given: {assumptions(review)}."
    if review.results["holdout"]["split"] != "out_of_time":
        yield "The models could not be tested on a later year."
    money = review.table("reconciliation").filter(measure="claim_amount").row(0, named=True)
    cost = money["read"] - (money["excluded"] or 0)  # a review of an earlier format does not say
    if abs(money["set_aside"]) > _NOTABLE * abs(cost):
        loaded = float(review.table("set_aside").filter(treatment="loaded")["claim_amount"].sum()) / money["set_aside"]
        if loaded > 0.99:
            treatment = "spread over the book"
        elif loaded < 0.01:
            treatment = "left out of the price"
        else:
            treatment = "partly spread over the book"
        yield (
            f"Claims making up {words.percent(money['set_aside'] / cost)} of cost were set aside, and are {treatment}."
        )
    yield from _of_development(review)
    for row in review.table("premium_checks").filter(c("check").is_in(IN_THE_FILE)).to_dicts():
        if row["effect"] > _NOTABLE:
            yield f"{words.percent(row['effect'])} of the latest year's premium is in question: {row['finding']}"


def _of_development(review: Sealed) -> Iterator[str]:
    """Development that is neither estimated nor declared final is left out here, as its gate reports it."""
    latest = review.table("development").filter(basis="release", age=0)
    for reason in latest.filter(source="final")["reason"].unique(maintain_order=True):
        yield f"Reported claims are taken as final, on this statement: {reason.rstrip('.')}."
    tails = latest.filter(c("tail") == c("estimated_tail"), (c("tail") - 1).abs() > _LONG_TAIL)
    if tails.height:
        tail = tails.sort((c("tail") - 1).abs())["tail"][-1]
        yield f"Claims still move at the oldest age, and a fitted tail of {words.decimal(tail, 2)} carries them on."


def _of_the_rates(review: Sealed) -> Iterator[str]:
    results = review.results
    if results["priced_date"] is None:
        yield "With no dates there is no trend, so prices are at the data's own cost level."
    steps = review.table("steps").filter(c("reason").is_null(), basis="release", weight=1)
    for step in steps.sort(c("change").abs(), descending=True).head(2).to_dicts():
        whose = f"{step['peril']} " if review.table("trend")["peril"].n_unique() > 1 else ""
        change = words.change(step["change"], 0)
        chance = words.percent(step["chance"], 0)
        subject = f"{whose}{step['target']} in {step['date']:%Y-%m}"
        if step["kind"] == "turn":
            yield f"The trend in {subject} turned by {change} a year (chance {chance}), and the later one is projected."
        else:
            yield f"A step of {change} in {subject} (chance {chance}) is taken as one-off and lasting."
    if results["rate_change"] is None:
        return
    lower, upper = results["rate_change_interval"]
    if lower < 0 < upper:
        yield (
            f"The indication could be anywhere from {words.change(lower)} to {words.change(upper)}, so even its "
            "direction is uncertain."
        )
    fit = review.table("table_fit").row(0, named=True)
    if fit["current_within_10"] is not None and fit["current_within_10"] < _CLOSE_TARIFF:
        yield (
            f"The {fit['current_from']} current tariff is within 10% of the premium charged for only "
            f"{words.percent(fit['current_within_10'], 0)} of the book, so customers' own changes vary more."
        )
    drift = drift_in_words(review)
    if drift:
        yield drift


def drift_in_words(review: Sealed) -> str:
    """What a drifting mix or a declared trend does to premium and cost, or nothing if there is neither."""
    cost, premium = review.table("indication").select("cost_drift", "premium_drift").row(0)
    if premium in (None, 1):
        return ""
    causes = [] if cost == 1 else ["the drifting mix of risks"]
    declared = review.record["settings"]["rates"]["premium_trend"]
    if declared:
        causes.append(f"a declared trend of {words.change(declared['value'])} a year ({declared['reason']})")
    return (
        f"By the time the new rates are sold, {words.listed(causes)} will move premium by "
        f"{words.change(premium - 1)} and cost by {words.change(cost - 1)}."
    )


def _of_the_models(review: Sealed) -> Iterator[str]:
    kept = review.table("table_fit")["skill_kept"][0]
    if kept is not None and kept < SKILL_TARGET:
        yield (
            f"The rating tables keep {words.percent(kept, 0)} of the models' skill, short of the {SKILL_TARGET:.0%} "
            "aimed at."
        )
    notes = pl.concat(
        review.table(name).filter(c("note").is_not_null(), basis="release").select("peril", "note")
        for name in ("frequency_model", "severity_model")
    )
    has_not_converged = c("note").str.contains(NOT_CONVERGED, literal=True)
    yield from notes.filter(has_not_converged)["note"]
    thin = notes.filter(~has_not_converged)["peril"].unique(maintain_order=True).to_list()
    if thin:
        yield f"There are few claims for {words.listed(thin)}, and they leave its frequency or severity flat."
    losses = review.table("large_losses").filter(basis="release")
    share = float(losses["excess"].sum()) / float(losses["total"].sum())
    if share > _MUCH_ABOVE_CAP:
        yield (
            f"{words.percent(share, 0)} of cost is above the cap, and only the large claims, "
            f"{words.count(float(losses['claims_capped'].sum()))} in all, can say who brings it."
        )
    looks = review.record["holdout_looks"]
    if looks > 1:
        yield f"This holdout has now judged {looks} sets of choices, which flatters its figures."
    warned = _gates_with(review, "warn")
    if warned:
        yield f"Warnings stand on {words.listed(warned)}."
    untested = _gates_with(review, "insufficient_data")
    if untested:
        yield f"There is too little data to test {words.listed(untested)}."


def _gates_with(review: Sealed, verdict: str) -> list[str]:
    return [words.spaced(gate) for gate, given in review.results["gates"].items() if given == verdict]
