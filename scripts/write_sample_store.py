"""Write the small approved review that tests/reviews/test_replay.py opens, in today's format.

python -m scripts.write_sample_store

Run it until a format is released, and never after.
"""

import tarfile
import tempfile
from pathlib import Path

from pricing_dagster import Project
from pricing_dagster.project.demo import simulate_book
from pricing_dagster.store.store import FORMAT
from simulation.books import VALUATION, make_project

ARCHIVE = Path(__file__).parents[1] / f"tests/reviews/stores/format_{FORMAT}.tar.xz"


def main():
    book = simulate_book(2_500, VALUATION, seed=1)
    with tempfile.TemporaryDirectory() as temporary:
        project = Project(make_project(Path(temporary), book, {"models.trials": 0}))
        review = project.run()
        project.approve(review.review_id, by="Chief actuary")
        quotes = book.policies.head(50)
        quotes.write_parquet(project.folder / "quotes.parquet")
        review.score(quotes).write_parquet(project.folder / "expected.parquet")
        for log in project.folder.glob("store/tables/*/_delta_log/*.json"):  # Delta notes where each table was made
            log.write_text(log.read_text(encoding="utf-8").replace(str(project.folder), ""), encoding="utf-8")
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for name in ("store/tables", "quotes.parquet", "expected.parquet"):
                archive.add(project.folder / name, name)


if __name__ == "__main__":
    main()
