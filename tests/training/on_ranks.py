"""Work for `test_sharded.py`, run on 2, 1 and 3 gloo ranks: `on_ranks.py DATA OUT`."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import get_args

import torch
import torch.distributed as dist

from drim_dist.config import ModelName, Settings
from drim_dist.ops.bags_reference import Bags
from drim_dist.storage import Location
from drim_dist.training.checkpoints import Checkpoints
from drim_dist.training.loop import fit
from drim_dist.training.tables import TableSpec
from drim_dist.training.task import Task
from drim_dist.training.world import World

NUM_BAGS, NUM_STEPS = 24, 20
SPECS = [
    TableSpec("prime", 101, 8, "adagrad", 0.1),
    TableSpec("plain", 101, 8, "sgd", 0.1),
    TableSpec("tiny", 2, 8, "adagrad", 0.1),
    TableSpec("padded", 31, 6, "adagrad", 0.1),
]
TRAINING = {"epochs": 1, "dimension": 16, "batch_size": 1000, "negatives": 32, "user_vectors": True}
TRAINING |= {"learning_rate": 0.0003, "table_learning_rate": 0.01}  # These keep rounding small.
TRAINING |= {"popularity_tilt": 0.04}  # Rounding could tip a choice between two tilts.


def start(spec):
    return torch.randn(spec.num_rows, spec.dimension, generator=torch.Generator().manual_seed(0))


def batch(spec, step):
    """The global bags, their gradients and the rate. The bags of step 3 are all empty."""
    random = torch.Generator().manual_seed(step)
    rows = torch.randint(spec.num_rows, (NUM_BAGS, 5), generator=random, dtype=torch.int32)
    weights = torch.rand(NUM_BAGS, 5, generator=random)
    weights *= (weights > 0.4) & (step != 3)
    return Bags(rows, weights), torch.randn(NUM_BAGS, spec.dimension, generator=random), 0.2 / step


def take_steps(table, world, steps):
    mine = torch.arange(NUM_BAGS).chunk(world.size)[world.rank]
    for step in steps:
        bags, gradients, rate = batch(table.spec, step)
        table.begin_step(step, rate)
        own = Bags(bags.rows[mine], bags.weights[mine])
        with torch.no_grad():
            table(own)
        sums = table(own)
        sums.backward(gradients[mine])
    shares = world.gather({"sums": sums.detach()} | table.state())
    return {name: torch.cat([share[name] for share in shares]) for name in shares[0]}


def work(rank, size, data, out):
    dist.init_process_group("gloo", f"file://{out}/meeting-{size}", world_size=size, rank=rank)
    world, results = World(rank, size), {}
    make_table = partial(sharded.ShardedTable, world=world)
    for spec in SPECS:
        checkpoints = Checkpoints(Location(out) / spec.name, world)
        table = make_table(spec)
        table.state()["weight"].copy_(start(spec)[table.rows.start : table.rows.stop])
        take_steps(table, world, range(1, 11))
        if size == 2:
            checkpoints.save(10, {}, {"table": table}, {})
        results[spec.name] = take_steps(table, world, range(11, NUM_STEPS + 1))
        table = make_table(spec)
        checkpoints.restore({}, {"table": table})
        results[f"{spec.name} resumed"] = take_steps(table, world, range(11, NUM_STEPS + 1))
    for optimiser in ("sgd", "adagrad"):
        settings = Settings(table_optimiser=optimiser, **TRAINING)
        run = Location(out) / f"{optimiser}-{size}"
        fit(Task(Location(data), settings, run, "model"), world, make_table)
    for model in get_args(ModelName) if size == 2 else ():
        settings = Settings(model=model, **TRAINING)
        fit(Task(Location(data), settings, Location(out) / model, "model"), world, make_table)
    if world.leads:
        torch.save(results, Path(out) / f"{size}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    from drim_dist.training import sharded

    sharded._WIDTH_MULTIPLE["cpu"] = sharded._WIDTH_MULTIPLE["cuda"]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    for size in (2, 1, 3):
        torch.multiprocessing.start_processes(
            work, (size, *sys.argv[1:]), size, start_method="fork"
        )
