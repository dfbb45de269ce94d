"""`policies.exclude`: a book with excluded rows is the book without them, and every row is still accounted for."""

from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pricing_dagster import Project
from pricing_dagster.core.errors import DataError, SettingsError
from pricing_dagster.engine.order import TABLES
from pricing_dagster.project.folder import load_choices
from pricing_dagster.reviews.fresh import fresh_experience
from pricing_dagster.stages.ingest.exclusions import exclusion_totals
from pricing_dagster.stages.losses.history import claim_history
from pricing_dagster.stages.reports.limitations import limitations
from simulation.books import edit_settings, make_project, review_in_memory
from simulation.ordinary import Troubles, write_book
from tests.support import DATED, earned, ordinary, pricing, with_changes, write_files

c = pl.col
FLEET = "channel = 'fleet'"
HEADER = "id,start,end,age,channel\n"
# A moves to the fleet channel when it renews, and B is a fleet throughout.
TERMS = HEADER + "A,2023-01-01,2024-01-01,30,web\nA,2024-01-01,2025-01-01,31,fleet\nB,2023-01-01,2024-01-01,40,fleet\n"
CLAIMS = "id,day,cost\nA,2023-03-01,100\n"


def rules(*conditions):
    return [{"where": where, "reason": "Sold in 2025"} for where in conditions]


def project(folder, terms=TERMS, claims=CLAIMS, where=(FLEET,), settings=DATED, **sections):
    settings = with_changes(settings, valuation_date=date(2024, 12, 31), policies={"exclude": rules(*where)})
    return write_files(folder, with_changes(settings, **sections), policies_csv=terms, claims_csv=claims)


def accounts(folder):
    """The reconciliation by measure, as used, set aside and excluded, and whatever would stop the run."""
    found, problems = earned(folder)
    TABLES["reconciliation"].validate(found.reconciliation)
    TABLES["set_aside"].validate(found.set_aside)
    sides = found.reconciliation.select("measure", "used", "set_aside", "excluded")
    return sides.rows_by_key("measure", unique=True), problems


