"""One-step predictions in NumPy."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from mbrl.dynamics.model import Model
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.labels import by_labels


class Prediction(NamedTuple):
    next_observation: NDArray[Any]
    low: NDArray[Any]  # the 90% interval
    high: NDArray[Any]
    reward: NDArray[Any] | None
    termination: NDArray[Any]  # a probability


@torch.no_grad()
def predict(model: Model, observations: ArrayLike, actions: ArrayLike) -> Prediction:
    """With [batch, rows, size] observations and actions, the last row is the step and the others are its history."""
    observations, actions = (
        by_labels(observations, model.spaces.observation_names),
        by_labels(actions, model.spaces.action_names),
    )
    seen, acted = (torch.tensor(np.array(part, np.float32), device=model.device) for part in (observations, actions))
    spaces, is_single = model.spaces, seen.ndim == 1
    rows = seen.shape[:-1]
    if (
        not 1 <= seen.ndim <= 3
        or seen.shape[-1] != spaces.observation_size
        or acted.numel() != rows.numel() * spaces.action_size
    ):
        raise MbrlError(
            f"This model takes rows of {spaces.observation_size} observation values and {spaces.action_size} "
            f"action(s), but was given the shapes {tuple(seen.shape)} and {tuple(acted.shape)}."
        )
    if not (seen.isfinite().all() and acted.isfinite().all()):
        raise MbrlError("The observations or actions hold NaN or infinity. Remove those rows.")
    shape = rows if seen.ndim == 3 else (rows.numel(), 1)
    seen, acted = seen.reshape(*shape, spaces.observation_size), acted.reshape(*shape, spaces.action_size)
    state, action = model.start(seen, acted[:, :-1]), acted[:, -1]
    following, reward, termination = model.step(state, action)

    states, std = model.network.states, model.network.scales.observation.std[model.network.states]
    mean = following.observation.mean(0)
    variance = (following.observation[..., states] * model.network.state_scale).var(0, correction=0)
    radius = torch.zeros_like(mean)
    radius[:, states] = std * model.uncertainty.interval(*model.inputs(state, action), variance)

    def plain(values: torch.Tensor) -> NDArray[Any]:
        return values.cpu().numpy()[0] if is_single else values.cpu().numpy()

    mean_reward = None if reward is None else plain(reward.mean(0))
    return Prediction(plain(mean), plain(mean - radius), plain(mean + radius), mean_reward, plain(termination.mean(0)))
