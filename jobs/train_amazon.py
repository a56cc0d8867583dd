"""The paper's Amazon Books experiment, for someone who has downloaded reviews_Books_5.json.gz.

ray job submit --working-dir . -- python jobs/train_amazon.py REVIEWS --out DIR
"""

from typing import get_args

from pydantic import Field

import drim_dist
from drim_dist.cli.app import OutOption, Result, command, new_app, run
from drim_dist.cli.data import EventsArgument
from drim_dist.config import ModelName, TrainOptions
from drim_dist.data.options import PrepareOptions, names
from drim_dist.errors import InputError
from drim_dist.hardware import Hardware
from drim_dist.job import check_paths
from drim_dist.progress import say

LIST_LENGTHS = (50, 100)
app = new_app()


class BooksOptions(PrepareOptions):
    min_count: int = Field(20, ge=1, title="N")
    """Drop users and items with fewer reviews, until none is left to drop."""


class StudyOptions(TrainOptions):
    model: str | None = Field(None, title="NAME,...")  # type: ignore[assignment]
    """The models to train. Without it, all eight of the paper's."""
    preset: str = Field("paper-books", title="NAME")  # type: ignore[assignment]
    """The paper's settings, or `default` for our recipe."""


def show(report: Result) -> None:
    print(f"{'':<14}" + "".join(f"{f'HR@{n}':>9}" for n in LIST_LENGTHS))
    for model, scores in report["models"].items():
        print(f"{model:<14}" + "".join(f"{scores[f'hit_rate@{n}']:>9.4f}" for n in LIST_LENGTHS))


@command(show, into=app)
def train_amazon(
    reviews: EventsArgument,
    out: OutOption,
    data: BooksOptions,
    study: StudyOptions,
    hardware: Hardware,
) -> Result:
    """Prepare DIR/data, then train each model into DIR/runs/MODEL and score it.

    Running the same command again skips what has finished.
    """
    if data.split == "none":
        raise InputError("--split none leaves nothing to score. Pass another --split.")
    check_paths([*reviews, data.items, data.users], outputs=[out])
    models = names(study.model) or get_args(ModelName)
    requests = {model: TrainOptions.parse(**study.given | {"model": model}) for model in models}
    dataset = f"{out}/data"
    report: Result = {"prepare": drim_dist.prepare(reviews, dataset, **dict(data)), "models": {}}
    for model, request in requests.items():
        say(f"== {model}")
        folder = f"{out}/runs/{model}"
        drim_dist.train(
            dataset, folder, **request.given | {"preset": study.preset}, **hardware.given
        )
        report["models"][model] = drim_dist.evaluate(
            folder, dataset, top_n=LIST_LENGTHS, device=hardware.device
        )
    return report


if __name__ == "__main__":
    run(app)
