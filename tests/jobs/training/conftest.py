import pytest

from jobs.training import tuning


@pytest.fixture
def tight_tolerance(monkeypatch):
    """Make fits converge far enough to be compared with scikit-learn."""
    monkeypatch.setattr(tuning, "VALIDATION_TOLERANCE", 1e-7)
    monkeypatch.setattr(tuning, "FINAL_TOLERANCE", 1e-7)
