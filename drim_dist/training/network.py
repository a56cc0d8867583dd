"""The whole model while it trains: the encoder, the tables, and the bags that read them."""

import zlib

import numpy as np
import torch
from torch import Tensor

from drim_dist.models.encoder import new_encoder
from drim_dist.models.profiles import profile_bags
from drim_dist.ops import bags_numba, bags_reference
from drim_dist.ops.bags_reference import Bags
from drim_dist.ragged import Ragged
from drim_dist.retrieval.search import Queries
from drim_dist.training.item_bags import item_bags
from drim_dist.training.shelf import Shelf
from drim_dist.training.tables import Table, TableFactory, TableSpec
from drim_dist.training.task import Material
from drim_dist.training.world import World

INITIAL_SPREAD = 0.05
_BLOCK = 1 << 14


class Network:
    """All ranks call each method together, with inputs of one size."""

    def __init__(self, material: Material, world: World, make_table: TableFactory) -> None:
        self.settings, self.world = material.settings, world
        dataset, settings = material.dataset, material.settings
        self.num_items, self.item_counts = dataset.num_items, material.item_counts
        self.attribute_names = dataset.attributes.names[: None if settings.attributes else 0]
        named = material.users_with_vectors
        sizes = {
            "item": dataset.num_items + len(self.attribute_names),
            "user": len(dataset.profiles.names) + int(named.sum()),
        }
        optimiser = settings.table_optimiser, settings.table_learning_rate
        self.tables = {
            name: make_table(TableSpec(name, size, settings.dimension, *optimiser))
            for name, size in sizes.items()
            if size
        }
        for table in self.tables.values():
            _randomise(table, settings.seed)
        self.encoder = new_encoder(settings, "user" in self.tables).to(world.device)
        self.item_bags = item_bags(material).to(world.device)
        if "user" in self.tables:
            known = np.where(named, named.cumsum() - 1, -1) if settings.user_vectors else None
            profiles = dataset.profiles
            self.user_bags = profile_bags(profiles.rows, len(profiles.names), known).to(
                world.device
            )

    def items(self, rows: Tensor, used: Tensor | None = None) -> Tensor:
        return self.encoder.comparable(self._look_up("item", self.item_bags, rows, used))

    def profiles(self, user_rows: Tensor, used: Tensor | None = None) -> Tensor | None:
        if "user" not in self.tables:
            return None
        return self._look_up("user", self.user_bags, user_rows, used)

    def _look_up(self, table: str, bags: Bags, which: Tensor, used: Tensor | None) -> Tensor:
        ops = bags_numba if self.settings.fused_on(which.device.type) else bags_reference
        used = torch.ones_like(which, dtype=torch.bool) if used is None else used
        return self.tables[table](ops.select(bags, which, used))

    @torch.no_grad()
    def queries(self, histories: Ragged, user_rows: np.ndarray) -> Queries:
        """These users' interests, with their own items excluded."""
        device, recent = self.world.device, histories.last(self.settings.history_length)
        distinct, places = torch.from_numpy(recent.flat()).to(device).unique(return_inverse=True)
        lengths = torch.from_numpy(recent.lengths).to(device)
        vectors, active = self.encoder(
            self.items(distinct).index_select(0, places),
            self.encoder.windows(lengths.cumsum(0), lengths),
            self.profiles(torch.from_numpy(user_rows).to(device)),
        )
        return Queries(vectors.cpu().numpy(), active.cpu().numpy(), histories)

    @torch.no_grad()
    def shelf(self) -> Shelf:
        share = -(-self.num_items // self.world.size)
        first = min(self.world.rank * share, self.num_items)
        rows = torch.arange(first, first + share, device=self.world.device)
        vectors = torch.empty(share, self.settings.dimension, device=self.world.device)
        for block, into in zip(rows.split(_BLOCK), vectors.split(_BLOCK), strict=True):
            into.copy_(self.items(block.clamp(max=self.num_items - 1)))
        return Shelf(self.world, first, vectors[: self.num_items - first])


def _randomise(table: Table, seed: int) -> None:
    """Give each block of rows a seed of its own, so that values do not depend on the sharding."""
    weight, rows, spec = table.state()["weight"], table.rows, table.spec
    for start in range(rows.start - rows.start % _BLOCK, rows.stop, _BLOCK):
        generator = torch.Generator().manual_seed(
            zlib.crc32(f"{seed} {spec.name} {start}".encode())
        )
        block = torch.empty(_BLOCK, spec.dimension).normal_(0, INITIAL_SPREAD, generator=generator)
        low, high = max(start, rows.start), min(start + _BLOCK, rows.stop)
        weight[low - rows.start : high - rows.start] = block[low - start : high - start]
