"""Tell the user how training goes: a line on standard error, and TensorBoard events."""

import io
import time

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from drim_dist.models.manifest import Checkup
from drim_dist.progress import say
from drim_dist.storage import Location
from drim_dist.training.world import World


class Journal:
    """The event file is small and is replaced whole, so it works on an object store too."""

    def __init__(self, folder: Location, world: World, first_step: int) -> None:
        self.file, self.speaks = folder / f"events.out.tfevents.{int(time.time())}", world.leads
        self.content = io.BytesIO()
        self._add(Event(file_version="brain.Event:2"))
        if first_step and self.speaks:
            say(f"Resuming from step {first_step}.")

    def record(self, checkup: Checkup) -> None:
        if not self.speaks:
            return
        figures = {"loss": checkup.loss} | checkup.validation
        shown = "  ".join(f"{name} {value:.4f}" for name, value in figures.items())
        say(f"epoch {checkup.epoch:.3g}  {shown}  {checkup.seconds:.1f} s")
        values = [Summary.Value(tag=name, simple_value=value) for name, value in figures.items()]
        self._add(Event(step=checkup.step, summary=Summary(value=values)))
        with self.file.writing() as path:
            path.write_bytes(self.content.getvalue())

    def _add(self, event: Event) -> None:
        event.wall_time = time.time()
        RecordWriter(self.content).write(event.SerializeToString())