def with_a_bad_fleet(book):
    """More terms, as unlike the book as can be: half-yearly, later, with inclusive ends, repeats and wild claims."""
    terms = book.policies.tail(3_000).with_columns(
        policy_id=pl.format("F{}", pl.int_range(pl.len()) // 2 * 2),
        start_date=pl.date(2025, 8, 20) + pl.duration(days=183 * (pl.int_range(pl.len()) % 2)),
        region=pl.lit("Depot"),
        premium=pl.when(c("vehicle_value") > 12_000).then(c("premium") * 9),
    )
    terms = terms.with_columns(end_date=c("start_date") + pl.duration(days=182))
    claims = book.claims.tail(400).with_columns(
        policy_id=terms["policy_id"].head(400), loss_date=date(2026, 2, 1), incurred=9_999_999.0, peril=pl.lit("cargo")
    )
    return pl.concat([terms, book.policies, terms.head(300)]), pl.concat([claims, book.claims])


def test_excluded_rows_move_no_number(small_book, tmp_path):
    is_old = c("start_date") < date(2022, 1, 1)
    kept = small_book.policies.filter(~is_old)
    in_force = small_book.claims.with_row_index().join(kept, on="policy_id")
    in_force = in_force.filter(c("loss_date").is_between("start_date", "end_date", "left"))
    changes = {"models.trials": 0, "valuation_date": None}
    claims = small_book.claims[in_force["index"]]
    deleted = make_project(tmp_path / "deleted", small_book, changes, policies=kept, claims=claims)
    policies, claims = with_a_bad_fleet(small_book)
    changes["policies.exclude"] = rules("region = 'Depot'", "start_date < '2022-01-01'")
    excluded = make_project(tmp_path / "excluded", small_book, changes, policies=policies, claims=claims)

    expected, found = (review_in_memory(folder, "choose_action").table for folder in (deleted, excluded))
    assert found("periods")["label"][0] == "2022"
    assert_frame_equal(found("extract"), expected("extract"))
    for name in ("raw_policies", "raw_claims", "experience", "trend", "rate_level", "indication", "proposed_tables"):
        assert_frame_equal(
            *(table(name).select(pl.exclude("source_row")) for table in (found, expected)), check_exact=True
        )
    TABLES["excluded_rows"].validate(found("excluded_rows"))
    TABLES["reconciliation"].validate(found("reconciliation"))
    assert found("reconciliation").filter(measure="claim_amount")["read"].item() == pytest.approx(
        claims["incurred"].sum()
    )


@pytest.mark.parametrize(
    ("time", "where"), [("dates", "YEAR(start) IN (2022, 2023)"), ("policy_year", "policy_year = 2023")]
)
def test_a_middle_year_can_be_left_out(time, where, tmp_path):
    frames = ordinary(tmp_path, "indicate_change", changes={"policies.exclude": rules(where)}, time=time)
    assert frames["periods"].filter(label="2023")["exposure"].sum() == 0
    assert frames["indication"]["change"][0] == pytest.approx(Troubles.true_change, abs=0.025)


@pytest.mark.parametrize(
    ("claim", "used", "set_aside", "excluded"),
    [
        ("A,2023-12-31,7", 107, 0, 0),
        ("A,2024-01-01,7", 100, 0, 7),
        ("B,2023-06-01,7", 100, 0, 7),
        ("B,2022-06-01,7", 100, 0, 7),  # outside its cover, but the whole policy is excluded
        ("B,,7", 100, 0, 7),
        ("A,2022-06-01,7", 100, 7, 0),
        ("A,,7", 100, 7, 0),
        ("C,2023-06-01,7", 100, 7, 0),
    ],
)
def test_a_claim_leaves_with_its_own_term(claim, used, set_aside, excluded, tmp_path):
    found, _ = accounts(project(tmp_path, claims=f"{CLAIMS}{claim}\n"))
    assert found["claim_amount"] == (used, set_aside, excluded)
    assert found["policy_rows"] == found["exposure"] == (1, 0, 2)


def test_an_undated_claim_that_may_be_on_an_excluded_term_is_ambiguous(tmp_path):
    terms = TERMS + "C,2023-01-01,2024-01-01,50,web\n"
    undated = DATED | {"claims": {"source": "claims.csv", "amount": "cost"}}
    folder = project(tmp_path, terms, "id,cost\nA,1\nB,20\nC,300\n", settings=undated)
    found, problems = accounts(folder)
    assert found["claim_amount"] == (300, 1, 20)
    assert "ambiguous_claims" in problems[0]


def test_claims_in_the_policy_file_leave_with_their_row(tmp_path):
    settings = DATED | {
        "policies": {"source": "policies.csv", "exposure": 1},
        "claims": {"per_policy": {"all": {"count": "n", "amount": "cost"}}},
    }
    terms = "age,channel,n,cost\n30,fleet,2,50\n40,web,1,100\n50,,1,10\n60,fleet,1,\n"
    found, problems = accounts(project(tmp_path, terms, settings=settings))
    assert (found["claim_amount"], found["claim_count"], problems) == ((110, 0, 50), (2, 0, 3), [])


@pytest.mark.parametrize("end", ["2024-01-01", ""])
def test_an_excluded_row_still_ends_the_row_before_it(end, tmp_path):
    """Otherwise the first row would earn the second's cover, without its claims."""
    terms = HEADER + f"A,2023-01-01,{end},30,web\nA,2023-07-02,{end},30,fleet\n"
    found, _ = accounts(project(tmp_path, terms, CLAIMS + "A,2023-08-01,7\n"))
    assert found["exposure"][0] == pytest.approx(182 / 365)
    assert found["claim_amount"] == (100, 0, 7)


def test_excluding_a_repeat_leaves_the_claims_with_the_row_that_stays(tmp_path):
    found, problems = accounts(project(tmp_path, TERMS + "A,2023-01-01,2024-01-01,30,fleet\n"))
    assert (found["claim_amount"], problems) == ((100, 0, 0), [])


def test_faults_in_excluded_rows_stop_nothing(tmp_path):
    faulty = ",2023-01-01,2024-01-01,30,fleet\nD,soon,2024-01-01,30,fleet\nE,2023-01-01,2024-01-01,old,fleet\n"
    where = [f"{FLEET} OR start < '2020-01-01'"]
    found, problems = accounts(project(tmp_path, TERMS + faulty, CLAIMS + "D,2023-05-01,lots\n", where))
    assert (found["policy_rows"], found["claim_rows"], problems) == ((1, 0, 5), (1, 0, 1), [])


def test_excluded_rows_do_not_dilute_the_limit_and_count_in_control_totals(tmp_path):
    claims = CLAIMS + "B,2023-06-01,1000000\n" + "B,2023-06-01,0\n" * 200 + "C,2023-06-01,5\n"
    totals = {"policies": 3, "exposure": 3, "claim_count": 203, "claim_amount": 1_000_105}
    _, problems = accounts(project(tmp_path, claims=claims, data_quality={"control_totals": totals}))
    assert len(problems) == 1
    assert "50.0% of claim rows would be set aside" in problems[0]


def test_a_rule_may_name_a_protected_column_and_renames_no_level(tmp_path):
    terms = "id,start,end,zone,sex\nA,2023-01-01,2024-01-01,1.10,F\nB,2023-01-01,2024-01-01,1.1,F\n"
    terms += "C,2023-01-01,2024-01-01,2,X\n"
    settings = DATED | {"features": {"categorical": ["zone"]}, "protected": ["sex"]}
    folder = project(tmp_path, terms, where=["sex = 'X'", "zone = '9'"], settings=settings)
    assert review_in_memory(folder, "read_sources").table("raw_policies")["file_zone"].to_list() == ["1.10", "1.1"]


def test_a_column_that_only_a_rule_reads_is_not_stored_and_must_be_readable(tmp_path):
    assert "file_channel" not in review_in_memory(project(tmp_path), "read_sources").table("raw_policies").columns
    terms = "id,start,end,age,cars\n" + "".join(f"{n},2023-01-01,2024-01-01,30,{n or 'many'}\n" for n in range(20))
    with pytest.raises(DataError, match="column 'cars' holds 'many' in row 1"):
        earned(project(tmp_path, terms, where=["cars > 9"]))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("chanel = 'fleet'", r"rule 2\) names 'chanel'.*Did you mean 'channel'"),
        ("channel = fleet", r"rule 2\) names 'fleet'"),
        ("channel", r"rule 2\) is not a condition.*not true or false"),
        ("age + 1", "not true or false"),
        ("channel = 3", "quote levels and dates"),
        ("age >", "is not a condition"),
        ("start < 2024", "compares a date with a number"),
        ("start >= 2024-01-01", "compares a date with a number"),
        ("age > AVG(age)", "reads other rows"),
        ("age < 35", "leaves no row of policies.csv"),
    ],
)
def test_a_bad_rule_is_named(where, message, tmp_path):
    with pytest.raises(SettingsError, match=message) as raised:
        earned(project(tmp_path, where=[FLEET, where]))
    assert str(raised.value).count("policies.exclude") == 1


