import pytest

from drim_dist.storage import Location, locks
from tests.storage.s3_server import bucket, s3_server  # noqa: F401


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path, monkeypatch):
    """A folder that does not exist yet, on each kind of storage."""
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
    return (
        request.getfixturevalue("bucket") if request.param == "s3" else Location(tmp_path / "out")
    )
