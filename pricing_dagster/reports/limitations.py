"""What this book's own data say a reader should be wary of, most serious first."""

from collections.abc import Iterator

import polars as pl

from pricing_dagster.audit.sealed import Sealed
from pricing_dagster.losses.trend import MOST
from pricing_dagster.rates.settings import ASSUMED
from pricing_dagster.reports import words

SKILL_TARGET = 0.9
c = pl.col


def assumptions(review: Sealed) -> str:
    def value(name: str) -> str:
        return words.decimal(ASSUMED[name], 0) if name == "elasticity" else words.percent(ASSUMED[name], 0)

    return words.listed([f"{words.spaced(name)} {value(name)}" for name in review.results["assumed"]])


def limitations(review: Sealed) -> list[str]:
    return [*_of_the_data(review), *_of_the_rates(review), *_of_the_models(review)]


def _of_the_data(review: Sealed) -> Iterator[str]:
    if review.results["assumed"]:
        yield f"These are assumed and not given: {assumptions(review)}."
    if review.results["holdout"]["split"] != "out_of_time":
        yield "The models could not be tested on a later year."
    money = review.table("reconciliation").filter(measure="claim_amount").row(0, named=True)
    if abs(money["set_aside"]) > 0.002 * abs(money["read"]):
        loaded = float(review.table("set_aside").filter(treatment="loaded")["claim_amount"].sum()) / money["set_aside"]
        fate = (
            "spread over the book"
            if loaded > 0.99
            else "left out of the price"
            if loaded < 0.01
            else "partly spread over the book"
        )
        yield (
            f"Claims making up {words.percent(money['set_aside'] / money['read'])} of cost were set aside, and "
            f"are {fate}."
        )
    sources, claims = set(review.table("development")["source"]), review.record["settings"]["claims"]
    if sources == {"none"}:
        yield "Claims are taken as final: nothing is added for late reports or payments."
    elif sources <= {"none", "claims"} and not (claims["transaction_date"] or claims["valued_on"]):
        yield "Late reports are allowed for, but each reported claim's cost is taken as final."


def _of_the_rates(review: Sealed) -> Iterator[str]:
    results, trend = review.results, review.table("trend").filter(c("reason").is_null(), basis="release")
    if results["priced_date"] is None:
        yield "With no dates there is no trend, so prices are at the data's own cost level."
    elif trend.filter(c("estimate").abs() > MOST - 1e-9).height:
        yield f"An estimated trend is so steep that it is held at {MOST:.0%} a year."
    elif trend.height and (years := max(trend["years"])) < 4:
        yield (
            f"Trend rests on {years} years of data, and is shrunk towards nothing."
            if years > 1
            else "One year of data gives no trend."
        )
    if results["rate_change"] is None:
        return
    lower, upper = results["rate_change_interval"]
    if lower < 0 < upper:
        yield (
            f"The indication could be anywhere from {words.change(lower)} to {words.change(upper)}, so even its "
            "direction is uncertain."
        )
    fit, rates = review.table("table_fit").row(0, named=True), review.record["settings"]["rates"]
    if fit["current_within_10"] is not None and fit["current_within_10"] < 0.8:
        yield (
            f"The {fit['current_from']} current tariff is within 10% of the premium charged for only "
            f"{words.percent(fit['current_within_10'], 0)} of the book, so customers' real changes will vary more."
        )
    if fit["current_from"] == "inferred" and not rates["rate_changes"]:
        yield "No past rate changes are given, so the latest year's premium is taken as current."


def _of_the_models(review: Sealed) -> Iterator[str]:
    kept = review.table("table_fit")["skill_kept"][0]
    if kept is not None and kept < SKILL_TARGET:
        yield (
            f"The rating tables keep {words.percent(kept, 0)} of the models' skill, short of the {SKILL_TARGET:.0%} "
            "aimed at."
        )
    notes = pl.concat(
        review.table(name).filter(c("note").is_not_null(), basis="release")["peril"]
        for name in ("frequency_model", "severity_model")
    )
    if thin := notes.unique(maintain_order=True).to_list():
        yield f"Too few claims to model leave a flat rate for {words.listed(thin)}."
    losses = review.table("large_losses").filter(basis="release")
    if (share := float(losses["excess"].sum()) / float(losses["total"].sum())) > 0.03:
        yield (
            f"{words.percent(share, 0)} of cost is the part of {words.count(float(losses['claims_capped'].sum()))} "
            "large claims above the cap, and is spread evenly."
        )
    if (looks := review.record["holdout_looks"]) > 1:
        yield f"This holdout has now judged {looks} sets of choices, which flatters its figures."
    if warned := [words.spaced(gate) for gate, verdict in review.results["gates"].items() if verdict == "warn"]:
        yield f"Warnings stand on {words.listed(warned)}."
    if untested := [
        words.spaced(gate) for gate, verdict in review.results["gates"].items() if verdict == "insufficient_data"
    ]:
        yield f"There is too little data to test {words.listed(untested)}."
