"""Run a training step as a CUDA graph: one launch in place of a few hundred."""

from collections.abc import Callable

import torch

_WARM_UP_STEPS = 3


class Replay:
    """Each call makes exactly one step. The step must read all that varies from device tensors."""

    def __init__(self, step: Callable[[int], None]) -> None:
        self.step = step
        self.stream = torch.cuda.Stream()
        self.reset(0)

    def reset(self, size: int) -> None:
        """Record again, because the step's size or the tensors that it reads have changed."""
        self.size, self.calls = size, 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        self.calls += 1
        if self.calls <= _WARM_UP_STEPS:
            self._warm_up()
            return
        if self.graph is None:
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.step(self.size)
        self.graph.replay()

    def _warm_up(self) -> None:
        """Kernels compile and libraries allocate here, on the stream that will be recorded."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.step(self.size)
        torch.cuda.current_stream().wait_stream(self.stream)
