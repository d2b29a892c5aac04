import numpy as np
import pandas as pd
import pytest

from bridge.data.read import read_study


@pytest.fixture
def tidy():
    """Zoë has 4 baseline sessions of 8, and Ben has 5."""
    rows = [
        (case, session, "baseline" if session <= last else "treatment", last + 1.25 * session)
        for case, last in [("Zoë", 4), ("Ben", 5)]
        for session in range(1, 9)
    ]
    return pd.DataFrame(rows, columns=["case", "session", "phase", "outcome"])


@pytest.fixture
def assert_tidy(tidy):
    """Assert that a study holds exactly the tidy table."""

    def assert_equal(study):
        assert study.design == "multiple-baseline"
        assert study.conditions == ("baseline", "treatment")
        np.testing.assert_array_equal(study.table.to_numpy(), tidy.to_numpy())

    return assert_equal


@pytest.fixture
def read_csv_text(tmp_path):
    """Return a function that writes text to study.csv and reads it as a study."""

    def write_and_read(text, encoding="utf-8", **options):
        (tmp_path / "study.csv").write_bytes(text.encode(encoding))
        return read_study(tmp_path / "study.csv", **options)

    return write_and_read
