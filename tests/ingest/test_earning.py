"""Data as insurers hold it."""

import tempfile
from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pricing_dagster.core.errors import DataError, NoExtractError, PricingError, SettingsError
from pricing_dagster.stages.ingest.schemas import RECONCILIATION
from tests.support import DATED, earned, pricing, with_changes, write_files

TWO_YEARS = "id,start,end,age\nA,2023-01-01,2024-01-01,30\nA,2024-01-01,2025-01-01,31\n"
ONE_CLAIM = "id,day,cost\nA,2023-03-01,100\n"


def book(folder, policies=TWO_YEARS, claims=ONE_CLAIM, quarter=None, settings=DATED, **sections):
    settings = with_changes(
        settings | {"valuation_date": date(2024, 12, 31)},
        **{key.removesuffix("_"): value for key, value in sections.items()},
    )
    found, problems = earned(write_files(folder, settings, policies_csv=policies, claims_csv=claims), quarter)
    RECONCILIATION.validate(found.reconciliation)
    return found, problems


def total(found, measure, side="used"):
    return found.reconciliation.filter(measure=measure)[side].item()


def claims_by_term(found):
    return (
        found.experience.group_by("policy_row")
        .agg(pl.col("claim_count").sum())
        .sort("policy_row")["claim_count"]
        .to_list()
    )


def test_a_claim_on_the_renewal_day_goes_to_the_new_term(tmp_path):
    found, _ = book(tmp_path, claims="id,day,cost\nA,2024-01-01,100\n")
    assert claims_by_term(found) == [0, 1]
    assert total(found, "exposure") == pytest.approx(2)


@pytest.mark.parametrize("stated", [{"end_inclusive": True}, {}])
def test_inclusive_end_dates_are_stated_or_seen_in_the_renewals(tmp_path, stated):
    policies = "id,start,end,age\nA,2023-01-01,2023-12-31,30\nA,2024-01-01,2024-12-31,31\n"
    found, problems = book(tmp_path, policies, "id,day,cost\nA,2023-12-31,100\n", policies_=stated)
    assert (claims_by_term(found), total(found, "exposure"), problems) == ([1, 0], pytest.approx(2), [])


def test_exposure_and_premium_are_earned_to_the_valuation_date_and_no_further(tmp_path):
    policies = "id,start,end,age,premium\nA,2023-07-02,2024-07-02,30,366\nB,2024-03-01,2025-03-01,40,500\n"
    claims = "id,day,cost\nA,2023-08-01,100\nA,2024-02-01,70\n"
    found, _ = book(tmp_path, policies, claims, "2023Q4", policies_={"premium": "premium"})
    assert (total(found, "exposure"), total(found, "premium")) == pytest.approx((0.5, 183))
    assert (total(found, "claim_amount"), total(found, "claim_amount", "not_yet_earned")) == (100, 70)
    assert total(found, "policy_rows", "not_yet_earned") == 1


@pytest.mark.parametrize(("basis", "premium"), [("written", 366 * 92 / 184), ("annual", 92.0), ("earned", 366.0)])
def test_written_annual_and_earned_premium(tmp_path, basis, premium):
    policies = "id,start,end,age,premium\nA,2023-10-01,2024-04-02,30,366\n"
    changes = {"policies_": {"premium": "premium", "premium_is": basis}, "valuation_date": date(2023, 12, 31)}
    found, _ = book(tmp_path, policies, "id,day,cost\nA,2023-11-01,1\n", **changes)
    assert total(found, "premium") == pytest.approx(premium)


def test_a_cancellation_ends_cover_and_returns_premium(tmp_path):
    policies = (
        "id,start,end,age,premium,stop\nA,2024-01-01,2025-01-01,30,366,2024-07-02\nB,2024-01-01,2025-01-01,30,100,\n"
    )
    found, _ = book(
        tmp_path,
        policies,
        "id,day,cost\nA,2024-08-01,9\nB,2024-08-01,1\n",
        policies_={"premium": "premium", "cancel_date": "stop"},
    )
    assert (total(found, "exposure"), total(found, "premium")) == pytest.approx((1.5, 283))
    assert found.set_aside.select("reason", "claim_amount").rows() == [("unmatched_claims", 9)]


