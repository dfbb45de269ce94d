"""Guessing which of the claims file's columns play which part, from their names and their values."""

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError
from pricing_dagster.project.drafting.guesses import (
    ID,
    Guess,
    least_distinct_ids,
    named,
    of_type,
    one_of,
    with_doubt,
)

_PERIL = "peril|guarantee|cover|cause"
_MOST_PERILS = 20


def claim_roles(rows: Columns, policies: Columns, roles: dict[str, Guess], source: str) -> dict[str, Guess]:
    """The `claims` section of the draft, by key. `roles` are the policy file's."""
    term = [roles[key].value for key in ("start_date", "end_date") if key in roles]
    days = [name for name in of_type(rows, "date") if name not in term]
    reported = named(days, "report|notif|declar")
    booked = named(days, "pay|paid|transaction|booked")
    losses = [name for name in days if name not in (*reported, *booked) and not named([name], "clos|settl|valu")]
    losses.sort(key=lambda name: not named([name], "loss|occur|accident|incident|claim|surven"))
    dated = bool(losses) and bool(term or "year" in roles)

    found = {"match": _match(rows, policies, roles, dated)}
    if dated:
        found["date"] = one_of(losses, "the day of the loss")
    found["amount"] = _amount(rows, found["match"].columns, source)
    found |= _peril(rows)
    found |= _claim_number(rows)
    if dated and reported:
        found["report_date"] = one_of(reported, "that date")
    if dated and booked and "id" in found:
        found["transaction_date"] = one_of(booked, "that date")
    return found


def _amount(rows: Columns, matched_on: tuple[str, ...], source: str) -> Guess:
    """The incurred cost, or paid plus reserve, or what is paid, or else the column with the largest total."""
    money = [name for name in of_type(rows, "number") if name not in matched_on and not named([name], ID + "|year")]
    if not money:
        raise DataError(f"{source} has no column of amounts. Check --claims, and --decimal.")
    paid = named(money, "paid|payment")
    reserve = named(money, "reserve|outstanding|provision|^os$")
    parts = {*paid, *reserve, *named(money, "excess|deductible|recover")}
    incurred = [name for name in named(money, "incurred|amount|charge|cost|loss|total") if name not in parts]
    if paid and reserve and not incurred:
        guess = Guess([paid[0], reserve[0]], "paid and reserve are added up")
    elif incurred or paid:
        guess = one_of(incurred + paid, "the cost")
    else:
        largest_first = sorted(money, key=lambda name: -rows[name].sum())
        guess = one_of(largest_first, "the cost", "no column is named like a cost")
    return _with_other_money(guess, money)


def _peril(rows: Columns) -> dict[str, Guess]:
    perils = [
        name
        for name in named(rows.columns, f"{_PERIL}|type|head")
        if 1 < rows[name].n_unique() <= _MOST_PERILS and not named([name], "transaction|movement|payment")
    ]
    if not perils:
        return {}
    perils.sort(key=lambda name: not named([name], _PERIL))
    doubt = "" if named(perils[:1], _PERIL) else "remove it if it is no peril"
    return {"peril": one_of(perils, "the peril", doubt)}


def _claim_number(rows: Columns) -> dict[str, Guess]:
    ids = named(named(rows.columns, "claim"), ID)
    numbers = [name for name in ids if rows[name].n_unique() > least_distinct_ids(rows)]
    if not numbers:
        return {}
    repeats = rows[numbers[0]].is_duplicated().any()
    doubt = "rows with one number, policy, date and peril count as one claim" if repeats else ""
    return {"id": one_of(numbers, "the claim number", doubt)}


def _with_other_money(amount: Guess, money: list[str]) -> Guess:
    """No column of money is left out without a word."""
    used = amount.value if isinstance(amount.value, list) else [amount.value]
    unsaid = [name for name in money if name not in used and name not in amount.doubt.replace(",", " ").split()]
    doubt = f"{', '.join(unsaid)} may be cost too, and is left out" if unsaid else ""
    return with_doubt(amount, doubt)


def _match(rows: Columns, policies: Columns, roles: dict[str, Guess], dated: bool) -> Guess:
    """The columns that find a claim's policy. An undated claim needs its term's dates too."""
    ids = roles["id"].value
    if not ids:
        shared = [name for name in rows.columns if name in policies.columns]
        return Guess(shared, "name the columns that tell which policy a claim is for", tuple(shared))
    if all(name in rows.columns for name in ids):
        when = [
            roles[key].value
            for key in ("start_date", "end_date", "year")
            if key in roles and roles[key].value in rows.columns and not dated
        ]
        return Guess([*ids, *when], "", (*ids, *when))
    known = policies[ids[0]].cast(pl.String).implode()
    best = max(
        rows.columns,
        key=lambda name: (
            rows[name].cast(pl.String).is_in(known).sum() > rows.height / 2,
            bool(named([name], "pol|contract")),
            rows[name].n_unique(),
        ),
    )
    return Guess({best: ids[0]}, "the files name the policy differently", (best,))
