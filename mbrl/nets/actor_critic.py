"""Actors and critics. Both work on features, with actions in [-1, 1]."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

from mbrl.config.settings import CriticNorm
from mbrl.nets.own import Body, make_net


class Actor(nn.Module):
    """Deterministic: `[*members, batch, features]` to `[*members, batch, actions]`."""

    def __init__(self, features: int, actions: int, body: Body, members: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.net = make_net(features, body, actions, members)

    def forward(self, features: Tensor) -> Tensor:
        return self.net(features).tanh()


class Critic(nn.Module):
    """Independent action values, shaped `[twins, *members, batch]`."""

    def __init__(
        self,
        features: int,
        actions: int,
        body: Body,
        members: tuple[int, ...] = (),
        twins: int = 2,
        norm: CriticNorm = "none",
    ) -> None:
        super().__init__()
        self.net = make_net(features + actions, body, 1, (twins, *members), norm=norm)

    def forward(self, features: Tensor, action: Tensor, twin: int | None = None) -> Tensor:
        """With `twin`, only that one runs and the result has no twin axis."""
        inputs = torch.cat([features.expand(*action.shape[:-1], -1), action], -1)
        return self.net(inputs, twin).squeeze(-1)

    def of_each(self, features: Tensor, actions: Tensor) -> Tensor:
        """[batch, features] and `[*members, batch, count, actions]` to `[twins, *members, batch, count]`."""
        return self.net(actions.flatten(-3, -2), shared=features).squeeze(-1).unflatten(-1, actions.shape[-3:-1])


M = TypeVar("M", bound=nn.Module)


def frozen_copy(module: M) -> M:
    """A target network."""
    return copy.deepcopy(module).requires_grad_(False)
