"""Time torch-rechub's MIND and its trainer on a prepared dataset. Runs in the peer's environment.

usage: rechub_mind.py DATA NUM_ITEMS BATCH_SIZE...

Prints one JSON object of examples a second, by batch size. Batches are built beforehand, so only
the training steps are timed.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.models.matching import MIND
from torch_rechub.trainers import MatchTrainer

LENGTH, NUM_INTERESTS, DIMENSION, NUM_NEGATIVES = 50, 4, 36, 5
NUM_STEPS = 4


def random_batch(offsets: np.ndarray, item_rows: np.ndarray, num_items: int, size: int) -> tuple:
    """Items count from 1, because 0 is padding."""
    targets = np.random.default_rng().integers(len(item_rows), size=size)
    users = np.searchsorted(offsets, targets, "right") - 1
    places = targets[:, None] - np.arange(LENGTH, 0, -1)
    columns = {
        "user": users,
        "item": item_rows[targets] + 1,
        "history": np.where(places < offsets[users, None], 0, item_rows[places] + 1),
    }
    batch = {name: torch.from_numpy(values).long() for name, values in columns.items()}
    batch["negatives"] = torch.randint(1, num_items + 1, (size, NUM_NEGATIVES))
    return batch, torch.zeros(size, dtype=torch.long)


def main(data: Path, num_items: int, batch_sizes: list[int]) -> None:
    offsets, item_rows = (np.load(data / f"{name}.npy") for name in ("offsets", "item_rows"))
    history, negatives = (
        [SequenceFeature(name, num_items + 1, DIMENSION, pooling="concat", shared_with="item")]
        for name in ("history", "negatives")
    )
    user = [SparseFeature("user", len(offsets), DIMENSION)]
    item = [SparseFeature("item", num_items + 1, DIMENSION)]
    model = MIND(user, history, item, negatives, LENGTH, interest_num=NUM_INTERESTS)
    trainer = MatchTrainer(model, mode=2)
    rates = {}
    for size in batch_sizes:
        first, *rest = (
            random_batch(offsets, item_rows, num_items, size) for _ in range(1 + NUM_STEPS)
        )
        trainer.train_one_epoch([first])
        start = time.perf_counter()
        trainer.train_one_epoch(rest)
        rates[size] = NUM_STEPS * size / (time.perf_counter() - start)
    print(json.dumps(rates))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), [int(size) for size in sys.argv[3:]])
