"""An export, divided into parts that any process can write in any order."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from drim_dist.models.saved import SavedModel
from drim_dist.retrieval.catalogue import Catalogue
from drim_dist.retrieval.options import ExportOptions
from drim_dist.retrieval.search import Index
from drim_dist.storage import Location


@dataclass(frozen=True)
class ExportPlan:
    """All that a worker needs. It is picklable, and holds addresses, not vectors or events."""

    model_folder: str
    data_folder: str
    out: str
    options: ExportOptions
    allowed: np.ndarray | None
    num_users: int
    part_size: int
    chosen_catalogue: Catalogue | None = None

    def on(self, device: Literal["cpu", "cuda"]) -> Self:
        """Settle how workers with this device search. It may build the index, so call it once."""
        catalogue = Catalogue.choose(SavedModel(self.model_folder), self.options, device)
        return replace(self, chosen_catalogue=catalogue)

    @property
    def catalogue(self) -> Catalogue:
        assert self.chosen_catalogue, "Call `on(device)` first."
        return self.chosen_catalogue

    def open_shard(self, number: int, num_shards: int) -> Index:
        return self.catalogue.open_shard(number, num_shards)

    @property
    def parts(self) -> range:
        return range(-(-self.num_users // self.part_size))

    def user_rows(self, part: int) -> np.ndarray:
        return np.arange(part * self.part_size, min((part + 1) * self.part_size, self.num_users))

    def file(self, part: int, folder: str = "") -> Location:
        return Location(self.out) / f"{folder}part-{part:05}.parquet"

    def pending_parts(self) -> list[int]:
        """A part's file appears whole, so one that is there is done."""
        done = {child.name for child in Location(self.out).children()}
        return [part for part in self.parts if self.file(part).name not in done]
