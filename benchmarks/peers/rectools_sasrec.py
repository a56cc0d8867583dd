"""Train RecTools' SASRec until it reaches a leave-one-out HR@10. Runs in the peer's environment.

usage: rectools_sasrec.py EVENTS.parquet HIT_RATE MAX_SECONDS

Prints one JSON object. Only the training passes are timed: not start-up, nor scoring. It gives
up after the first pass that ends beyond MAX_SECONDS.
"""

import json
import sys
import time

import pandas as pd
from pytorch_lightning import Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel


def quiet_trainer() -> Trainer:
    return Trainer(
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def main(path: str, goal: float, max_seconds: float) -> None:
    seed_everything(0, verbose=False)
    events = pd.read_parquet(path).sort_values(["user_id", "position"])
    events[Columns.Datetime] = pd.to_datetime(events["position"], unit="D")
    events[Columns.Weight] = 1.0
    age = events.groupby("user_id").cumcount(ascending=False)
    training, histories = (Dataset.construct(events[age >= held]) for held in (2, 1))
    targets = events.loc[age == 0, Columns.UserItem]

    model = SASRecModel(
        n_factors=64, session_max_len=20, loss="softmax", get_trainer_func=quiet_trainer
    )
    seconds, hit_rates = 0.0, []
    while seconds < max_seconds and max(hit_rates, default=0) < goal:
        start = time.perf_counter()
        model.fit_partial(training, min_epochs=1, max_epochs=1)
        seconds += time.perf_counter() - start
        lists = model.recommend(
            targets["user_id"], histories, 10, filter_viewed=True, on_unsupported_targets="ignore"
        )
        hit_rates.append(len(lists.merge(targets, on=Columns.UserItem)) / len(targets))
        print(f"epoch {len(hit_rates)}: {seconds:.0f} s, {hit_rates[-1]:.4f}", file=sys.stderr)
    print(json.dumps({"seconds": seconds, "epochs": len(hit_rates), "hit_rate": hit_rates[-1]}))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), float(sys.argv[3]))
