"""Routing with the diversity loss, forward and backward, against eager and compiled PyTorch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from benchmarks import eager
from benchmarks.harness import Bench, Row, best_seconds, main, of_arithmetic_limit
from drim_dist.ops.routing import route
from drim_dist.ops.routing_reference import Routing, Windows

NUM_EXAMPLES = 4096
TURNS, REPEATS = 4, 5
GPU_CALLS_PER_TIMING = 20


@dataclass(frozen=True)
class Shape:
    length: int = 50
    num_interests: int = 4
    dimension: int = 36
    ragged: bool = False
    """Lengths are uniform from 1 to L."""
    as_trained: bool = False
    """Windows overlap, and positions and gains are learnt, as in the default recipe. Otherwise
    each example has events of its own."""
    given_padded: bool = False
    """The peers get their `[B, L, D]` input for nothing, and leave its gradient padded."""

    def __str__(self) -> str:
        kind = ("ragged" if self.ragged else "full") + ", overlapping" * self.as_trained
        kind += ", peers given it padded" * self.given_padded
        return f"routing, L={self.length} K={self.num_interests} D={self.dimension}, {kind}"


FULL, TRAINED = Shape(given_padded=True), Shape(ragged=True, as_trained=True)
TARGETS = {FULL: 3, Shape(ragged=True): 6, Shape(as_trained=True): 3, TRAINED: 6}
SWEEP = [
    Shape(ragged=True, given_padded=True),
    *(replace(TRAINED, dimension=dimension) for dimension in (64, 128)),
    *(replace(TRAINED, num_interests=count) for count in (1, 2, 3, 6, 8)),
    *(replace(TRAINED, length=length) for length in (10, 20, 200)),
    Shape(10, 1, 128, given_padded=True),
    Shape(200, 8, 128, as_trained=True),
]


class Work:
    """One batch, and each way to route it. All return the outputs and then the gradients."""

    def __init__(self, shape: Shape, size: int, device: str = "cpu") -> None:
        self.shape, self.device = shape, device
        length, count, width = shape.length, shape.num_interests, shape.dimension
        torch.manual_seed(0)
        with torch.device(device):
            lengths = torch.randint(1 if shape.ragged else length, length + 1, (size,))
            ends = length + torch.arange(size) if shape.as_trained else lengths.cumsum(0)
            self.windows = Windows(ends, lengths, torch.full((size,), count))
            self.events = (torch.randn(int(ends[-1]), width) / width).requires_grad_()
            self.positions = torch.zeros(length, width, requires_grad=shape.as_trained)
            self.gains = torch.ones(length, count, requires_grad=shape.as_trained)
            self.logits = torch.randn(length, count)
            self.given = torch.randn(size, count, width), torch.randn(size)
        self.learnt = [
            each for each in (self.events, self.positions, self.gains) if each.requires_grad
        ]
        self.padded, self.mask = eager.pad(self.events.detach(), self.windows, length)

    def ours(self) -> tuple[Tensor, ...]:
        tables = self.positions, self.logits, self.gains
        outputs = route(self.events, self.windows, *tables, Routing(separator="div"))
        return *outputs, *torch.autograd.grad(outputs, self.learnt, self.given)

    def theirs(self, compiled: bool) -> Callable[[], tuple[Tensor, ...]]:
        shape, logits = self.shape, self.logits.T.contiguous()

        def forward() -> tuple[Tensor, Tensor]:
            if shape.given_padded:
                return eager.route(self.padded, logits, self.mask if shape.ragged else None)
            history, mask = eager.pad(self.events, self.windows, shape.length)
            if not shape.as_trained:
                return eager.route(history, logits, mask)
            gains = self.gains.T.contiguous()
            weights = gains * mask if shape.ragged else gains
            return eager.route(history + self.positions, logits, weights)

        learnt = [self.padded.requires_grad_()] if shape.given_padded else self.learnt
        if compiled:
            torch.compiler.reset()
            forward = torch.compile(forward, dynamic=False)

        def both_passes() -> tuple[Tensor, ...]:
            outputs = forward()
            return *outputs, *torch.autograd.grad(outputs, learnt, self.given)

        comparable = 2 if shape.given_padded else None
        for found, wanted in zip(both_passes()[:comparable], self.ours(), strict=False):
            if not (found - wanted).norm() <= 1e-3 * (1 + wanted.norm()):
                raise AssertionError(f"The peer computes something else for {self.shape}.")
        return both_passes

    def milliseconds(self, way: Callable[[], object]) -> float:
        def on_gpu() -> None:
            for _ in range(GPU_CALLS_PER_TIMING):
                way()
            torch.cuda.synchronize()

        if self.device == "cpu":
            return 1e3 * best_seconds(way, REPEATS, warm_up=1)
        return 1e3 * best_seconds(on_gpu, REPEATS, warm_up=1) / GPU_CALLS_PER_TIMING

    def limit(self, milliseconds: float) -> str:
        """Three sums, two agreements and the votes' gradient, then perhaps that of the gains."""
        num_products = 6 + self.shape.as_trained
        each = 2 * int(self.windows.lengths.sum()) * self.shape.num_interests * self.shape.dimension
        return of_arithmetic_limit(num_products * each, milliseconds / 1e3, self.device)


def run(bench: Bench) -> Iterator[Row]:
    for shape in [*TARGETS, *SWEEP]:
        work = Work(shape, bench.scaled(NUM_EXAMPLES))
        ways = {"ours": work.ours, "eager": work.theirs(compiled=False)}
        if shape in TARGETS and not bench.skip_peers:
            ways["torch.compile"] = work.theirs(compiled=True)
        # The ways take turns, so that a busy spell falls on all of them.
        turns = [[work.milliseconds(way) for way in ways.values()] for _ in range(TURNS)]
        peers = dict(zip(ways, map(min, zip(*turns, strict=True)), strict=True))
        ours = peers.pop("ours")
        peer = min(peers, key=peers.__getitem__)
        others = [f"{name}: {time:.1f} ms" for name, time in peers.items() if name != peer]
        target, limit = TARGETS.get(shape, 1), work.limit(ours)
        yield Row(str(shape), ours, peer, peers[peer], "ms", target, None, limit, "".join(others))


if __name__ == "__main__":
    main(run)
