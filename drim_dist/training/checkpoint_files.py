"""Row-sharded tensors in `torch.distributed.checkpoint` files, on any `Location`."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint.filesystem import FileSystem
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from drim_dist.storage import Location
from drim_dist.training.tables import StoredRows
from drim_dist.training.world import World

# A reader loads each stored chunk whole, so this bounds its memory at any world size.
_CHUNK_ROWS = 1 << 18


class _Chunk(NamedTuple):
    """A block of rows of a tensor whose whole shape is `whole`."""

    values: Tensor
    offsets: torch.Size
    whole: torch.Size

    @property
    def box(self) -> dcp.ChunkStorageMetadata:
        return dcp.ChunkStorageMetadata(self.offsets, self.values.shape)


_Chunks = dict[MetadataIndex, _Chunk]


def write(
    folder: Location, world: World, dense: dict[str, Tensor], tables: Mapping[str, StoredRows]
) -> dict[str, str]:
    """Write this rank's share, and return the checksum of each file that it wrote."""
    writer = dcp.FileSystemWriter("", sync_files=False)
    writer.fs = files = _Files(folder)
    planner = _SavePlanner(_chunks(dense if world.leads else {}, tables))
    with _plain_failures():
        dcp.save({}, storage_writer=writer, planner=planner, no_dist=world.size == 1)
    return files.checksums


def read(
    folder: Location, world: World, dense: dict[str, Tensor], tables: Mapping[str, StoredRows]
) -> None:
    """Fill `dense` and this rank's rows of `tables`, however the writers divided them."""
    reader = dcp.FileSystemReader("")
    reader.fs = _Files(folder)
    planner = _LoadPlanner(_chunks(dense, tables))
    with _plain_failures():
        dcp.load({}, storage_reader=reader, planner=planner, no_dist=world.size == 1)


def _chunks(dense: dict[str, Tensor], tables: Mapping[str, StoredRows]) -> _Chunks:
    chunks = {}

    def add(name: str, values: Tensor, first_row: int, whole: torch.Size) -> None:
        offsets = torch.Size(first_row if axis == 0 else 0 for axis in range(values.ndim))
        if values.numel():
            chunks[MetadataIndex(name, offsets)] = _Chunk(values.detach(), offsets, whole)

    for name, values in dense.items():
        add(f"dense/{name}", values, 0, values.shape)
    for name, table in tables.items():
        for part, values in table.state().items():
            whole = torch.Size([table.spec.num_rows, *values.shape[1:]])
            for start in range(0, len(table.rows), _CHUNK_ROWS):
                block = values[start : start + _CHUNK_ROWS]
                add(f"tables/{name}/{part}", block, table.rows.start + start, whole)
    return chunks


class _SavePlanner(dcp.DefaultSavePlanner):
    def __init__(self, chunks: _Chunks) -> None:
        super().__init__(flatten_state_dict=False)
        self._chunks = chunks

    def create_local_plan(self) -> dcp.SavePlan:
        items = []
        for index, chunk in self._chunks.items():
            data = TensorWriteData(chunk.box, TensorProperties(chunk.values.dtype), chunk.whole)
            items.append(dcp.WriteItem(index, WriteItemType.SHARD, tensor_data=data))
        return dcp.SavePlan(items)

    def lookup_object(self, index: MetadataIndex) -> Tensor:
        return self._chunks[index].values.contiguous()


class _LoadPlanner(dcp.DefaultLoadPlanner):
    def __init__(self, chunks: _Chunks) -> None:
        super().__init__(flatten_state_dict=False)
        self._chunks = chunks

    def create_local_plan(self) -> dcp.LoadPlan:
        assert self.metadata is not None
        items = []
        for index, chunk in self._chunks.items():
            saved = self.metadata.state_dict_metadata.get(index.fqn)
            if not isinstance(saved, dcp.TensorStorageMetadata) or saved.size != chunk.whole:
                raise ValueError(f"The checkpoint has no {index.fqn} of shape {[*chunk.whole]}.")
            items += create_read_items_for_chunk_list(index.fqn, saved, [chunk.box])
        return dcp.LoadPlan(items)

    def lookup_tensor(self, index: MetadataIndex) -> Tensor:
        return self._chunks[index].values


class _Files(FileSystem):
    """DCP's view of one folder. Its paths are bare file names."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self.checksums: dict[str, str] = {}

    @contextmanager
    def create_stream(self, path: Any, mode: str) -> Iterator[Any]:
        file = self._folder / str(path)
        if mode == "rb":
            with file.filesystem.open_input_file(file.path) as stream:
                yield stream
        else:
            with file.writing() as draft:
                with draft.open(mode) as stream:
                    yield stream
                self.checksums[file.name] = Location(draft).checksum()

    def rename(self, path: Any, new_path: Any) -> None:
        old, new = self._folder / str(path), self._folder / str(new_path)
        old.filesystem.move(old.path, new.path)
        self.checksums[new.name] = self.checksums.pop(old.name)

    def exists(self, path: Any) -> bool:
        return (self._folder / str(path)).exists()


@contextmanager
def _plain_failures() -> Iterator[None]:
    """DCP wraps the ranks' failures in a `BaseException`. Raise the first as itself."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            yield
    except dcp.CheckpointException as error:
        raise next(iter(error.failures.values()))[0] from None
