"""Numba's threads, kept in step with torch's.

Numba's OpenMP layer binds to the runtime that torch has loaded, so the two share one pool of
threads. A second pool would spin on the cores that the first one needs. Import this module before
any parallel kernel is compiled or loaded, and call `use_threads` before running one.
"""

import threading

import numba
import torch


def _start() -> None:
    if numba.config.THREADING_LAYER == "default":
        numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
    # Numba's start-up sets the shared runtime's thread count, which is also torch's.
    num_threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(num_threads)


def use_threads(num_tasks: int = 1 << 30) -> int:
    """Give this thread's next `prange` as many threads as torch has, and return their number.

    `num_tasks` is the most threads that the work is worth.
    """
    num_threads = max(1, min(num_tasks, torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
    # The last-resort layer aborts the process if two threads enter it at once.
    if numba.threading_layer() == "workqueue" and threading.current_thread() is not _MAIN:
        num_threads = 1
    numba.set_num_threads(num_threads)
    return num_threads


_MAIN = threading.main_thread()
_start()
