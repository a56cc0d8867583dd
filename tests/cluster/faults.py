"""Work that misbehaves on Ray workers. Each fault strikes once, and leaves a file to say so."""

import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import ray
import torch

from drim_dist.errors import InputError
from drim_dist.exporting.plan import ExportPlan
from drim_dist.storage import Location
from drim_dist.training import checkpoint_files
from drim_dist.training.learner import Learner
from drim_dist.training.loop import fit


def die_once(evidence):
    try:
        evidence.touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def fit_and_die(evidence, task, world, make_table):
    """Rank 1 dies in the middle of an epoch. Later, rank 0 dies before a checkpoint's receipt."""
    step, write = Learner.step, checkpoint_files.write

    def dying_step(learner, number):
        if world.rank == 1 and number == learner.examples.steps_per_epoch + 3:
            die_once(evidence / "mid-epoch")
        return step(learner, number)

    def dying_write(*arguments):
        written = write(*arguments)
        if world.leads and (evidence / "mid-epoch").exists():
            die_once(evidence / "mid-checkpoint")
        return written

    Learner.step, checkpoint_files.write = dying_step, dying_write
    fit(task, world, make_table)


def describe_and_refuse(evidence, world, make_table):
    """Record what each worker was given. Then one finds a mistake while the other waits."""
    given = world.gather({"gpus": ray.get_gpu_ids(), "threads": torch.get_num_threads()})
    if world.leads:
        with evidence.open("a") as file:
            print(json.dumps(given), file=file)
        raise InputError("The data is wrong.")
    world.barrier()


@dataclass(frozen=True)
class DyingPlan(ExportPlan):
    """Kills the worker that starts on the last part."""

    def user_rows(self, part):
        if part == self.parts[-1]:
            die_once(Path(Location(self.out).path).parent / "mid-export")
        return super().user_rows(part)
