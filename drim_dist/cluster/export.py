"""Export over Ray. Users are divided among the workers, and the index is copied or divided."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import ray
from ray.util import ActorPool

from drim_dist.cluster.crew import Crew, Worker, with_crew
from drim_dist.cluster.resources import plan_workers
from drim_dist.cluster.session import ray_session
from drim_dist.exporting.parts import PartWriter
from drim_dist.exporting.plan import ExportPlan
from drim_dist.hardware import Hardware
from drim_dist.progress import progress_bar, say
from drim_dist.retrieval.merge import Candidates
from drim_dist.retrieval.search import Queries, ShardedIndex
from drim_dist.storage import Location

# A worker writes one part while it searches for the next, so it takes several at a time.
_MOST_PARTS_AT_ONCE = 8
_LEAST_TURNS = 4


def export_on_ray(plan: ExportPlan, pending_parts: list[int], hardware: Hardware) -> None:
    """Write the missing parts. Those that are finished survive any lost worker."""
    with ray_session():
        workers = plan_workers(hardware)
        say(f"Exporting {len(pending_parts):,} parts on Ray workers: {workers}.")
        if plan.options.layout == "replicated":
            workers = replace(workers, least=1)  # Whoever is left can finish alone.
        with_crew(_Exporter, workers, Location(plan.out), partial(_export, plan, workers.device))


def _export(plan: ExportPlan, device: Literal["cpu", "cuda"], crew: Crew) -> None:
    settled = crew[0].call.remote(partial(plan.on, device))
    holders = []
    if plan.options.layout == "sharded":
        num_shards = plan.options.shards or len(crew)
        holders = crew[:num_shards]
        shares = [range(first, num_shards, len(holders)) for first in range(len(holders))]
        ray.get(
            [w.hold.remote(settled, s, num_shards) for w, s in zip(holders, shares, strict=True)]
        )
    ray.get([worker.open.remote(settled, holders) for worker in crew])

    pending = plan.pending_parts()
    size = min(max(len(pending) // (_LEAST_TURNS * len(crew)), 1), _MOST_PARTS_AT_ONCE)
    turns = [pending[start : start + size] for start in range(0, len(pending), size)]
    with progress_bar("Exporting", len(plan.parts), len(plan.parts) - len(pending)) as advance:
        for count in ActorPool(crew).map_unordered(lambda w, parts: w.write.remote(parts), turns):
            advance(count)


class _Exporter(Worker):
    def hold(self, plan: ExportPlan, numbers: range, num_shards: int) -> None:
        """Load these shards of the index, for the whole crew to search."""
        self.commission.accept(self.cpus)
        shards = [plan.open_shard(number, num_shards) for number in numbers]
        self.index = shards[0] if len(shards) == 1 else ShardedIndex(shards)

    def search(self, queries: Queries, top_n: int) -> Candidates:
        return self.index.search(queries, top_n)

    def open(self, plan: ExportPlan, holders: Crew) -> None:
        """Load the model, and the whole index unless there are `holders` of its shards."""
        self.commission.accept(self.cpus)
        self.writer = PartWriter(plan, [_RemoteShard(holder) for holder in holders] or None)

    def write(self, parts: list[int]) -> int:
        return self.call(lambda: len(list(self.writer.write_all(parts))))


@dataclass(frozen=True)
class _RemoteShard:
    holder: Any

    def search(self, queries: Queries, top_n: int) -> Candidates:
        return ray.get(self.holder.search.remote(queries, top_n))
