import hashlib
import os

import pytest

from drim_dist.errors import InputError
from drim_dist.storage import Location, s3


def visible(folder):
    return [each.name for each in folder.children() if not each.name.startswith(".")]


def test_files_round_trip(folder):
    file = folder / "deep" / "naïve.json.gz"
    file.write_json({"id": "007"})
    assert file.read_json() == {"id": "007"}
    assert file.checksum() == hashlib.sha256(file.local().read_bytes()).hexdigest()
    folder.remove()
    assert not file.exists()


def test_a_failed_write_leaves_the_old_file(folder):
    def write_half():
        with (folder / "file").writing() as path:
            path.write_text("half")
            raise KeyboardInterrupt

    (folder / "file").write_json("old")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [each.read_json() for each in folder.children()] == ["old"]


@pytest.mark.parametrize(
    "address",
    [
        "s3://key:hunter2@bucket/a",
        "s3://key:hun/ter2@bucket/hunter2",
        "s3://bucket/a?secret_key=hunter2",
        "https://me:hunter2@host/a",
    ],
)
def test_credentials_in_an_address_are_refused_and_not_repeated(address):
    with pytest.raises(InputError, match="AWS_SECRET_ACCESS_KEY") as refusal:
        Location(address)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("address", ["ftp://host/a", "s3://"])
def test_other_addresses_are_refused(address):
    with pytest.raises(InputError, match="s3://bucket/key"):
        Location(address)


def test_a_changed_object_is_downloaded_again(bucket):
    for value in (1, 2):
        (bucket / "file").write_json(value)
        assert (bucket / "file").local().read_text() == str(value)


def test_the_cache_drops_the_least_recently_used(bucket, monkeypatch):
    monkeypatch.setenv("DRIM_DIST_CACHE_GB", "0.0000025")
    monkeypatch.setattr(s3, "_IN_USE_SECONDS", 10)
    copies = []
    for number in range(4):
        (bucket / str(number)).write_json("x" * 1000)
        copies.append((bucket / str(number)).local())
        os.utime(copies[-1].parent.parent, (number, number))
    assert [copy.exists() for copy in copies] == [False, False, True, True]


def test_other_work_and_other_files_are_left_alone(folder):
    with folder.claimed("work.json", {"seed": 1}):
        (folder / "result").write_json(1)
    with (
        pytest.raises(InputError, match="seed is 1, not 2"),
        folder.claimed("work.json", {"seed": 2}),
    ):
        pass
    with pytest.raises(InputError, match="other files"), folder.claimed("another.json", {}):
        pass
    assert visible(folder) == ["result", "work.json"]


@pytest.mark.parametrize(("produced", "left"), [([], []), (["part"], ["part", "work.json"])])
def test_failed_work_keeps_its_claim_only_if_it_produced_something(folder, produced, left):
    def fail():
        with folder.claimed("work.json", {}):
            for name in produced:
                (folder / name).write_json(1)
            raise InputError("a mistake")

    with pytest.raises(InputError, match="a mistake"):
        fail()
    assert visible(folder) == left


def test_a_claim_clears_the_drafts_of_a_killed_writer(folder):
    with folder.claimed("work.json", {}):
        draft = folder / "model" / f".{'0' * 32}.weights"
        draft.write_json("half")
    with folder.claimed("work.json", {}):
        assert not draft.exists()
