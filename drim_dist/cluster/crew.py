"""A crew of Ray actors for work that can be taken up again: export and evaluation."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError

from drim_dist.cluster.resources import MAX_FAILURES, Plan, live_nodes, plan_workers
from drim_dist.cluster.session import ray_session
from drim_dist.cluster.worker import Commission, first_line, root_cause
from drim_dist.errors import DrimError
from drim_dist.hardware import Device, Hardware
from drim_dist.progress import say
from drim_dist.storage import Location

T = TypeVar("T")
Crew = list[Any]
"""Handles of actors."""

# One thread does the worker's own work, while the others answer the rest of the crew.
_THREADS = 3


class Worker:
    def __init__(self, commission: Commission, cpus: int) -> None:
        self.commission, self.cpus = commission, cpus

    def arrive(self) -> None:
        """Returns once the worker has a place in the cluster."""

    def call(self, function: Callable[[], T]) -> T:
        self.commission.accept(self.cpus)
        return function()


class _ClusterChanged(RayError):
    """Nodes came or went while workers were being placed."""


def call_on_ray(function: Callable[..., T], device: Device, folder: Location) -> T:
    """Call `function(device=...)` on one worker, with the device that the cluster offers."""
    with ray_session():
        plan = plan_workers(Hardware(device=device))
        task = partial(function, device=plan.device)
        return with_crew(Worker, plan, folder, lambda crew: ray.get(crew[0].call.remote(task)))


def with_crew(kind: type[Worker], plan: Plan, folder: Location, work: Callable[[Crew], T]) -> T:
    """Call `work`, and call it again with a new crew whenever a worker or a node is lost."""
    deadline = time.monotonic() + plan.wait_seconds
    failures = 0
    while True:
        try:
            with _hired(kind, plan, folder, deadline) as crew:
                return work(crew)
        except _ClusterChanged:
            continue
        except RayError as error:
            cause = root_cause(error)
            if isinstance(cause, DrimError):
                raise cause from None
            if (failures := failures + 1) > MAX_FAILURES:
                raise DrimError(f"{error}\nRun the same command again to resume.") from None
            say(f"A worker failed, so its work is shared out again: {first_line(cause)}")
            deadline = time.monotonic() + plan.wait_seconds


@contextmanager
def _hired(kind: type[Worker], plan: Plan, folder: Location, deadline: float) -> Iterator[Crew]:
    """As many workers as the plan and the cluster now allow."""
    nodes = live_nodes()
    size = max(plan.least, min(plan.most, plan.capacity(nodes)))
    given = plan.resources_now(size)
    actor = ray.remote(kind).options(
        num_cpus=given["CPU"], num_gpus=given.get("GPU", 0), max_concurrency=_THREADS
    )
    crew = [actor.remote(Commission(folder), int(given["CPU"])) for _ in range(size)]
    try:
        absent = [worker.arrive.remote() for worker in crew]
        while absent := ray.wait(absent, num_returns=len(absent), timeout=1)[1]:
            if time.monotonic() > deadline:
                raise plan.unschedulable()
            if live_nodes() != nodes:
                raise _ClusterChanged
        yield crew
    finally:
        for worker in crew:
            ray.kill(worker)