def test_each_rules_totals_are_shown_even_if_it_meets_no_row(tmp_path):
    folder = project(
        tmp_path, claims=CLAIMS + "A,2024-02-01,7\nB,2023-02-01,20\n", where=["id = 'B'", "age > 99", FLEET]
    )
    totals = exclusion_totals(load_choices(folder).settings.policies.exclude, earned(folder)[0].set_aside)
    assert totals.select("where", "terms", "exposure", "claims", "cost").rows() == [
        ("id = 'B'", 1, 1, 1, 20),
        ("age > 99", 0, 0, 0, 0),
        (FLEET, 1, 1, 1, 7),
    ]
    shown = " ".join(pricing("check", folder).out.split())
    assert "age > 99 (Sold in 2025) 0 0 0 0" in shown
    assert "claim amount 127.00 100.00 0.00 0.00 27.00" in shown
    assert "Set aside," not in shown


@pytest.mark.parametrize("excluded_in", ["then", "now"])
def test_a_change_of_rules_between_extracts_is_no_development(excluded_in, tmp_path):
    def capped(name, until):
        folder = write_book(tmp_path / name, Troubles(terms=20_000, shortfall=0.3), until=until)
        edit_settings(folder, {"policies.exclude": rules("policy LIKE '%00'") if name == excluded_in else []})
        return review_in_memory(folder, "cap_large_losses").table

    then = capped("then", date(2025, 9, 30))
    now = capped("now", None)
    history = claim_history(now.book, now, [then])
    assert history["claim_amount"].min() > 0
    assert (
        history.filter(c("date") < date(2025, 9, 1)).group_by("claim").agg(c("booked").min())["booked"].n_unique() == 1
    )


@pytest.mark.slow
def test_the_pack_and_the_monitor_follow_the_reviews_exclusions(small_book, tmp_path):
    changes = {"models.trials": 0, "policies.exclude": rules("region = 'Capital'")}
    review = Project(make_project(tmp_path, small_book, changes)).run("2024Q4")
    assert "What was set aside or excluded" in review.pack.read_text(encoding="utf-8")
    assert not any("set aside" in line for line in limitations(review))

    edit_settings(tmp_path, {"policies.exclude": rules("region = 'North'")})
    fresh = fresh_experience(review, load_choices(tmp_path), date.today())
    outside = small_book.policies.filter(c("region") != "Capital")
    new = small_book.claims.filter(c("loss_date") >= date(2025, 1, 1)).join(outside, on="policy_id", how="semi")
    assert fresh.cells["count"].sum() == new.height
