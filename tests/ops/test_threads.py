import os
import subprocess
import sys

import pytest

PROBE = """
import os, numba, torch
torch.set_num_threads(2)
torch.ones(1 << 20).exp()
num_tasks = len(os.listdir("/proc/self/task"))

from drim_dist.ops.threads import use_threads

@numba.njit(parallel=True)
def mark(ids):
    for place in numba.prange(len(ids)):
        ids[place] = numba.get_thread_id()

ids = torch.zeros(64).numpy()
use_threads()
mark(ids)
print(torch.get_num_threads(), len(set(ids)), numba.threading_layer())
print(len(os.listdir("/proc/self/task")) - num_tasks)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_numba_follows_torchs_thread_count_and_shares_its_pool():
    environment = os.environ | {"NUMBA_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, "-c", PROBE], env=environment, text=True)
    torch_threads, numba_threads, layer, new_threads = output.split()
    assert (torch_threads, numba_threads) == ("2", "2")
    assert layer != "omp" or new_threads == "0"
