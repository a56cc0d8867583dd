"""The one training loop: restore, step, validate, checkpoint, save. It runs on every rank."""

import math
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
from drim_dist.training.tables import TableFactory
from drim_dist.training.task import Material, Task
from drim_dist.training.validation import GOAL, validate
from drim_dist.training.warm_start import carry_over
from drim_dist.training.weights import Weights
from drim_dist.training.world import World

STEPS_BETWEEN_CHECKS = 32
MIN_GAIN = 0.003
AVERAGES_PER_HORIZON = 16
MIN_STEPS_BETWEEN_VALIDATIONS = 64
"""When training stops by itself. One epoch of a small log is too little to show a gain."""
MAX_EXAMPLES_BETWEEN_VALIDATIONS = 10_000_000


class Progress(BaseModel):
    """What a checkpoint holds besides tensors. The step alone fixes the position in the data."""

    step: int = 0
    num_examples: int = 0
    examples_in_loss: int = 0
    seconds: float = 0.0
    curve: list[Checkup] = []

    @property
    def best(self) -> Checkup:
        return max(self.curve, key=lambda checkup: checkup.validation[GOAL])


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
        self.settings = settings = material.settings
        self.learner = Learner(network, material)
        self.stops_itself = settings.epochs is None
        self.weights = Weights(
            self.learner.dense, network.tables, settings.averaging > 0, self.stops_itself
        )
        restored = checkpoints.restore(self.weights.dense, self.weights.tables)
        self.progress = Progress(**restored or {})

        examples = self.learner.examples
        self.steps_per_epoch = examples.steps_per_epoch
        rounds = math.ceil(examples.count / MAX_EXAMPLES_BETWEEN_VALIDATIONS)
        self.round_steps = math.ceil(self.steps_per_epoch / rounds)
        if self.stops_itself:
            self.round_steps *= math.ceil(MIN_STEPS_BETWEEN_VALIDATIONS / self.round_steps)
            self.last_step = settings.max_epochs * self.steps_per_epoch
        else:
            self.last_step = (settings.epochs or 0) * self.steps_per_epoch

    def run(self) -> Outcome:
        progress, task = self.progress, self.material.task
        journal = Journal(task.run / "tensorboard" / task.name, self.network.world, progress.step)
        while not self._finished():
            self._train_round()
            journal.record(self._check_up())
            if not self._finished():
                self._checkpoint()
        self.weights.settle()
        saved = progress.best if self.stops_itself else progress.curve[-1]
        return Outcome(saved.epoch, progress.num_examples, progress.seconds, progress.curve)

    def _finished(self) -> bool:
        progress = self.progress
        if not progress.curve:
            return False
        if progress.curve[-1].step >= self.last_step:
            return True
        if not self.stops_itself or len(progress.curve) <= self.settings.patience:
            return False
        earlier = progress.curve[: -self.settings.patience]
        to_beat = (1 + MIN_GAIN) * max(checkup.validation[GOAL] for checkup in earlier)
        return progress.best.validation[GOAL] <= to_beat

    def _train_round(self) -> None:
        progress = self.progress
        start = len(progress.curve) * self.round_steps
        stop = min(start + self.round_steps, self.last_step)
        label = f"epoch {progress.step // self.steps_per_epoch + 1}"
        with progress_bar(label, stop - start, progress.step - start) as advance:
            while progress.step < stop:
                advance(self._take_steps(min(STEPS_BETWEEN_CHECKS, stop - progress.step)))
                if self.checkpoints.due():
                    self._checkpoint()

    def _take_steps(self, count: int) -> int:
        progress, started = self.progress, time.perf_counter()
        for _ in range(count):
            size = self.learner.step(progress.step)
            progress.step += 1
            progress.num_examples += size
            progress.examples_in_loss += size
            self._average()
        if not self.learner.dense["loss_sum"].isfinite():
            raise DrimError(
                f"The loss stopped being finite by step {progress.step}. Train into a new folder "
                "with a lower learning_rate or table_learning_rate."
            )
        progress.seconds += time.perf_counter() - started
        return count

    def _average(self) -> None:
        """The horizon starts short and grows, so that the average soon forgets the random start."""
        step, horizon = self.progress.step, self.settings.averaging * self.round_steps
        every = math.ceil(horizon / AVERAGES_PER_HORIZON)
        if horizon and (step % every == 0 or step == self.last_step):
            self.weights.average(min(1, every / min(horizon, step / 4)))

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
        if self.stops_itself and progress.best is checkup:
            self.weights.keep_as_best()
        return checkup

    def _checkpoint(self) -> None:
        weights, progress = self.weights, self.progress
        self.checkpoints.save(progress.step, weights.dense, weights.tables, progress.model_dump())
