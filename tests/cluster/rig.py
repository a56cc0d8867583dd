"""Start, watch and stop the processes of a test cluster."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from drim_dist.data.dataset import Dataset
from drim_dist.models.saved import SavedModel
from drim_dist.storage import Location

ROOT = Path(__file__).parents[2]
RAY = str(Path(sys.executable).parent / "ray")
DRIM_DIST = (sys.executable, "-m", "drim_dist")
JOB = (sys.executable, ROOT / "jobs" / "train_ours.py")
SMALL = {"epochs": 2, "dimension": 32, "batch_size": 256, "negatives": 128}
# Training magnifies rounding, since the choice of interest is an argmax. At these low rates,
# rounding moves the weights by about 1e-4, and a rate that is a tenth off moves them by 6e-3.
CALM = SMALL | {"learning_rate": 0.0003, "table_learning_rate": 0.01, "popularity_tilt": 0.04}


def flags(settings):
    return [f"--set={name}={value}" for name, value in settings.items()]


def wait_for(condition, seconds=900, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "Gave up waiting."
        time.sleep(pause)
    return found


def listens(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


@contextmanager
def running(*command, log, env=None):
    """A process in a group of its own, which is killed at the end if it is still there."""
    # Test clusters have more logical CPUs than the machine has cores, so idle threads must sleep.
    extra = {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1", "OMP_WAIT_POLICY": "passive"} | (
        env or {}
    )
    with log.open("a") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            env=os.environ | extra,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def finish(*command, log, env=None):
    """Run a command to its end, and return its exit code."""
    with running(*command, log=log, env=env) as process:
        return process.wait(900)


def node(*options, address="127.0.0.1"):
    start = sys.executable, Path(__file__).with_name("ray_start.py"), address
    return *start, "--block", "--object-store-memory=100000000", *options


def assert_same_model(run, expected_run):
    model, expected = (SavedModel.of_run(each, measured=True) for each in (run, expected_run))
    assert model.manifest.num_examples == expected.manifest.num_examples
    rows = 0, model.manifest.num_items
    assert np.abs(model.item_vectors(*rows) - expected.item_vectors(*rows)).mean() < 6e-4


def read_export(folder):
    folder = Location(folder)
    assert (folder / "_manifest.json").exists()
    table = pq.read_table(folder.path, filesystem=folder.filesystem)
    return table.sort_by([("user_id", "ascending"), ("rank", "ascending")])


def assert_each_user_once(export, data):
    table = read_export(export)
    firsts = table["user_id"].to_numpy()[table["rank"].to_numpy() == 1]
    assert firsts.tolist() == sorted(Dataset(data).user_ids.to_pylist())
