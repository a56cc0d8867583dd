import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from drim_dist.errors import DrimError, InputError
from drim_dist.storage import Location, locks

HOLD = """
import sys
from drim_dist.storage import Location, locks
locks.LEASE_SECONDS = 1.5
with Location(sys.argv[1]).locked():
    print(flush=True)
    input()
"""


def test_a_live_holder_keeps_others_out_and_a_killed_one_does_not(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, str(folder)], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match="Another process"), folder.locked():
            pass
        holder.kill()
    with folder.locked():
        (folder / "file").write_json(1)
    assert (folder / "file").read_json() == 1


def test_one_of_several_that_arrive_together_wins(folder):
    together, decided = threading.Barrier(3), threading.Barrier(3)

    def contend(_):
        together.wait()
        try:
            with folder.locked():
                decided.wait()
                return True
        except InputError:
            decided.wait()
            return False

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(contend, range(3))) == 1


def test_a_worker_that_outlives_its_driver_changes_nothing(folder, monkeypatch):
    file = folder / "file"
    with folder.locked():
        orphans_tokens = dict(locks.tokens)
    with folder.locked(), monkeypatch.context() as as_orphan:
        file.write_json("new")
        as_orphan.setattr(locks, "tokens", orphans_tokens)
        for change in (lambda: file.write_json("stale"), file.remove):
            with pytest.raises(DrimError, match="taken over"):
                change()
    assert file.read_json() == "new"


def test_a_missing_bucket_is_explained(bucket):
    with pytest.raises(DrimError, match="Cannot write to s3://absent/run"):
        Location("s3://absent/run").locked().__enter__()
