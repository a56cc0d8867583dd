"""What every worker process does before its work, and how its failures are read."""

from dataclasses import dataclass, field

import ray

from drim_dist.errors import InputError
from drim_dist.storage import Location, locks


@dataclass(frozen=True)
class Commission:
    """Made by the driver, it lets workers write in `folder` while the driver holds the lock."""

    folder: Location
    tokens: dict[str, str] = field(default_factory=lambda: dict(locks.tokens))

    def accept(self, num_threads: int) -> None:
        """Call this in the thread that will do the work: Numba and OpenMP count per thread."""
        import numba
        import pyarrow
        import torch

        if not self.folder.exists():
            raise unshared(self.folder)
        locks.tokens.update(self.tokens)
        torch.set_num_threads(num_threads)
        numba.set_num_threads(min(num_threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        pyarrow.set_cpu_count(num_threads)


def assigned_cpus() -> int:
    return max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))


def unshared(folder: Location) -> InputError:
    return InputError(
        f"A node of the cluster cannot see {folder}. Use an s3:// address, or a disk that every "
        "node mounts at the same path."
    )


def root_cause(error: BaseException) -> BaseException:
    """The exception inside the wrappers of Ray and Ray Train."""
    for attribute in ("controller_failure", "_base_exc", "cause"):
        if isinstance(inner := getattr(error, attribute, None), BaseException):
            return root_cause(inner)
    return error


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]
