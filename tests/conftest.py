import pytest
from hypothesis import HealthCheck, settings

from pricing_dagster import Project
from pricing_dagster.project.demo import simulate_book
from simulation.books import VALUATION, make_project, review_in_memory
from tests.support import copy_of

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def small_book():
    return simulate_book(12_000, VALUATION, seed=3)


@pytest.fixture(scope="session")
def large_book():
    return simulate_book(100_000, VALUATION, seed=4)


@pytest.fixture(scope="session")
def drafted(large_book, tmp_path_factory):
    """A review of the large book, in memory."""
    folder = make_project(tmp_path_factory.mktemp("drafted"), large_book, {"models.trials": 4})
    return review_in_memory(folder, "list_judgements", skip=())


@pytest.fixture(scope="session")
def review(small_book, tmp_path_factory):
    """A review of the small book, through Dagster, Delta and MLflow. Tests that change anything take `project`."""
    return Project(make_project(tmp_path_factory.mktemp("reviewed") / "motor", small_book, {"models.trials": 2})).run()


@pytest.fixture
def project(review, tmp_path):
    return Project(copy_of(review.folder, tmp_path / "motor"))
