"""`drim-dist train` and `drim-dist refresh`."""

import drim_dist
from drim_dist.cli.app import DataArgument, OutOption, Result, RunArgument, command
from drim_dist.config import TrainOptions
from drim_dist.hardware import Hardware


@command()
def train(data: DataArgument, out: OutOption, options: TrainOptions, hardware: Hardware) -> Result:
    """Train a model. Running the same command again resumes it."""
    return drim_dist.train(data, out, **options.given, **hardware.given)


@command()
def refresh(run: RunArgument, data: DataArgument, hardware: Hardware) -> Result:
    """Let a trained run learn from its held-out events too."""
    return drim_dist.refresh(run, data, **hardware.given)
