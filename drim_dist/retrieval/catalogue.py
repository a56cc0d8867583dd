"""Choose how a model's items are searched, and load its index, whole or shard by shard."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch

from drim_dist.errors import InputError
from drim_dist.models.saved import SavedModel
from drim_dist.retrieval.approximate import TUNED_TOP_N, ApproximateIndex, Partition
from drim_dist.retrieval.exact import ExactIndex
from drim_dist.retrieval.faiss_index import FaissIndex, num_faiss_gpus
from drim_dist.retrieval.options import SearchOptions
from drim_dist.retrieval.partitioning import partition_of
from drim_dist.retrieval.scan import ScanIndex
from drim_dist.retrieval.search import Index, ShardedIndex

LARGE_CATALOGUE = 100_000
"""With fewer items, exact search takes under a millisecond a user."""
WORTHWHILE_SHARE = 0.7
"""An approximate index that must scan more than this saves nothing."""


@dataclass(frozen=True)
class Catalogue:
    """A picklable recipe for a model's index. It holds no item vectors."""

    model_folder: str
    device: Literal["cpu", "cuda"]
    engine: Literal["auto", "builtin", "faiss"] = "auto"
    num_shards: int | None = None
    partition: Partition | None = None

    @classmethod
    def choose(
        cls, model: SavedModel, options: SearchOptions, device: Literal["cpu", "cuda"]
    ) -> Self:
        """Decide between exact and approximate search, and build what the latter needs."""
        exact = options.exact or options.engine == "faiss" or device == "cuda"
        small = model.manifest.num_items < LARGE_CATALOGUE
        partition = None if exact or small else partition_of(model)
        if partition and partition.share_scanned > WORTHWHILE_SHARE:
            partition = None
        return cls(str(model.location), device, options.engine, options.shards, partition)

    @property
    def description(self) -> dict[str, Any]:
        if self.partition is None:
            return {"kind": "exact", "recall": 1.0}
        return {
            "kind": "approximate",
            "recall": self.partition.recall,
            "recall_top_n": TUNED_TOP_N,
            "clusters": len(self.partition.centres),
            "share_scanned": self.partition.share_scanned,
        }

    def open(self, shards: Sequence[Index] | None = None) -> Index:
        """The whole index, over `shards` that are held elsewhere or over ones loaded here."""
        if shards is None:
            count = self.num_shards or (self._num_gpus() if self.device == "cuda" else 1)
            shards = [self.open_shard(number, count) for number in range(count)]
        items = shards[0] if len(shards) == 1 else ShardedIndex(shards)
        return ApproximateIndex(self.partition, items) if self.partition else items

    def open_shard(self, number: int, num_shards: int) -> Index:
        """Load one range of rows and no more. Shards take this process's GPUs in turn."""
        model = SavedModel(self.model_folder)
        start, stop = (model.manifest.num_items * n // num_shards for n in (number, number + 1))
        vectors = model.item_vectors(start, stop)
        if self.partition:
            clusters = self.partition.clusters[start:stop]
            return ScanIndex(vectors, start, clusters, len(self.partition.centres))
        if self.device == "cpu":
            return (FaissIndex if self.engine == "faiss" else ScanIndex)(vectors, start)
        gpu = number % self._num_gpus()
        if self._faiss_on_gpus():
            return FaissIndex(vectors, start, gpu)
        return ExactIndex(torch.tensor(vectors, device=f"cuda:{gpu}"), start)

    def _num_gpus(self) -> int:
        return num_faiss_gpus() if self._faiss_on_gpus() else torch.cuda.device_count()

    def _faiss_on_gpus(self) -> bool:
        available = self.engine != "builtin" and num_faiss_gpus() > 0
        if self.engine == "faiss" and not available:
            raise InputError(
                "--engine faiss on a GPU needs faiss-gpu, and faiss finds no GPU here. "
                "Install drim-dist[gpu], or pass --engine builtin."
            )
        return available