def test_a_mid_term_change_takes_over_and_the_overlap_is_counted(tmp_path):
    policies = "id,start,end,age\nA,2024-01-01,2025-01-01,30\nA,2024-07-02,2025-01-01,31\n"
    found, problems = book(tmp_path, policies, "id,day,cost\nA,2024-09-01,5\n")
    assert (total(found, "exposure"), total(found, "exposure", "set_aside")) == pytest.approx((1, 0.5), abs=0.002)
    assert claims_by_term(found) == [0, 1]
    assert "overlapping_terms" in problems[0]


def test_a_repeated_term_is_used_once_and_keeps_its_claims(tmp_path):
    found, problems = book(
        tmp_path, TWO_YEARS + "A,2023-01-01,2024-01-01,30\n", data_quality={"accept": ["repeated_terms"]}
    )
    assert (total(found, "exposure"), total(found, "claim_count"), problems) == (pytest.approx(2), 1, [])


def test_payments_are_one_claim_and_paid_plus_reserve_is_its_cost(tmp_path):
    claims = "id,number,day,paid,reserve\nA,7,2023-03-01,100,\nA,7,2023-03-01,50,25\nA,8,2023-03-01,,10\n"
    found, _ = book(tmp_path, claims=claims, claims_={"id": "number", "amount": ["paid", "reserve"]})
    assert (total(found, "claim_count"), total(found, "claim_amount")) == (2, 185)


@pytest.mark.parametrize(("quarter", "cost"), [("2023Q4", 100), ("2024Q4", 160)])
def test_valuations_are_not_added_up_and_a_backfill_sees_only_its_own(tmp_path, quarter, cost):
    claims = "id,number,day,at,cost\nA,7,2023-03-01,2023-06-30,100\nA,7,2023-03-01,2024-06-30,160\n"
    found, _ = book(tmp_path, claims=claims, quarter=quarter, claims_={"id": "number", "valued_on": "at"})
    assert (total(found, "claim_count"), total(found, "claim_amount")) == (1, cost)


PER_POLICY = DATED | {"claims": {"per_policy": {"all": {"count": "n", "amount": "cost"}}}}
UNDATED_CLAIMS = "id,start,end,age,n,cost\nA,2023-01-01,2024-01-01,30,1,5\nB,2024-07-02,2025-07-02,30,2,9\n"


def test_with_undated_claims_an_unfinished_term_counts_at_the_extract_date_and_not_before(tmp_path):
    now, _ = book(tmp_path, UNDATED_CLAIMS, settings=PER_POLICY)
    assert (total(now, "exposure"), total(now, "claim_count"), now.experience.height) == (
        pytest.approx(1.5, abs=0.002),
        3,
        2,
    )
    before, _ = book(tmp_path, UNDATED_CLAIMS, quarter="2024Q3", settings=PER_POLICY)
    assert (total(before, "exposure"), total(before, "claim_count")) == (pytest.approx(1), 1)


def test_the_default_valuation_date_is_never_an_end_date(tmp_path):
    found, _ = earned(write_files(tmp_path, DATED, policies_csv=TWO_YEARS, claims_csv="id,day,cost\nA,2024-05-06,1\n"))
    assert found.periods["valuation_date"][0] == date(2024, 5, 6)


def test_an_extract_that_ends_before_the_quarter_is_refused(tmp_path):
    with pytest.raises(NoExtractError, match=r"runs to 2024-12-31 .* before 2025Q1 begins"):
        book(tmp_path, quarter="2025Q1")


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({}, NoExtractError),
        ({"policies_csv": TWO_YEARS}, NoExtractError),
        ({"claims_csv": ONE_CLAIM}, NoExtractError),
        ({"claims_csv": ONE_CLAIM.replace("cost", "paid")}, SettingsError),
        ({"policies_csv": TWO_YEARS.replace("start", "began"), "claims_csv": ONE_CLAIM}, SettingsError),
        ({"claims_csv": "id,day,cost\n"}, DataError),
        ({"policies_csv": TWO_YEARS.replace("31", "old")}, DataError),
    ],
)
@pytest.mark.parametrize("source", ["policies.csv", "polic*.csv"])
def test_an_extract_is_awaited_only_if_nothing_that_has_come_is_broken(tmp_path, source, files, kind):
    with pytest.raises(PricingError) as raised:
        earned(write_files(tmp_path, with_changes(DATED, policies={"source": source}), **files))
    assert raised.type is kind


