"""How many workers a cluster can hold, and what each of them is given."""

import os
import time
from dataclasses import dataclass, replace
from typing import Literal

import ray
from ray._private.state import available_resources_per_node

from drim_dist.errors import DrimError, InputError
from drim_dist.hardware import Hardware

Resources = dict[str, float]

MAX_FAILURES = 5
"""How often lost workers are replaced before a stage gives up."""
_SETTLING_SECONDS = 3


@dataclass(frozen=True)
class Plan:
    """From `least` to `most` workers. Each gets up to `cpus` CPUs and, on `cuda`, one GPU."""

    least: int
    most: int
    device: Literal["cpu", "cuda"]
    cpus: int = 1
    wait_seconds: float = 300

    def __str__(self) -> str:
        count = self.least if self.least == self.most else f"{self.least} to {self.most}"
        return f"{count} × ({self.cpus} CPU{' + 1 GPU' if self.device == 'cuda' else ''})"

    def resources(self, cpus: int) -> Resources:
        return {"CPU": cpus, "GPU": 1} if self.device == "cuda" else {"CPU": cpus}

    def capacity(self, nodes: list[Resources], cpus: int = 1) -> int:
        """How many workers with this many CPUs the nodes can hold."""
        needs = self.resources(cpus).items()
        return sum(int(min(node.get(name, 0) // each for name, each in needs)) for node in nodes)

    def fair_cpus(self, nodes: list[Resources], num_workers: int) -> int:
        """The most CPUs that each of `num_workers` can have, while every GPU keeps its share."""
        if self.device == "cuda":
            num_workers = max(num_workers, self.capacity(nodes))
        largest = int(max((node.get("CPU", 0) for node in nodes), default=1))
        fitting = (n for n in range(largest, 1, -1) if self.capacity(nodes, n) >= num_workers)
        return next(fitting, 1)

    def resources_now(self, num_workers: int) -> Resources:
        """What to ask for each worker, which is less once nodes have been lost."""
        return self.resources(min(self.cpus, self.fair_cpus(live_nodes(), num_workers)))

    def unschedulable(self) -> DrimError:
        free, total = ray.available_resources(), ray.cluster_resources()
        needs = " and ".join(
            f"{self.least * each:g} {name}s ({free.get(name, 0):g} of {total.get(name, 0):g} free)"
            for name, each in self.resources_now(self.least).items()
        )
        return DrimError(
            f"Waited {self.wait_seconds:g} s to start {self.least} workers, which need {needs}. "
            "Add nodes, pass fewer --workers or a range such as 1:8, or raise "
            "DRIM_DIST_WAIT_SECONDS. Finished work is kept for the next run."
        )


def plan_workers(hardware: Hardware) -> Plan:
    """Resolve `--workers` and `--device` against the cluster, and refuse what it cannot hold."""
    workers = hardware.workers or "1"
    counts = [int(each) for each in workers.split(":")]
    least, most = counts[0], counts[-1]
    if least > most:
        raise InputError(f"--workers {workers} runs backwards. Pass --workers {most}:{least}.")
    nodes = live_nodes()
    has_gpus = any(node.get("GPU") for node in nodes)
    if hardware.device == "cuda" and not has_gpus:
        raise InputError(
            "--device cuda needs GPUs, but the cluster has none. Pass --device cpu or add nodes."
        )
    plan = Plan(least, most, "cuda" if has_gpus and hardware.device != "cpu" else "cpu")
    if (capacity := plan.capacity(nodes)) < least:
        kind = "CPUs" if plan.device == "cpu" else "GPUs, each with a CPU beside it"
        fewer = f"Pass --workers {capacity} or add nodes." if capacity else "Add nodes."
        raise InputError(
            f"--workers {workers} needs {least} {kind}, but the cluster has {capacity}. {fewer}"
        )
    wait_seconds = float(os.environ.get("DRIM_DIST_WAIT_SECONDS", plan.wait_seconds))
    return replace(plan, cpus=plan.fair_cpus(free_nodes(), most), wait_seconds=wait_seconds)


def live_nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def free_nodes() -> list[Resources]:
    """What each node has free, once the previous stage's workers have had time to go."""
    deadline = time.monotonic() + _SETTLING_SECONDS
    total = ray.cluster_resources().get("CPU")
    while ray.available_resources().get("CPU") != total and time.monotonic() < deadline:
        time.sleep(0.1)
    return list(available_resources_per_node().values())
