"""The public books, unedited."""

import polars as pl
import pytest

from pricing_dagster import Project
from simulation.books import review_in_memory
from simulation.ordinary import FINAL
from tests.support import astray, copy_of, pricing, real_book, write_files

# Rows, exposure, claims, amount and premium, and the outcome columns.
BOOKS = {
    "pg16_fleet": ((87_228, 38_538.25, 4_568, 6_403_022.20, 0), ["ClaimNb"]),
    "pg15": ((100_021, 89_768.99, 19_428, 32_896_690.46, 0), ["Numtppd", "Numtpbi", "Indtppd", "Indtpbi"]),
    "fremotor1": ((51_949, 51_949, 9_246, 11_102_932, 22_269_898), []),
    "fremtpl2": ((678_013, 358_360.11, 26_639, 60_697_930.68, 0), ["ClaimNb"]),
    "spanish_motor": ((105_555, 105_555, 41_662, 16_208_741.37, 33_344_038.88), ["Cost_claims_year", "N_claims_year"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BOOKS)
def test_a_real_book_is_reviewed_scored_and_replayed(name, tmp_path):
    folder, (totals, outcomes) = copy_of(real_book(name), tmp_path / name), BOOKS[name]
    ran = pricing("run", folder, "--json")
    assert ran.status == (3 if "fail" in ran.json["gates"].values() else 0)
    assert tuple(ran.json["totals"].values()) == pytest.approx(totals, abs=0.006)
    assert ran.json["rate_action"]["status"] == ("met" if totals[-1] else "not_applicable")

    def scored(rows):
        source = tmp_path / ("quotes.csv" if name == "spanish_motor" else "quotes.parquet")
        rows.write_csv(source, separator=";") if name == "spanish_motor" else rows.write_parquet(source)
        assert (
            pricing(
                "score", folder, source, "--out", tmp_path / "out.parquet", "--review", ran.json["review_id"]
            ).status
            == 0
        )
        return pl.read_parquet(tmp_path / "out.parquet")

    rows = (
        pl.read_csv(folder / "policies.csv", separator=";", infer_schema=False)
        if name == "spanish_motor"
        else pl.read_parquet(folder / "policies.parquet")
    ).drop(outcomes)
    batch = scored(rows)
    assert batch.height == totals[0]
    assert all(scored(rows[row]).equals(batch[row]) for row in (0, 4_321, -1))
    review = Project(folder).review("latest")
    assert not review.table("gates")["finding"].str.contains("could not be computed").any()
    assert Project(folder).reproduce(review.review_id, on_current_data=name == "fremtpl2").matches
    assert astray(review.table("proposed_tables")).is_empty()
    if totals[-1]:
        assert review.results["rate_action"]["change"] == pytest.approx(review.results["rate_change"], abs=0.001)
    if name == "fremotor1":
        assert {review.results["gates"][gate] for gate in ("challenger_flat", "coverage")} <= {"warn", "fail"}
        assert "worse than a flat rate" in review.pack.read_text()
    assert review.pack.stat().st_size < 5e6
    if name == "spanish_motor":
        refused = pricing("approve", folder, review.review_id, "--by", "Chief actuary")
        assert (
            refused.status,
            "maturity:" in refused.err,
            "unexplained_experience: frequency: Frequency moved -4" in refused.err,
        ) == (1, True, True)


def swedish_cells():
    cells = pl.read_parquet(real_book("swedish_cells") / "cells.parquet").with_row_index("id")
    cells = cells.rename({"Insured": "exposure", "Claims": "claims", "Payment": "cost"})
    return cells, {"numeric": ["Kilometres", "Bonus"], "categorical": ["Zone", "Make"]}


def eu_health():
    members = pl.read_parquet(real_book("eu_health") / "members.parquet").with_row_index("id")
    members = members.rename({"policy_years": "exposure", "num_visits": "claims", "amt_visits": "cost"})
    return members.filter(pl.col("exposure") > 0), {"numeric": ["age_at_inception"], "categorical": ["relation"]}


def pg17():
    claims = pl.read_parquet(real_book("pg17") / "claims.parquet").group_by("id_client", "id_vehicle")
    claims = claims.agg(claims=pl.len(), cost=pl.col("claim_amount").sum())
    policies = pl.read_parquet(real_book("pg17") / "policies.parquet").with_row_index("id")
    policies = policies.join(claims, on=["id_client", "id_vehicle"], how="left", maintain_order="left")
    features = {"numeric": ["pol_bonus", "drv_age1", "vh_age", "vh_value"], "categorical": ["pol_coverage", "vh_make"]}
    return policies.with_columns(pl.col("claims", "cost").fill_null(0), exposure=1.0), features


@pytest.mark.slow
@pytest.mark.parametrize("book", [swedish_cells, eu_health, pg17])
def test_on_a_book_given_a_crude_premium_no_level_moves_the_wrong_way(book, tmp_path):
    rows, features = book()
    rate = 100 + 20 * pl.col(features["numeric"][0]).rank("dense").clip(upper_bound=10)
    scale = pl.col("cost").sum() / (rate * pl.col("exposure")).sum() / 0.75
    mapping = {"id": "id", "exposure": "exposure", "premium": "premium", "several_risks_a_row": True}
    settings = {
        "name": "real",
        "policies": {"source": "policies.parquet"} | mapping,
        "claims": {"per_policy": {"all": {"count": "claims", "amount": "cost"}}},
        "features": features,
        "losses": {"development": FINAL},
    }
    write_files(tmp_path, settings, policies_parquet=rows.with_columns(premium=rate * scale * pl.col("exposure")))
    frames = review_in_memory(tmp_path).frames
    assert astray(frames["proposed_tables"]).is_empty()
    assert frames["rate_action"]["change"][0] == pytest.approx(0.75 / 0.7 - 1, abs=0.005)
    assert frames["gates"].filter(verdict="fail")["gate"].to_list() == ["out_of_time"]
