"""The public books, unedited."""

import polars as pl
import pytest

from pricing_dagster import Project
from tests.support import copy_of, pricing, real_book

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
    assert review.pack.stat().st_size < 5e6
    if name == "spanish_motor":
        refused = pricing("approve", folder, review.review_id, "--by", "Chief actuary")
        assert (
            refused.status,
            "maturity:" in refused.err,
            "unexplained_experience: Frequency moved -4" in refused.err,
        ) == (1, True, True)
