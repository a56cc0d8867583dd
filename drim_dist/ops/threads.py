"""Numba's threads, kept in step with torch's.

Numba's OpenMP layer binds to the runtime that torch has loaded, so the two share one pool of
threads. A second pool would spin on the cores that the first one needs. Import this module before
any parallel kernel is compiled or loaded, and call `use_threads` before running one.
"""

import threading
from collections.abc import Callable, Iterable
from typing import Any

import numba
import numpy as np
import torch
from numba import types

LEAST_SHARE = 32
"""Fewer examples are not worth a thread."""

_config: Any = numba.config


def _start() -> None:
    if _config.THREADING_LAYER == "default":
        _config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
    # Numba's start-up sets the shared runtime's thread count, which is also torch's.
    num_threads = torch.get_num_threads()
    numba.get_num_threads()
    if torch.get_num_threads() != num_threads:
        torch.set_num_threads(num_threads)


def use_threads(num_tasks: int = 1 << 30) -> int:
    """Give this thread's next `prange` as many threads as torch has, and return their number.

    `num_tasks` is the most threads that the work is worth.
    """
    num_threads = max(1, min(num_tasks, torch.get_num_threads(), _config.NUMBA_NUM_THREADS))
    # The last-resort layer aborts the process if two threads enter it at once.
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main and numba.threading_layer() == "workqueue":
        num_threads = 1
    numba.set_num_threads(num_threads)
    return num_threads


def threads_for(num_examples: int) -> int:
    return use_threads(num_examples // LEAST_SHARE) if num_examples >= 2 * LEAST_SHARE else 1


def as_arrays(tensors: Iterable[torch.Tensor]) -> tuple[np.ndarray, ...]:
    """Tensors as a kernel takes them. The contiguous ones share their memory."""
    return tuple(tensor.contiguous().numpy(force=True) for tensor in tensors)


class Parallel:
    """Compiles `kernel(part, num_parts, arguments)`, and runs its parts on a thread each.

    A `prange` around a large kernel optimises all of it three more times, so the parts are called
    through a pointer. The tuple of arguments must be flat, with the same types at every call.
    """

    def __init__(self, kernel: Callable[[int, int, Any], None]) -> None:
        self._kernel = numba.njit(cache=True, nogil=True, error_model="numpy")(kernel)
        self._spread: Callable[..., None] | None = None

    def __call__(self, num_parts: int, arguments: tuple) -> None:
        if num_parts == 1:
            return self._kernel(0, 1, arguments)
        if self._spread is None:
            kinds = types.intp, numba.typeof(arguments)
            # Under the key of a direct call, so that one cached copy serves both ways.
            self._kernel.compile((types.intp, *kinds))
            pointer = types.FunctionType(types.void(types.intp, *kinds))
            self._spread = _spread.compile((pointer, *kinds))
        return self._spread(self._kernel, num_parts, arguments)


@numba.njit(cache=True, nogil=True, parallel=True)
def _spread(kernel: Any, num_parts: int, arguments: Any) -> None:
    for part in numba.prange(num_parts):
        kernel(numba.intp(part), num_parts, arguments)


_start()
