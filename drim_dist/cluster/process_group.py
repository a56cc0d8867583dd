"""How Ray Train's workers find each other: gloo on CPUs, NCCL on GPUs."""

import os
import tempfile
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import ip_address
from typing import Any

import psutil
import ray
import torch.distributed as dist
from ray.train.torch import TorchConfig
from ray.train.torch.config import _TorchBackend


@dataclass
class ProcessGroup(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _Backend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        if backend_config.backend == "gloo":
            worker_group.execute(_wake_without_preempting)
        if not all(worker_group.execute(_choose_interface)):
            super().on_start(worker_group, backend_config)
            return
        # torch's TCP store listens on every interface, so workers on loopback meet in a file.
        meeting = f"file://{tempfile.gettempdir()}/drim-dist-{uuid.uuid4().hex}"
        size, timeout = len(worker_group), timedelta(seconds=backend_config.timeout_s)
        group = backend_config.backend, meeting, timeout, size
        ray.get(
            [worker_group.execute_single_async(rank, _join, *group, rank) for rank in range(size)]
        )


def _wake_without_preempting() -> None:
    """Set the policy that gloo's threads will inherit, where the system has it.

    gloo's socket thread spins on a lock. If it displaces the holder on a busy core, each exchange
    loses a whole time slice.
    """
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _choose_interface() -> bool:
    """Talk on the interface that Ray uses, and say whether that is loopback.

    By itself gloo takes the address of the host's name, which other nodes often cannot reach.
    """
    address = ray.util.get_node_ip_address()
    is_loopback = ip_address(address).is_loopback
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            if is_loopback:
                os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    return is_loopback


def _join(*group: Any) -> None:
    dist.init_process_group(*group)
