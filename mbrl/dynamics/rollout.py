"""A policy in closed loop with a model."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from mbrl.dynamics.model import Model
from mbrl.dynamics.state import State


class ModelStep(NamedTuple):
    state: State
    action: Tensor
    predicted: State  # by every member
    following: State  # this and the rest are what the rollout takes to have happened
    reward: Tensor
    termination: Tensor


def rollout(
    model: Model,
    start: State,
    act: Callable[[State], Tensor],
    steps: int,
    *,
    follow: Literal["mean", "each", "random"],
    noise: bool = False,
    copies: int = 1,
    adjust: Callable[[Tensor], Tensor] | None = None,
) -> Iterator[ModelStep]:
    """Rows follow the members' mean, each member on a track of its own, or a member drawn for each row and step.

    `adjust` corrects each next observation. No row ever stops, so callers mask those that have ended.
    """
    state = start
    for _ in range(steps):
        action = act(state)
        predicted, reward, termination = model.step(state, action, noise=noise, copies=copies)
        assert reward is not None
        following = predicted
        if follow == "mean":
            following, reward, termination = predicted.mean().expand(1), reward.mean(0), termination.mean(0)
        elif follow == "random":
            member = torch.randint(model.members, (1, reward.shape[1]), device=reward.device)
            following = predicted.pick(member[0])
            reward, termination = reward.gather(0, member)[0], termination.gather(0, member)[0]
        if adjust:
            following = following._replace(observation=adjust(following.observation))
        yield ModelStep(state, action, predicted, following, reward, termination)
        state = following
