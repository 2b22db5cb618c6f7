import pytest

from fastrl.backends import recorded


@pytest.fixture(autouse=True)
def recording_is_never_too_costly(monkeypatch):
    """How much is recorded goes by the clock, which no test may depend on."""
    monkeypatch.setattr(recorded, "ADVANCE_SHARE", 1e6)
