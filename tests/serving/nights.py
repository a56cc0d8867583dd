"""What the tests of the nightly loop share."""

import time

from drim_dist.models.saved import SavedModel
from drim_dist.storage import Location

SMALL = {"epochs": 4, "dimension": 32, "batch_size": 256, "negatives": 128}


def fingerprint(run):
    return SavedModel.of_run(run).manifest.fingerprint


def outcomes(result):
    return {verdict["test"]: verdict["outcome"] for verdict in result["verdicts"]}


def verdict(result, test):
    return next(each for each in result["verdicts"] if each["test"] == test)


def damage(model_folder):
    """Flip one bit of the item vectors, in a file that keeps its size and still opens."""
    file = Location(model_folder) / "item-vectors-0000000000.safetensors"
    content = bytearray(file.read_bytes())
    content[-9] ^= 1
    with file.writing() as path:
        path.write_bytes(content)


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
