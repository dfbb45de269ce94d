"""Which terms can be used, and how much of each is earned by the valuation date."""

from datetime import date

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError
from pricing_dagster.core.periods import DAY, YEAR_DAYS, month_start
from pricing_dagster.stages.ingest.schemas import RAW_POLICIES, ExtractRow
from pricing_dagster.stages.ingest.settings import Policies

IMPLAUSIBLE = 5  # exposure, in multiples of the term's length, at which a row is set aside
MOST_TYPICAL = 1.5  # the same for the median row, above which exposure is probably not in years
OPEN_ENDED = 50  # years
UNITS_A_YEAR = {"months": 12, "days": 365}
_LEAST_LENGTH = 0.25  # years. A shorter term's exposure is judged as if it ran this long.
_A_WEEK = 0.02  # years
# As text, each choice among these would take 160 MB for ten million terms.
_FAULT = pl.Enum(
    ["missing_id", "invalid_dates", "invalid_exposure", "no_exposure", "invalid_premium", "repeated_terms"]
)
c = pl.col
_DAYS = (c("end_date") - c("start_date")).dt.total_days()


def assess_terms(
    raw: Columns, excluded_terms: pl.DataFrame, policies: Policies, extract: ExtractRow, valuation: date
) -> pl.DataFrame:
    """Each term with its `fault`, and the shares of it that are `earned` and that `overlap` the next."""
    terms = raw.only(RAW_POLICIES.columns).without("match_key", "group").frame()
    if policies.time == "dates":  # a term given exposure but no days covers its one day
        one_day = (_DAYS == 0) & (c("exposure") > 0) & (c("term_share") > 0)
        terms = terms.with_columns(
            end_date=pl.when(one_day).then(c("end_date") + pl.duration(days=1)).otherwise("end_date")
        )
    length = (_DAYS / YEAR_DAYS).clip(_LEAST_LENGTH) if policies.time == "dates" else pl.lit(1.0)
    if policies.exposure and not policies.several_risks_a_row:
        _refuse_wrong_unit(terms.select((c("exposure") / length).filter(c("exposure") > 0)).to_series(), policies)
    too_much = c("exposure") > IMPLAUSIBLE * length if not policies.several_risks_a_row else False
    endless = policies.spreads_an_amount & (c("term_share") * OPEN_ENDED * YEAR_DAYS < _DAYS)
    is_misdated = (policies.time != "none") & (_DAYS.is_null() | (_DAYS < 0) | endless)
    fault = (
        pl.when(c("policy_id").is_null()).then(pl.lit("missing_id", _FAULT))
        .when(is_misdated).then(pl.lit("invalid_dates", _FAULT))
        .when(c("exposure").is_null() | (c("exposure") < 0) | too_much).then(pl.lit("invalid_exposure", _FAULT))
        .when((c("exposure") == 0) | (c("term_share") == 0)).then(pl.lit("no_exposure", _FAULT))
        .when(bool(policies.premium) & c("premium").is_null()).then(pl.lit("invalid_premium", _FAULT))
    )  # fmt: skip
    terms = terms.with_columns(
        fault=fault, policy=c("policy_id").rle_id(), next_excluded=_next_excluded_start(terms, excluded_terms)
    ).drop("policy_id")
    # Rows are in key order, so a usable row repeats a key if the last usable row has the same.
    usable = c("fault").is_null()
    key = pl.struct("policy", "start_date").rle_id()
    repeats = usable & (key == pl.when(usable).then(key).forward_fill().shift())
    terms = terms.with_columns(fault=pl.when(repeats).then(pl.lit("repeated_terms", _FAULT)).otherwise("fault"))
    terms = _with_shares(terms, policies, extract, valuation).drop("next_excluded")
    return _with_premium_shares(terms, policies, extract)


def _next_excluded_start(terms: pl.DataFrame, excluded_terms: pl.DataFrame) -> pl.Series:
    """The day on which each term's policy next begins an excluded row. It takes over as any other row would."""
    later = excluded_terms.filter(c("exposure") > 0).select("policy_id", next_start="start_date")
    pairs = terms.select("policy_row", "policy_id", "start_date").join(later, on="policy_id")
    first = pairs.filter(c("next_start") > c("start_date")).group_by("policy_row").agg(c("next_start").min())
    never = pl.repeat(None, terms.height, dtype=pl.Date, eager=True)
    return never.scatter(first["policy_row"], first["next_start"])


def unit_of(exposure: pl.Series) -> tuple[str, int] | None:
    """Months or days, if many rows come to a year's worth of them and hardly any to more."""
    typical = exposure.median()
    most = exposure.quantile(0.99)
    if not isinstance(typical, float) or not isinstance(most, float) or typical <= MOST_TYPICAL:
        return None
    return next(((unit, size) for unit, size in UNITS_A_YEAR.items() if 0.9 < most / size < 1.1), None)


def _refuse_wrong_unit(over_length: pl.Series, policies: Policies) -> None:
    typical = over_length.median()
    if not isinstance(typical, float) or typical <= MOST_TYPICAL:
        return
    found = f"policies.exposure ({policies.exposure}) is typically {typical:.3g} times the time a row can cover"
    several = "set policies.several_risks_a_row if each row holds several risks or several years"
    apparent = unit_of(over_length)
    if apparent:
        unit, in_a_year = apparent
        raise DataError(
            f"{found}, so it looks like {unit} and not years. In review.yaml write `exposure: {policies.exposure} / "
            f"{in_a_year}`, or {several}."
        )
    raise DataError(f"{found}. In review.yaml, {several}. If it is in months or days, divide it by 12 or 365.")


