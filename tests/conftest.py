import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("refmix", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("refmix")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's data, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("needs ../shared")
    return SHARED


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("REFMIX_FORBID_SKIPS") and reporter.stats.get("skipped"):
        reporter.write_line("A skipped test fails this run.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
