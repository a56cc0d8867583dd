"""ray job submit --working-dir . -- python jobs/train_ours.py EVENTS --out DIR --workers N"""

from typing import Annotated

import typer

from drim_dist.cli.app import OutOption, Result, command, new_app, run
from drim_dist.cli.retrieval import show_export, show_scores
from drim_dist.cli.serving import show_versions
from drim_dist.config import TrainOptions
from drim_dist.job import JobDataOptions, JobOptions, run_job

Events = Annotated[list[str], typer.Argument(help="Files, folders, globs or s3:// addresses.")]
app = new_app()


def show(report: Result) -> None:
    if "evaluate" in report:
        show_scores(report["evaluate"])
    show_export(report["export"])
    if "publish" in report:
        show_versions(report["publish"])
    print(", ".join(f"{name} {each['seconds']:.1f} s" for name, each in report["stages"].items()))


@command(show, into=app)
def train_ours(
    events: Events, out: OutOption, data: JobDataOptions, training: TrainOptions, job: JobOptions
) -> Result:
    """Prepare, train, evaluate, refresh and export, into DIR/data, DIR/run and DIR/candidates.

    Running the same command again skips the stages that finished.
    """
    return run_job(events, out, data, training, job)


if __name__ == "__main__":
    run(app)