def is_for_part(terms: pl.DataFrame, part: pl.Expr, whole: pl.Expr) -> bool:
    """Whether exposure is already cut down, on terms where only `part` of the `whole` days are covered.

    It is if exposure per covered day is nearer to that of complete terms than exposure per written day is.
    """
    given = c("exposure") > 0
    partial = (part > 0) & (part < whole)
    usual = (c("exposure") / whole).filter(given & (part >= whole) & (whole > 0)).median().fill_null(1 / YEAR_DAYS)
    by_part, by_whole = (
        (c("exposure") / days / usual).filter(given & partial).log().median().abs() for days in (part, whole)
    )
    return bool(terms.select(by_part < by_whole).item())


def _days_covered(extract: ExtractRow) -> pl.Expr:
    """Each term's days of cover, up to the day that the extract was taken."""
    return (pl.min_horizontal("cover_end", pl.lit(extract.extract_date + DAY)) - c("start_date")).dt.total_days()


def _first_unfinished_month(terms: pl.DataFrame, after: date) -> date:
    """From this month on most cover is in terms still running. The few that have ended are not like the book."""
    begun = terms.filter(c("fault").is_null(), c("start_date") < after)
    finished = c("exposure").filter(c("cover_end") <= after).sum() / c("exposure").sum()
    months = begun.group_by(month=c("start_date").dt.month_start()).agg(finished=finished)
    last = months.filter(c("finished") >= 0.5)["month"].max()
    return month_start(last, 1) if isinstance(last, date) else after


def _with_shares(terms: pl.DataFrame, policies: Policies, extract: ExtractRow, valuation: date) -> pl.DataFrame:
    """Pro rata by days: `elapsed` is the share of the term gone by, and `earned` that of its exposure as given."""
    if policies.time == "none":
        return terms.with_columns(earned=1.0, elapsed=1.0, overlap=0.0, cover_end="end_date", earned_to="end_date")
    after = valuation + DAY
    taken = extract.extract_date + DAY
    if policies.time == "year":  # exposure in a year still running is earned already, if the time so far can hold it
        so_far = (taken - c("start_date")).dt.total_days() / 365
        running = (c("start_date") < taken) & (c("end_date") > taken) & (not extract.runs_later)
        fits = c("exposure").filter(running & c("fault").is_null()).quantile(0.99) <= so_far + _A_WEEK
        terms = terms.with_columns(end_date=pl.when(running & fits).then(pl.lit(taken)).otherwise("end_date"))
    cover_end = c("end_date")
    if not policies.exposure:  # a later row of the same policy takes over from an earlier one
        next_start = pl.when(c("fault").is_null()).then("start_date").shift(-1).backward_fill()
        next_policy = pl.when(c("fault").is_null()).then("policy").shift(-1).backward_fill()
        cover_end = pl.min_horizontal("end_date", pl.when(next_policy == c("policy")).then(next_start), "next_excluded")
    terms = terms.with_columns(cover_end=cover_end)
    earned_to = pl.max_horizontal("start_date", pl.min_horizontal("cover_end", pl.lit(after)))
    if not extract.dated_claims and (after < taken or extract.runs_later):
        # Its claims cannot be cut at the valuation date, so an unfinished term cannot be either.
        is_left_out = (c("cover_end") > after) | (c("start_date") >= _first_unfinished_month(terms, after))
        earned_to = pl.when(is_left_out).then("start_date").otherwise(earned_to)
    to_date = _days_covered(extract)
    earned_already = policies.exposure and policies.time == "dates" and is_for_part(terms, to_date, _DAYS)
    days_earned = (earned_to - c("start_date")).dt.total_days()
    return terms.with_columns(
        earned_to=earned_to,
        elapsed=days_earned / _DAYS,
        earned=days_earned / (to_date.clip(1) if earned_already else _DAYS),
        overlap=pl.when(earned_to > c("start_date"))
        .then((c("end_date") - c("cover_end")).dt.total_days() / _DAYS)
        .otherwise(0.0),
        fault=pl.when(c("start_date") < after).then("fault").when(c("start_date").is_null()).then("fault"),
    ).with_columns(c("earned", "elapsed", "overlap").fill_nan(0.0).fill_null(0.0))


def _with_premium_shares(terms: pl.DataFrame, policies: Policies, extract: ExtractRow) -> pl.DataFrame:
    """`premium_earned` and `premium_overlap` are amounts; `premium` stays as read."""
    annual = policies.premium_is == "annual"
    whole = c("premium") * c("exposure" if annual else "term_share")
    earned = whole * c("earned" if annual else "elapsed")
    overlap = whole * c("overlap")
    if policies.premium_is == "earned":  # to the extract's date, which may be after the valuation date
        share = (c("earned_to") - c("start_date")).dt.total_days() / _days_covered(extract)
        earned = c("premium") * share.fill_nan(0.0).fill_null(1.0)
        overlap = c("premium") * 0
    return terms.with_columns(premium_earned=earned, premium_overlap=overlap)
