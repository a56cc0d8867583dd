"""Write an export's parts."""

import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from drim_dist.data.dataset import Dataset
from drim_dist.exporting.plan import ExportPlan
from drim_dist.models.saved import SavedModel
from drim_dist.recommender import Recommender
from drim_dist.retrieval.search import Index
from drim_dist.retrieval.users import MatchedDataset, Users
from drim_dist.storage import Location

USER_VECTORS, ITEM_VECTORS = "_vectors/users/", "_vectors/items/"
ITEMS_A_PART = 1 << 18
SUMMARY_KEY = b"drim_dist"

Files = list[tuple[Location, pa.Table]]


class PartWriter:
    """Loads the model once, and the index too unless it is given `shards` held elsewhere."""

    def __init__(self, plan: ExportPlan, shards: Sequence[Index] | None = None) -> None:
        self.plan = plan
        model = SavedModel(plan.model_folder)
        self.recommender = Recommender(model, plan.catalogue, plan.allowed, shards)
        self.matched = MatchedDataset(Dataset(plan.data_folder), self.recommender.vocabulary)

    def write(self, part: int) -> None:
        """Write one part. Doing so again, even at the same time elsewhere, does no harm."""
        _store(self._files(part))

    def write_all(self, parts: Iterable[int]) -> Iterator[int]:
        """Search for each part while the one before is written. Yield each as it lands."""
        with ThreadPoolExecutor(1) as background:
            storing: list[tuple[int, Future[None]]] = []
            for part in parts:
                storing.append((part, background.submit(_store, self._files(part))))
                if len(storing) > 1:
                    yield _landed(*storing.pop(0))
            yield from (_landed(*each) for each in storing)

    def _files(self, part: int) -> Files:
        """The candidates come last, since they mark the part as done."""
        plan, dataset, options = self.plan, self.matched.dataset, self.plan.options
        rows = plan.user_rows(part)
        users = self.matched.users(rows, dataset.histories.select(rows))
        user_ids = dataset.user_ids.take(rows)
        lists = self.recommender.rank(users, options.top_n, options)
        table = self.recommender.table(user_ids, users, lists, options.explain)
        summary = {
            "rows": len(table),
            "users": int((lists.rows[:, 0] >= 0).sum()),
            "fallback_users": int((users.histories.lengths == 0).sum()),
            "index": plan.catalogue.description,
        }
        files = [
            (plan.file(part), table.replace_schema_metadata({SUMMARY_KEY: json.dumps(summary)}))
        ]
        if options.vectors:
            files.insert(0, (plan.file(part, USER_VECTORS), self._user_vectors(user_ids, users)))
        return files

    def _user_vectors(self, user_ids: pa.Array, users: Users) -> pa.Table:
        vectors, active = self.recommender.interests(users)
        owners, interests = np.nonzero(active)
        return pa.table(
            {
                "user_id": user_ids.take(owners),
                "interest": interests.astype(np.int32),
                "vector": _vector_column(vectors[active]),
            }
        )


def write_item_vectors(plan: ExportPlan, model: SavedModel) -> None:
    num_items = model.manifest.num_items
    for part, start in enumerate(range(0, num_items, ITEMS_A_PART)):
        stop = min(start + ITEMS_A_PART, num_items)
        vectors = _vector_column(model.item_vectors(start, stop))
        table = pa.table({"item_id": model.item_ids[start:stop], "vector": vectors})
        _store([(plan.file(part, ITEM_VECTORS), table)])


def read_summary(file: Location) -> dict[str, Any]:
    """What a part says of itself in its footer."""
    schema = pq.read_schema(file.path, filesystem=file.filesystem)
    return json.loads(schema.metadata[SUMMARY_KEY])


def _vector_column(vectors: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])


def _store(files: Files) -> None:
    for file, table in files:
        with file.writing() as path:
            pq.write_table(table, path, use_dictionary=["user_id", "rank", "interest"])


def _landed(part: int, storing: Future[None]) -> int:
    storing.result()
    return part
