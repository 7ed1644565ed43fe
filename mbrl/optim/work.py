"""How much arithmetic an update does, counted rather than timed, so that choices made from it repeat."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mbrl.nets.mlp import MLP
from mbrl.optim.device import device_of


@dataclass
class Work:
    layers: int = 0  # layer evaluations, each with a fixed cost of dispatch
    units: int = 0  # hidden activations computed
    flops: int = 0

    @property
    def seconds(self) -> float:
        """Rough time on one recent server core, fitted to TD3+BC at widths 64 to 256."""
        return 30e-6 * self.layers + 0.7e-9 * self.units + self.flops / 400e9

    @property
    def flops_per_layer(self) -> float:
        return self.flops / max(self.layers, 1)


def count_work(learner: nn.Module, update: Callable[[], object]) -> Work:
    """Rehearse one update and add up what passed through the learner's MLPs and linear layers."""
    work = Work()

    def add(net: nn.Module, _inputs: object, output: Tensor) -> None:
        sizes: Any = net.spec.sizes if isinstance(net, MLP) else (net.in_features, net.out_features)
        passes = 3 if output.requires_grad else 1  # a backward pass costs two forward ones
        rows = passes * output.numel() // sizes[-1]
        work.layers += passes * (len(sizes) - 1)
        work.units += rows * sum(sizes[1:-1])
        work.flops += rows * sum(2 * inputs * outputs for inputs, outputs in itertools.pairwise(sizes))

    with contextlib.ExitStack() as hooks, rehearsal(learner):
        for net in learner.modules():
            if isinstance(net, MLP | nn.Linear):
                hooks.enter_context(net.register_forward_hook(add))
        update()
    return work


@contextlib.contextmanager
def rehearsal(learner: nn.Module) -> Iterator[None]:
    """Undo what the block does to the learner and to the random generators."""
    device = device_of(learner)
    tensors = list(learner.state_dict().values())
    saved = [tensor.clone() for tensor in tensors]
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        for tensor, original in zip(tensors, saved, strict=True):
            tensor.copy_(original)