@pytest.mark.parametrize(("exposure", "unit"), [(365, "days"), (12, "months")])
def test_exposure_in_days_or_months_is_caught(tmp_path, exposure, unit):
    with pytest.raises(DataError, match=f"looks like {unit}"):
        book(tmp_path, policies_={"exposure": exposure})


def many(extra_policies="", extra_claims="", size=200):
    policies = (
        "id,start,end,age,years\n" + "".join(f"P{n},2024-01-01,2025-01-01,30,1\n" for n in range(size)) + extra_policies
    )
    return policies, "id,day,cost\n" + "".join(f"P{n},2024-03-01,100\n" for n in range(size)) + extra_claims


@pytest.mark.parametrize(
    ("policy", "claim", "reason"),
    [
        (",2024-01-01,2025-01-01,30,1\n", "", "missing_id"),
        ("X,2024-02-31,2025-01-01,30,1\n", "", "invalid_dates"),
        ("X,2024-06-01,2024-01-01,30,1\n", "", "invalid_dates"),
        ("X,2024-01-01,2025-01-01,30,-1\n", "", "invalid_exposure"),
        ("X,2024-01-01,2025-01-01,30,abc\n", "", "invalid_exposure"),
        ("", "X,2024-03-01,100\n", "unmatched_claims"),
        ("", "P1,2023-03-01,100\n", "unmatched_claims"),
        ("", "P1,2024-03-01,\n", "invalid_claims"),
        ("", "P1,,100\n", "invalid_claims"),
        ("X,2024-01-01,2025-01-01,30,0\n", "X,2024-03-01,100\n", "claims_without_exposure"),
    ],
)
def test_a_fault_is_counted_under_the_limit_and_stops_the_run_over_it(tmp_path, policy, claim, reason):
    mapped = {"policies_": {"exposure": "years"}}
    found, problems = book(tmp_path, *many(policy, claim), **mapped)
    assert (found.set_aside.filter(reason=reason)["source_row"].to_list(), problems) == ([201], [])
    assert reason in book(tmp_path, *many(policy, claim, size=50), **mapped)[1][0]
    assert not book(tmp_path, *many(policy, claim, size=50), **mapped, data_quality={"accept": [reason]})[1]


@pytest.mark.parametrize(
    ("policy", "claim", "columns"),
    [
        (",2024-01-01,2025-01-01,30,1\n", "", ["id"]),
        ("X,2024-02-31,2025-01-01,30,1\n", "", ["start"]),
        ("X,2024-01-01,soon,30,1\n", "", ["end"]),
        ("X,2024-01-01,9999-12-31,30,1\n", "", ["end"]),
        ("X,2024-06-01,2024-01-01,30,1\n", "", ["start, end"]),
        ("X,2024-01-01,2025-01-01,30,abc\n", "X,2024-03-01,100\n", ["years", None]),
        ("X,2024-01-01,2025-01-01,30,0\n", "X,2024-03-01,100\n", [None, None]),
        ("P1,2024-01-01,2025-01-01,30,0.5\n", "", [None]),
        ("", "X,2024-03-01,100\n", ["id"]),
        ("", "P1,2023-03-01,100\n", ["day"]),
        ("", "P1,2024-03-01,abc\n", ["cost"]),
        ("", "P1,,\n", ["day, cost"]),
    ],
)
def test_a_row_set_aside_names_the_column_at_fault(tmp_path, policy, claim, columns):
    found, _ = book(tmp_path, *many(policy, claim), policies_={"exposure": "years * 1.0"})
    assert found.set_aside.select("source_row", "column").rows() == [(201, column) for column in columns]


