import os

import psutil
import pytest

import drim_dist
from tests.cluster import rig


@pytest.fixture(scope="session")
def isolated():
    """Ray starts only where it can reach nothing."""
    pytest.importorskip("ray")
    has_network = any(name != "lo" and each.isup for name, each in psutil.net_if_stats().items())
    if has_network or "RAY_TMPDIR" not in os.environ:
        pytest.skip("Tests that start Ray run under scripts/isolated, as `make test` does.")


@pytest.fixture(scope="module")
def cluster(isolated, tmp_path_factory):
    """A head node with four logical CPUs, named in RAY_ADDRESS."""
    log = tmp_path_factory.mktemp("ray") / "head.log"
    head = rig.node("--head", "--num-cpus=4")
    with pytest.MonkeyPatch.context() as patch, rig.running(*head, log=log):
        rig.wait_for(lambda: "--block" in log.read_text())
        patch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
        yield


@pytest.fixture(scope="session")
def undisturbed(shop_data, tmp_path_factory):
    """The run that one process makes when nothing goes wrong."""
    run = tmp_path_factory.mktemp("undisturbed")
    drim_dist.train(shop_data, run, **rig.CALM)
    return run
