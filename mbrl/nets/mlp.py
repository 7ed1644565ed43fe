"""A stack of independent MLPs that run as one batched product."""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Literal["relu", "silu", "tanh", "elu", "leaky_relu"]
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "silu": functional.silu,
    "tanh": torch.tanh,
    "elu": functional.elu,
    "leaky_relu": functional.leaky_relu,
}


class MLPSpec(msgspec.Struct, frozen=True):
    sizes: tuple[int, ...]  # input, hidden layers, output
    members: tuple[int, ...] = ()
    activation: Activation = "relu"
    # Normalising the last hidden layer bounds the output, so a critic cannot extrapolate without limit.
    norm: Literal["none", "last", "layer"] = "none"


class MLP(nn.Module):
    """Maps [*members, batch, input] to [*members, batch, output]. Inputs broadcast over the member axes."""

    def __init__(self, spec: MLPSpec) -> None:
        super().__init__()
        self.spec = spec
        # Acceleration may lower this. It covers hidden-to-hidden products only: inputs and outputs stay float32.
        self.hidden_dtype = torch.float32
        self.layers: list[tuple[Tensor, Tensor]] = []
        count = math.prod(spec.members)
        for layer, (inputs, outputs) in enumerate(itertools.pairwise(spec.sizes)):
            bound = inputs**-0.5  # as nn.Linear
            weight = nn.Parameter(torch.empty(count, inputs, outputs).uniform_(-bound, bound))
            bias = nn.Parameter(torch.empty(count, 1, outputs).uniform_(-bound, bound))
            self.register_parameter(f"weight{layer}", weight)
            self.register_parameter(f"bias{layer}", bias)
            self.layers.append((weight, bias))

    def forward(self, inputs: Tensor, member: int | None = None, shared: Tensor | None = None) -> Tensor:
        """With `member`, run only that index of the first member axis, which the result then lacks.

        Each row of `shared` holds the first input columns of a run of consecutive rows, and is multiplied only once.
        """
        members, layers = self.spec.members, self.layers
        if member is not None:
            members = members[1:]
            chosen = slice(member * math.prod(members), (member + 1) * math.prod(members))
            layers = [(weight[chosen], bias[chosen]) for weight, bias in layers]
        if members:
            shape = (*members, inputs.shape[-2], -1)
            hidden = inputs.expand(shape).flatten(0, -3)
        else:
            shape = (*inputs.shape[:-1], -1)
            hidden = inputs.reshape(1, -1, inputs.shape[-1])
        if shared is not None:
            (weight, bias), columns = layers[0], shared.shape[-1]
            bias = torch.baddbmm(bias, shared.expand(len(weight), -1, -1), weight[:, :columns])
            layers = [(weight[:, columns:], bias), *layers[1:]]

        activation, norm, dtype = ACTIVATIONS[self.spec.activation], self.spec.norm, self.hidden_dtype
        for layer, (weight, bias) in enumerate(layers[:-1]):
            if layer and dtype != torch.float32:
                hidden, weight, bias = hidden.to(dtype), weight.to(dtype), bias.to(dtype)
            product = torch.baddbmm(bias, hidden, weight) if shared is None else _by_runs(bias, hidden, weight, dtype)
            hidden = activation(product)
            if norm == "layer":
                hidden = functional.layer_norm(hidden, hidden.shape[-1:])
        weight, bias = layers[-1]
        hidden = hidden.to(weight.dtype)
        # BLAS is slow on a single output column.
        outputs = (hidden * weight.mT).sum(-1, keepdim=True) if weight.shape[-1] == 1 else torch.bmm(hidden, weight)
        if norm == "last":  # the gradient of `mean` would take one more pass over the whole layer
            outputs = outputs * (hidden.square().sum(-1, keepdim=True) / hidden.shape[-1] + 1e-6).rsqrt()
        return (outputs + bias).view(shape)

    def rescale(self, factor: float, shift: float) -> None:
        """Make every output y into factor·y + shift."""
        weight, bias = self.layers[-1]
        weight.mul_(factor)
        bias.mul_(factor).add_(shift)

    def select(self, index: int | list[int], axis: int = -1) -> "MLP":
        """A float32 copy with some members of one axis. A single index drops the axis."""
        axis %= len(self.spec.members)
        kept = () if isinstance(index, int) else (len(index),)
        members = (*self.spec.members[:axis], *kept, *self.spec.members[axis + 1 :])
        chosen = copy.deepcopy(self)
        chosen.spec, chosen.hidden_dtype = msgspec.structs.replace(self.spec, members=members), torch.float32
        for parameter in chosen.parameters():
            rows = torch.tensor(index, device=parameter.device).reshape(-1)
            parameter.data = parameter.data.unflatten(0, self.spec.members).index_select(axis, rows).flatten(0, -3)
        return chosen


def _by_runs(bias: Tensor, inputs: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    """As `baddbmm`, with one row of `bias` for each run of consecutive rows."""
    return (torch.bmm(inputs, weight).unflatten(1, (bias.shape[1], -1)) + bias[:, :, None]).flatten(1, 2).to(dtype)


def keep_members(module: nn.Module, members: Sequence[int]) -> None:
    """In place, for a module whose every parameter has one member axis."""
    for parameter in module.parameters():
        parameter.data = parameter.data[list(members)]
    for net in module.modules():
        if isinstance(net, MLP):
            net.spec = msgspec.structs.replace(net.spec, members=(len(members),))