def test_claims_in_the_policy_file_name_their_own_perils_column(tmp_path):
    rows = ["1,100,0,0,50"] * 200 + ["1.5,100,0,0,50", "0,0,1,,50", "0,0,0,70,50", "0,0,0,0,"]
    settings = DATED | {
        "policies": {"source": "policies.csv", "exposure": "1", "premium": "paid"},
        "claims": {
            "per_policy": {name: {"count": f"{name}_n", "amount": f"{name}_cost"} for name in ("fire", "theft")}
        },
    }
    policies = "age,fire_n,fire_cost,theft_n,theft_cost,paid\n" + "".join(f"30,{row}\n" for row in rows)
    found, _ = book(tmp_path, policies, settings=settings)
    assert dict(found.set_aside.select("source_row", "column").rows()) == {
        201: "fire_n",
        202: "theft_cost",
        203: "theft_n, theft_cost",
        204: "paid",
    }


def test_check_names_each_examples_row_and_column(tmp_path):
    book(tmp_path, *many(extra_claims="P1,2024-03-01,secret\nP2,,5\nP3,2024-03-01,\n", size=400))
    shown = pricing("check", tmp_path).out
    assert "such as row 401, 403 in column cost and row 402 in column day" in shown
    assert "secret" not in shown


def test_money_alone_can_pass_the_limit_and_a_recovery_does_not_hide_it(tmp_path):
    assert (
        "claim amount" in book(tmp_path, *many(extra_claims="X,2024-03-01,9000\nY,2024-03-01,-9000\n", size=400))[1][0]
    )


def test_ordinary_data_do_not_count_towards_the_limit(tmp_path):
    extra = "X,2024-01-01,2025-01-01,,1\n" + "".join(f"Z{n},2024-01-01,2025-01-01,30,0\n" for n in range(9))
    found, problems = book(
        tmp_path, *many(extra, "P1,2024-04-01,0\nP2,2024-04-01,-40\n", size=10), policies_={"exposure": "years"}
    )
    assert (problems, total(found, "claim_count"), total(found, "claim_amount")) == ([], 12, 960)
    assert found.set_aside["reason"].to_list() == ["no_exposure"] * 9


def test_control_totals_must_reconcile(tmp_path):
    assert not book(tmp_path, data_quality={"control_totals": {"policies": 2, "claim_amount": 100.2}})[1]
    assert (
        "control_totals.claim_amount is 110.00"
        in book(tmp_path, data_quality={"control_totals": {"claim_amount": 110}})[1][0]
    )


def test_an_undated_claim_that_fits_two_terms_is_not_counted_twice(tmp_path):
    found, _ = book(tmp_path, settings=DATED | {"claims": {"source": "claims.csv", "amount": "cost"}})
    assert found.set_aside.select("reason", "claim_count").rows() == [("ambiguous_claims", 1)]


DAYS = st.integers(0, 1_200).map(lambda days: date(2022, 1, 1) + timedelta(days))
IDS = st.sampled_from("ABCDEF")


@given(
    st.lists(st.tuples(IDS, DAYS, st.integers(-5, 500), st.integers(0, 900)), min_size=1, max_size=15),
    st.lists(st.tuples(IDS, DAYS, st.integers(-50, 900)), min_size=1, max_size=15),
    st.randoms(use_true_random=False),
)
def test_totals_are_conserved_and_row_order_is_irrelevant(terms, claims, random):
    def review():
        rows = [(name, start, start + timedelta(days), 30, premium) for name, start, days, premium in terms]
        frames = (
            pl.DataFrame(rows, ["id", "start", "end", "age", "premium"], orient="row"),
            pl.DataFrame(claims, ["id", "day", "cost"], orient="row"),
        )
        with tempfile.TemporaryDirectory() as folder:
            return book(Path(folder), *frames, policies_={"premium": "premium"})[0]

    first = review()
    assert total(first, "claim_amount", "read") == sum(claim[2] for claim in claims)
    assert total(first, "premium", "read") == sum(term[3] for term in terms)
    placed = first.experience[first.used_claims["experience_row"]]
    assert ((placed["from_date"] <= first.used_claims["date"]) & (first.used_claims["date"] < placed["to_date"])).all()
    random.shuffle(terms)
    random.shuffle(claims)
    assert review().experience.equals(first.experience)
