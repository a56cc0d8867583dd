"""Run a little real work through each library, and compare it with a known answer."""

import os
import platform
from collections.abc import Callable
from functools import partial
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from drim_dist.hardware import local_device
from drim_dist.installation import load_torchrec, remedy
from drim_dist.ops.bags_reference import Bags
from drim_dist.ragged import Ragged
from drim_dist.training.tables import Table, TableSpec
from drim_dist.training.world import World

_PACKAGES = (
    "drim-dist torch numba triton duckdb pyarrow ray torchrec fbgemm-gpu fbgemm-gpu-cpu "
    "faiss-cpu faiss-gpu"
)
_SPEC = TableSpec("doctor", num_rows=4, dimension=4, optimiser="sgd", learning_rate=1.0)


def examine() -> dict[str, Any]:
    """A missing optional library is reported, but only a broken one makes `ok` false."""
    device = torch.device("cuda", 0) if local_device("auto") == "cuda" else torch.device("cpu")
    kernel = "triton" if device.type == "cuda" else "numba"
    checks = [
        _check(f"look-up in local tables on {device}", "numba", partial(_local_tables, device)),
        _check(f"routing kernel ({kernel})", kernel, partial(_routing, device)),
        _check("built-in search", "numba", _built_in_search),
        _check("faiss search", "faiss", _faiss_search),
        _check("look-up in TorchRec, for --workers", "torchrec", partial(_torchrec, device)),
        _check("Ray Train and Ray jobs, for --workers", "ray", _ray),
    ]
    versions = {"python": platform.python_version()} | {
        name: each.version
        for name in _PACKAGES.split()
        for each in metadata.distributions(name=name)
    }
    ok = all(check["status"] != "broken" for check in checks)
    return {"ok": ok, "device": device.type, "versions": versions, "checks": checks}


def _check(name: str, module: str, work: Callable[[], None]) -> dict[str, str]:
    mend = {"remedy": f"Run: {remedy(module)}"}
    if find_spec(module) is None:
        return {"name": name, "status": "missing"} | mend
    try:
        work()
    except Exception as error:
        return {"name": name, "status": "broken", "detail": str(error)} | mend
    return {"name": name, "status": "ok"}


def _look_up(table: Table, device: torch.device) -> None:
    weight = table.state()["weight"].copy_(torch.eye(4))
    bags = Bags(torch.tensor([[1, 3]], dtype=torch.int32), torch.tensor([[2.0, 0.5]]))
    sums = table(bags.to(device))
    torch.testing.assert_close(sums.cpu(), torch.tensor([[0, 2, 0, 0.5]]))
    sums.backward(torch.ones_like(sums))
    torch.testing.assert_close(weight[:, 0].cpu(), torch.tensor([1, -2, 0, -0.5]))


def _local_tables(device: torch.device) -> None:
    from drim_dist.training.local import LocalTable

    _look_up(LocalTable(_SPEC, device), device)


def _torchrec(device: torch.device) -> None:
    load_torchrec()
    from drim_dist.training.sharded import ShardedTable

    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(name, "lo")
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        _look_up(ShardedTable(_SPEC, World(device=device)), device)
    finally:
        dist.destroy_process_group()


def _routing(device: torch.device) -> None:
    from drim_dist.config import Settings
    from drim_dist.models.encoder import new_encoder

    events = torch.randn(12, Settings().dimension, generator=torch.Generator().manual_seed(0))
    ends = torch.tensor([3, 12], device=device)
    results = []
    for kernels in ("auto", "reference"):
        encoder = new_encoder(Settings(kernels=kernels), False).to(device)
        results.append(encoder.extractor(events.to(device), encoder.windows(ends, ends)))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def _search(make_index: Callable[[np.ndarray], Any]) -> None:
    from drim_dist.retrieval.search import retrieve

    interests = np.array([[[0, 3, 0, 1], [0, 0, 2, 0]]], np.float32)
    index, seen = make_index(np.eye(4, dtype=np.float32)), Ragged.from_lists([[1]])
    found = retrieve(index, interests, np.ones((1, 2), bool), seen, top_n=2)
    np.testing.assert_array_equal(found.rows, [[2, 3]])


def _built_in_search() -> None:
    from drim_dist.retrieval.scan import ScanIndex

    _search(ScanIndex)


def _faiss_search() -> None:
    from drim_dist.retrieval.faiss_index import FaissIndex, num_faiss_gpus

    _search(partial(FaissIndex, gpu=0 if num_faiss_gpus() else None))


def _ray() -> None:
    """Imports alone: starting Ray takes too long for a check-up."""
    for module in ("drim_dist.cluster.training", "ray.dashboard.modules.job.cli"):
        import_module(module)
