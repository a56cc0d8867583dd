"""Run the training loop under Ray Train, on tables sharded by TorchRec."""

import logging
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchTrainer, get_device
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import ControllerCallback, WorkerGroupCallback
from ray.train.v2._internal.execution.controller.state import RunningState
from ray.train.v2.api.config import LoggingConfig

from drim_dist.cluster.process_group import ProcessGroup
from drim_dist.cluster.resources import MAX_FAILURES, Plan, plan_workers
from drim_dist.cluster.session import environment, ray_session
from drim_dist.cluster.worker import Commission, assigned_cpus, first_line, root_cause, unshared
from drim_dist.errors import DrimError, InputError
from drim_dist.hardware import Hardware
from drim_dist.installation import load_torchrec, require
from drim_dist.progress import say
from drim_dist.storage import Location
from drim_dist.training.tables import TableFactory
from drim_dist.training.world import World

Fit = Callable[[World, TableFactory], None]


def train_on_ray(fit: Fit, hardware: Hardware, run: Location, table_optimiser: str) -> None:
    """Call `fit` on every worker, and again on new workers whenever one is lost.

    `fit` restores its own checkpoints. `run` is a folder that all nodes can reach.
    """
    require("torchrec")
    with ray_session():
        plan = plan_training(hardware, table_optimiser)
        say(f"Training on Ray workers: {plan}.")
        try:
            with _train_settings(plan):
                _trainer(fit, plan, run).fit()
        except ray.train.TrainingFailedError as error:
            raise _explain(error, run) from None
        finally:
            (run / ".ray").remove()


def plan_training(hardware: Hardware, table_optimiser: str) -> Plan:
    plan = plan_workers(hardware)
    if plan.device == "cpu" and table_optimiser == "adam":
        raise InputError(
            "table_optimiser=adam cannot train on CPU workers: TorchRec has fused Adam only on "
            "GPUs. Pass --set table_optimiser=adagrad, with --set table_learning_rate=0.1."
        )
    return plan


def _trainer(fit: Fit, plan: Plan, run: Location) -> TorchTrainer:
    return _Trainer(
        partial(_work, fit, plan, Commission(run)),
        torch_config=ProcessGroup(backend="nccl" if plan.device == "cuda" else "gloo"),
        # This is the least that a worker can do with. `_Supervisor` raises it to a fair share.
        scaling_config=ray.train.ScalingConfig(
            num_workers=plan.least if plan.least == plan.most else (plan.least, plan.most),
            use_gpu=plan.device == "cuda",
            resources_per_worker=plan.resources(cpus=1),
        ),
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex,
            storage_path=(run / ".ray").path,
            storage_filesystem=run.filesystem,
            failure_config=ray.train.FailureConfig(max_failures=MAX_FAILURES),
            callbacks=[_Supervisor(plan)],
            logging_config=LoggingConfig(log_level="CRITICAL"),
        ),
    )


def _work(fit: Fit, plan: Plan, commission: Commission) -> None:
    logging.getLogger().setLevel(logging.WARNING)  # Ray Train lowers it, and FBGEMM says a lot.
    load_torchrec()
    from drim_dist.training.sharded import ShardedTable

    commission.accept(assigned_cpus())
    context = ray.train.get_context()
    device = get_device() if plan.device == "cuda" else torch.device("cpu")
    world = World(context.get_world_rank(), context.get_world_size(), device)
    fit(world, partial(ShardedTable, world=world))


class _Trainer(TorchTrainer):
    _controller: Any = None

    def fit(self) -> Any:
        try:
            return super().fit()
        finally:
            if self._controller:
                ray.kill(self._controller)  # Its workers go with it.

    def _register_sigint_handler(self, controller: Any) -> None:
        """Let Ctrl-C raise as usual. Ray's handler ends the process before it can clean up."""
        self._controller = controller

    def _create_default_callbacks(self) -> list[Any]:
        """Leave out the cleaner of placement groups, which go with the job in any case.

        It polls the dashboard, and warns every second on a Ray that has none.
        """
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if not isinstance(each, PlacementGroupCleanerCallback)]


class _Supervisor(ControllerCallback, WorkerGroupCallback):
    """Runs in Ray Train's controller, which ends the run with no retry if a callback raises."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.waiting_since: float | None = None

    def before_controller_execute_resize_decision(self, resize_decision: Any) -> None:
        resize_decision.resources_per_worker = self.plan.resources_now(resize_decision.num_workers)

    def after_worker_group_poll_status(self, worker_group_status: Any) -> None:
        for error in worker_group_status.errors.values():
            if isinstance(cause := root_cause(error), DrimError):
                raise cause
        for rank, error in list(worker_group_status.errors.items())[:1]:
            reason = first_line(root_cause(error))
            say(f"Worker {rank} failed, so training goes back to its last checkpoint: {reason}")

    def after_controller_state_update(self, previous_state: Any, current_state: Any) -> None:
        if isinstance(current_state, RunningState) or current_state.is_terminal():
            self.waiting_since = None
        elif self.waiting_since is None:
            self.waiting_since = time.monotonic()
        elif time.monotonic() - self.waiting_since > self.plan.wait_seconds:
            self.waiting_since = None
            raise self.plan.unschedulable()


def _explain(error: Exception, run: Location) -> DrimError:
    if isinstance(cause := root_cause(error), DrimError):
        return cause
    if "Unable to set up cluster storage" in str(error):
        return unshared(run)
    return DrimError(f"{error}\nRun the same command again to resume from the last checkpoint.")


def _train_settings(plan: Plan) -> Any:
    return environment(
        RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",
        RAY_TRAIN_ENABLE_PRINT_PATCH="0",
        RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.5",
        RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S=str(min(60, plan.wait_seconds)),
    )
