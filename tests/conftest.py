import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

NO_REFERENCE = "the reference material in ../shared is not here"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where everything is installed, a skipped test is a failed one."""
    report = yield
    is_excused = NO_REFERENCE in str(report.longrepr)
    if report.skipped and os.environ.get("HETERO_LAB_NO_SKIPS") and not is_excused:
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def shared():
    """Reference material that cannot be shipped: conformance vectors and published traces."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "recorded").is_dir():
        pytest.skip(NO_REFERENCE)
    return folder
