"""The one training loop: restore, step, validate, checkpoint, save. It runs on every rank."""

import time

from pydantic import BaseModel

from drim_dist.errors import DrimError
from drim_dist.models.manifest import Checkup
from drim_dist.progress import progress_bar
from drim_dist.training.checkpoints import Checkpoints
from drim_dist.training.journal import Journal
from drim_dist.training.learner import Learner
from drim_dist.training.network import Network
from drim_dist.training.saving import Outcome, save_network, save_popular
from drim_dist.training.schedule import Schedule, best_of
from drim_dist.training.tables import TableFactory
from drim_dist.training.task import Material, Task
from drim_dist.training.validation import validate
from drim_dist.training.warm_start import carry_over
from drim_dist.training.weights import Weights
from drim_dist.training.world import World

STEPS_BETWEEN_CHECKS = 32
"""How often to look at the loss and the clock. On a GPU, each look waits for the device."""


class Progress(BaseModel):
    """What a checkpoint holds besides tensors. The step alone fixes the position in the data."""

    step: int = 0
    num_examples: int = 0
    examples_in_loss: int = 0
    seconds: float = 0.0
    curve: list[Checkup] = []


def fit(task: Task, world: World, make_table: TableFactory) -> None:
    """Train the task's model, from its last checkpoint if there is one, and save it."""
    material = Material(task)
    if task.settings.model == "popular":
        save_popular(material, world)
        return
    network = Network(material, world, make_table)
    if task.warm_start:
        carry_over(task.warm_start, network, material)
    checkpoints = Checkpoints(
        task.run / "checkpoints" / task.name, world, task.settings.checkpoint_minutes
    )
    outcome = Loop(network, material, checkpoints).run()
    save_network(network, material, outcome)
    checkpoints.clear()


class Loop:
    def __init__(self, network: Network, material: Material, checkpoints: Checkpoints) -> None:
        self.network, self.material, self.checkpoints = network, material, checkpoints
        settings, is_warm = material.settings, material.task.warm_start is not None
        self.learner = Learner(network, material)
        self.steps_per_epoch = self.learner.examples.steps_per_epoch
        self.schedule = Schedule(settings, self.learner.examples, is_warm)
        self.weights = Weights(
            self.learner.dense, network.tables, settings.averaging > 0, self.schedule.stops_itself
        )
        restored = checkpoints.restore(self.weights.dense, self.weights.tables)
        self.progress = Progress(**restored or {})

    def run(self) -> Outcome:
        progress, task, curve = self.progress, self.material.task, self.progress.curve
        journal = Journal(task.run / "tensorboard" / task.name, self.network.world, progress.step)
        while True:
            self._train_until(self.schedule.next_check_up(curve))
            journal.record(self._check_up())
            if self.schedule.is_finished(curve):
                break
            self._checkpoint()
        self.weights.settle()
        saved = best_of(curve) if self.schedule.stops_itself else curve[-1]
        return Outcome(saved.epoch, progress.num_examples, progress.seconds, curve)

    def _train_until(self, stop: int) -> None:
        progress = self.progress
        label = f"epoch {progress.step // self.steps_per_epoch + 1}"
        with progress_bar(label, stop - progress.step) as advance:
            while count := min(STEPS_BETWEEN_CHECKS, stop - progress.step):
                self._take_steps(count)
                advance(count)
                if self.checkpoints.due():
                    self._checkpoint()

    def _take_steps(self, count: int) -> None:
        progress, started = self.progress, time.perf_counter()
        for _ in range(count):
            size = self.learner.step(progress.step)
            progress.step += 1
            progress.num_examples += size
            progress.examples_in_loss += size
            if share := self.schedule.averaging_share(progress.step):
                self.weights.average(share)
        if not self.learner.dense["loss_sum"].isfinite():
            raise DrimError(
                f"The loss stopped being finite by step {progress.step}. Train into a new folder "
                "with a lower learning_rate or table_learning_rate."
            )
        progress.seconds += time.perf_counter() - started

    def _check_up(self) -> Checkup:
        progress, loss_sum, scores = self.progress, self.learner.dense["loss_sum"], {}
        if self.material.validation:
            with self.weights.averaged():
                scores = validate(self.network, self.material.validation)
        checkup = Checkup(
            step=progress.step,
            epoch=progress.step / self.steps_per_epoch,
            seconds=progress.seconds,
            loss=loss_sum.item() / progress.examples_in_loss,
            validation=scores,
        )
        progress.curve.append(checkup)
        progress.examples_in_loss = 0
        loss_sum.zero_()
        if self.schedule.stops_itself and best_of(progress.curve) is checkup:
            self.weights.keep_as_best()
        return checkup

    def _checkpoint(self) -> None:
        weights, progress = self.weights, self.progress
        self.checkpoints.save(progress.step, weights.dense, weights.tables, progress.model_dump())
