"""A user's own torch module wherever a stack of MLPs can stand."""

import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mbrl.config.settings import CriticNorm
from mbrl.config.user_code import imported_class, reference, stored_name
from mbrl.nets.mlp import MLP, MLPSpec
from mbrl_datasets.errors import MbrlError

Body = tuple[int, ...] | type[nn.Module]  # an MLP's hidden widths, or a class that is made as Class(inputs, outputs)


class OwnSpec(MLPSpec, frozen=True, kw_only=True):
    network: str  # the class's stored name


class OwnNet(nn.Module):
    """One module for each member, each mapping [batch, inputs] to [batch, outputs]. It behaves as `MLP` does."""

    gain: Tensor
    shift: Tensor

    def __init__(self, spec: OwnSpec, kind: type[nn.Module]) -> None:
        super().__init__()
        self.spec, self.members = spec, nn.ModuleList(kind(*spec.sizes) for _ in range(math.prod(spec.members)))
        self.register_buffer("gain", torch.ones(()))
        self.register_buffer("shift", torch.zeros(()))

    def forward(self, inputs: Tensor, member: int | None = None, shared: Tensor | None = None) -> Tensor:
        if shared is not None:
            shared = shared.repeat_interleave(inputs.shape[-2] // len(shared), 0)
            inputs = torch.cat([shared.expand(*inputs.shape[:-1], -1), inputs], -1)
        numbers = self._numbers() if member is None else self._numbers()[member]
        rows = inputs.expand(*numbers.shape, -1, -1) if numbers.shape else inputs
        parts = rows.reshape(numbers.size, -1, self.spec.sizes[0]).unbind()
        outputs = torch.stack(
            [self.members[number](part) for number, part in zip(numbers.ravel().tolist(), parts, strict=True)]
        )
        return outputs.view(*rows.shape[:-1], self.spec.sizes[-1]) * self.gain + self.shift

    def select(self, index: int | list[int]) -> Self:
        numbers, chosen = self._numbers()[..., index], copy.deepcopy(self)
        chosen.spec = msgspec.structs.replace(self.spec, members=numbers.shape)
        chosen.members = nn.ModuleList(copy.deepcopy(self.members[number]) for number in numbers.ravel().tolist())
        return chosen

    def rescale(self, factor: float, shift: float) -> None:
        self.gain.mul_(factor)
        self.shift.mul_(factor).add_(shift)

    def adopt(self, source: "OwnNet") -> None:
        """Take another's weights, going round its members again if it has fewer."""
        for own, given in zip(self.members, itertools.cycle(source.members)):
            own.load_state_dict(given.state_dict())
        self.gain.copy_(source.gain)
        self.shift.copy_(source.shift)

    def _numbers(self) -> NDArray[np.intp]:
        return np.arange(len(self.members)).reshape(self.spec.members)


Net = MLP | OwnNet


def make_net(inputs: int, body: Body, outputs: int, members: tuple[int, ...], norm: CriticNorm = "none") -> Net:
    if isinstance(body, Sequence):
        return MLP(MLPSpec((inputs, *body, outputs), members, norm=norm))
    if not (isinstance(body, type) and issubclass(body, nn.Module)):
        raise MbrlError(f"The network {reference(body)} must be a subclass of torch.nn.Module. Give the class itself.")
    return OwnNet(OwnSpec((inputs, outputs), members, network=stored_name(body)), body)


def net_from_config(config: Mapping[str, Any]) -> Net:
    if "network" in config:
        return OwnNet(msgspec.convert(config, OwnSpec), imported_class(nn.Module, config["network"]))
    return MLP(msgspec.convert(config, MLPSpec))
